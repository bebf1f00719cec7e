"""A device on another machine or in another process."""

from __future__ import annotations

import contextlib
import operator
import time
import weakref
from typing import Callable, Mapping

import numpy as np

from vtasim.board.portable import require_portable
from vtasim.errors import DeviceError, VtaError
from vtasim.isa import Config, Device, Program, Region, Result, StatedTiming
from vtasim.isa.device import require_runnable
from vtasim.isa.program import raw_bytes
from vtasim.rpc import errors
from vtasim.rpc.address import SERVER_PORT, Address
from vtasim.rpc.channel import Channel
from vtasim.rpc.frames import Bytes, Header, Payload, design_field, digest_of
from vtasim.rpc.tracker_link import plain
from vtasim.rpc.tvm import check_key

_SLICE_BYTES = 32 << 20  # larger regions travel in slices, so no size needs a larger frame
_INLINE_BYTES = 2048  # cheaper to send than to ask about
_MAX_FREES_PER_FRAME = 10_000

_digests: weakref.WeakKeyDictionary[Program, str] = weakref.WeakKeyDictionary()


class RemoteDevice(Device):
    """A Device that this client alone holds until `close`. Get one from `connect` or `lease`.

    `address` says where it is. `backend`, `timing` and `virtual` are as the server states them.
    `bytes_sent` counts the data and instructions that had to travel.
    """

    leased = True

    def __init__(self, channel: Channel, address: Address, welcome: Header) -> None:
        self._channel = channel
        self.address = address
        self.backend = plain(channel.field("open", welcome, "backend", str))
        self.bytes_sent = 0
        self._allocated: set[int] = set()
        self._freed: list[int] = []
        self._note_design("open", welcome)
        self.timing = self._stated_timing(welcome)
        self.virtual = self._stated_fabric(welcome)

    def _stated_timing(self, welcome: Header) -> StatedTiming | None:
        if welcome.get("timing") is None:
            return None
        field = self._channel.field
        timing = field("open", welcome, "timing", dict)
        return StatedTiming(
            plain(field("open", timing, "label", str)),
            field("open", timing, "revision", int),
            field("open", timing, "parameters", dict),
        )

    def _stated_fabric(self, welcome: Header) -> str | None:
        about = welcome
        if "virtual" not in welcome and self.backend == "pynq":
            # An agent of the first release says so only when it is asked.
            with contextlib.suppress(errors.RemoteDeviceError):
                about = self.command("board")
        return plain(about["virtual"]) if about.get("virtual") else None

    def _note_design(self, step: str, reply: Header) -> None:
        self._config = None
        if reply.get("config") is not None:
            self._config = Config.from_dict(self._channel.field(step, reply, "config", dict))

    @property
    def config(self) -> Config:
        if self._config is None:
            cause = "no design is loaded; load one with `vtasim flash`"
            raise errors.RemoteDeviceError(self._channel.server, "open", cause)
        return self._config

    def _request(
        self,
        step: str,
        fields: Header,
        payload: Payload = b"",
        progress: Callable[[int], None] | None = None,
    ) -> tuple[Header, Bytes]:
        if self._freed:
            fields = {**fields, "free": self._freed[:_MAX_FREES_PER_FRAME]}
            del self._freed[:_MAX_FREES_PER_FRAME]
        self.bytes_sent += len(payload)
        return self._channel.request(step, fields, payload, progress=progress)

    def _request_by_digest(self, step: str, fields: Header, content: Bytes) -> Header:
        """Name the content by the digest in `fields`, and send it only if the server lacks it."""
        reply, _ = self._request(step, fields)
        return self._request(step, fields, content)[0] if reply.get("missing") else reply

    def allocate(self, nbytes: int) -> Region:
        nbytes = operator.index(nbytes)
        reply, _ = self._request("allocate", {"nbytes": nbytes})
        handle = self._channel.field("allocate", reply, "handle", int)
        self._allocated.add(handle)
        return Region(handle, 0, nbytes)

    def free(self, region: Region) -> None:
        if region.handle not in self._allocated:
            raise DeviceError(f"region {region.handle} is freed, or belongs to another device")
        self._allocated.remove(region.handle)
        self._freed.append(int(region.handle))

    def write(self, region: Region, data: Bytes) -> None:
        data = raw_bytes(data)
        if len(data) != region.nbytes:
            raise DeviceError(f"the region has {region.nbytes} bytes and the data {len(data)}")
        for start, part in _slices(region):
            piece = data[start : start + _SLICE_BYTES]
            if len(piece) <= _INLINE_BYTES:
                self._request("write", {"region": part}, piece)
            else:
                self._request_by_digest(
                    "write", {"region": part, "digest": digest_of(piece)}, piece
                )

    def read(self, region: Region) -> Bytes:
        pieces = [self._request("read", {"region": part})[1] for _, part in _slices(region)]
        data = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if len(data) != region.nbytes:
            cause = f"it sent {len(data):,} bytes for a region of {region.nbytes:,}"
            raise errors.ProtocolMismatch(self._channel.server, "read", cause)
        return data

    def run(self, program: Program, regions: Mapping[str, Region]) -> Result:
        config = self.config
        if program.config.obstacles(config):
            cause = errors.design_mismatch(program.config, config, self.backend)
            raise errors.DesignMismatch(self._channel.server, "run", cause)
        require_runnable(config, program, regions)
        if self.backend == "pynq":
            require_portable(program)
        if program not in _digests:
            _digests[program] = digest_of(program.insn.reshape(-1))
        fields = {
            "design": [program.config.name, config.hw_ver],
            "digest": _digests[program],
            "buffers": [
                [buffer.name, int(buffer.address), int(buffer.nbytes), _plain(regions[buffer.name])]
                for buffer in program.buffers
            ],
        }
        reply = self._request_by_digest("run", fields, program.insn.reshape(-1))
        field = self._channel.field
        cycles = None if reply.get("cycles") is None else field("run", reply, "cycles", int)
        counters, seconds = (
            field("run", reply, "counters", dict),
            field("run", reply, "seconds", float),
        )
        return Result(counters, cycles, seconds)

    def command(
        self,
        name: str,
        fields: Mapping[str, object] | None = None,
        payload: bytes = b"",
        progress: Callable[[int], None] | None = None,
    ) -> Header:
        """Call one of the `commands` that the server was given. `progress` hears of bytes sent."""
        reply, _ = self._request(name, dict(fields or {}), payload, progress)
        self._note_design(name, reply)
        return reply

    def close(self) -> None:
        """Give the device back. The server frees whatever is still allocated."""
        self._channel.close()

    def __enter__(self) -> RemoteDevice:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _plain(region: Region) -> list[int]:
    return [int(number) for number in region]


def _slices(region: Region) -> list[tuple[int, list[int]]]:
    return [
        (start, _plain(region.slice(start, min(_SLICE_BYTES, region.nbytes - start))))
        for start in range(0, max(1, region.nbytes), _SLICE_BYTES)
    ]


class Wait:
    """Keeps the time while a client waits for a device, and passes on each new reason."""

    def __init__(self, timeout: float | None, on_wait: Callable[[str], None] | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise VtaError(f"cannot wait for {timeout} s; give a time of 0 or more")
        self._timeout, self._on_wait = timeout, on_wait
        self._start = time.monotonic()
        self._last_reason = ""

    def because(self, server: str, why: str) -> None:
        if self._timeout is not None and time.monotonic() - self._start > self._timeout:
            raise errors.NoDevice(server, "lease", f"no device within {self._timeout:g} s: {why}")
        if self._on_wait and why != self._last_reason:
            self._on_wait(f"waiting at {server}: {why}")
        self._last_reason = why


def open_device(
    address: Address,
    matchkey: str,
    config: Config | None,
    token: str | None,
    session_seconds: float | None,
    wait: Wait,
) -> RemoteDevice:
    channel = Channel(address, matchkey, session_seconds)
    try:
        welcome = channel.open(
            design_field(config) if config else None,
            token,
            lambda holder: wait.because(channel.server, f"the device is held by {holder}"),
        )
        return RemoteDevice(channel, address, welcome)
    except BaseException:
        channel.close()
        raise


def connect(
    server: str | tuple[str, int],
    config: Config | None = None,
    *,
    key: str = "",
    token: str | None = None,
    timeout: float | None = None,
    session_seconds: float | None = None,
    on_wait: Callable[[str], None] | None = None,
) -> RemoteDevice:
    """The device of the server at `HOST:PORT`, which must hold `config` if that is given.

    While another client holds it, this waits for up to `timeout` seconds and tells `on_wait` who
    that is. The server ends the session after `session_seconds`.
    """
    check_key(key)
    address = Address.parse(server, SERVER_PORT)
    return open_device(address, key, config, token, session_seconds, Wait(timeout, on_wait))
