"""A device on another machine or in another process."""

from __future__ import annotations

import operator
import weakref
from typing import Callable, Mapping, NamedTuple

import numpy as np

from vtasim.board.portable import Inspector
from vtasim.errors import DeviceError
from vtasim.isa import Config, Device, Program, Region, Result, StatedTiming
from vtasim.isa.device import FOREIGN_REGION, TimedResult, require_runnable
from vtasim.isa.guard import Guard, new_handle
from vtasim.isa.program import raw_bytes
from vtasim.rpc import errors
from vtasim.rpc.address import SERVER_PORT, Address
from vtasim.rpc.channel import Channel
from vtasim.rpc.frames import Bytes, Header, Payload, digest_of
from vtasim.rpc.roster import Roster, roster_in_force
from vtasim.rpc.tracker_link import plain, texts_in
from vtasim.rpc.tvm import check_key
from vtasim.rpc.waiting import Wait

_SLICE_BYTES = 32 << 20  # larger regions travel in slices, so no size needs a larger frame
_INLINE_BYTES = 2048  # cheaper to send than to ask about
_MAX_FREES_PER_FRAME = 10_000

_digests: weakref.WeakKeyDictionary[Program, str] = weakref.WeakKeyDictionary()


class RemoteDevice(Device):
    """A Device that this client alone holds until `close`. Get one from `connect` or `lease`.

    `address` says where it is, and `key` what it was leased under. The attributes of `Device` are
    as the server states them. `bytes_sent` counts the data and instructions that had to travel.
    """

    leased = True

    def __init__(self, channel: Channel, address: Address, welcome: Header) -> None:
        self._channel = channel
        self.address = address
        self.key: str | None = None
        self.backend = plain(channel.field("open", welcome, "backend", str))
        #: The bytes of data and instructions that had to travel.
        self.bytes_sent = 0
        self._guard, self._inspector = Guard(), Inspector()
        #: The server's handle for each of ours. Its own start afresh in every session.
        self._handles: dict[int, int] = {}
        self._freed: list[int] = []
        self._note_design("open", welcome)
        self.timing = self._stated_timing(welcome)
        if self.backend == "pynq" and "board" not in welcome:
            cause = "the agent is too old to say what board it is; run `vtasim agent` again"
            raise errors.ProtocolMismatch(channel.server, "open", cause)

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

    def _note_design(self, step: str, reply: Header) -> None:
        self.virtual, self.board, self.bitstream, self.fabric = texts_in(
            reply, "virtual", "board", "bitstream", "fabric"
        )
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

    def _request_by_digest(self, step: str, fields: Header, content: Bytes) -> tuple[Header, Bytes]:
        """Name the content by the digest in `fields`, and send it only if the server lacks it."""
        reply = self._request(step, fields)
        return self._request(step, fields, content) if reply[0].get("missing") else reply

    def _as_sent(self, step: str, region: Region) -> list[int]:
        if region.handle not in self._handles:
            raise errors.RemoteDeviceError(self._channel.server, step, FOREIGN_REGION)
        return [self._handles[region.handle], int(region.offset), int(region.nbytes)]

    def allocate(self, nbytes: int) -> Region:
        nbytes, handle = operator.index(nbytes), new_handle()
        with self._guard:
            reply, _ = self._request("allocate", {"nbytes": nbytes})
            self._handles[handle] = self._channel.field("allocate", reply, "handle", int)
        return Region(handle, 0, nbytes)

    def free(self, region: Region) -> None:
        with self._guard:
            self._freed.append(self._as_sent("free", region)[0])
            del self._handles[region.handle]

    def write(self, region: Region, data: Bytes) -> None:
        data = raw_bytes(data)
        if len(data) != region.nbytes:
            raise DeviceError(f"the region has {region.nbytes} bytes and the data {len(data)}")
        with self._guard:
            self._inspector.note_write(region)
            for start, part in _slices(region):
                piece = data[start : start + _SLICE_BYTES]
                fields = {"region": self._as_sent("write", part)}
                if len(piece) <= _INLINE_BYTES:
                    self._request("write", fields, piece)
                else:
                    self._request_by_digest("write", {**fields, "digest": digest_of(piece)}, piece)

    def read(self, region: Region) -> Bytes:
        with self._guard:
            pieces = [
                self._request("read", {"region": self._as_sent("read", part)})[1]
                for _, part in _slices(region)
            ]
        data = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if len(data) != region.nbytes:
            cause = f"it sent {len(data):,} bytes for a region of {region.nbytes:,}"
            raise errors.ProtocolMismatch(self._channel.server, "read", cause)
        return data

    def run(self, program: Program, regions: Mapping[str, Region]) -> Result:
        with self._guard:
            return self._run(program, regions)

    def _run(self, program: Program, regions: Mapping[str, Region]) -> Result:
        config = self.config
        if program.config.obstacles(config):
            cause = errors.design_mismatch(program.config, config, self.backend)
            raise errors.DesignMismatch(self._channel.server, "run", cause)
        require_runnable(config, program, regions)
        buffers = [
            [b.name, int(b.address), int(b.nbytes), self._as_sent("run", regions[b.name])]
            for b in program.buffers
        ]
        if self.backend == "pynq":
            self._inspector.admit(program, regions, self.read)
        if program not in _digests:
            _digests[program] = digest_of(program.insn.reshape(-1))
        fields = {
            "design": [program.config.name, config.hw_ver],
            "digest": _digests[program],
            "buffers": buffers,
        }
        reply, store_ends = self._request_by_digest("run", fields, program.insn.reshape(-1))
        field = self._channel.field
        cycles = None if reply.get("cycles") is None else field("run", reply, "cycles", int)
        counters, seconds = (
            field("run", reply, "counters", dict),
            field("run", reply, "seconds", float),
        )
        if len(store_ends) == len(program) * np.dtype("<i8").itemsize > 0:
            return TimedResult(counters, cycles, seconds, np.frombuffer(store_ends.data, "<i8"))
        return Result(counters, cycles, seconds)

    def command(
        self,
        name: str,
        fields: Mapping[str, object] | None = None,
        payload: bytes = b"",
        progress: Callable[[int], None] | None = None,
    ) -> Header:
        """Call one of the `commands` that the server was given. `progress` hears of bytes sent."""
        with self._guard:
            reply, _ = self._request(name, dict(fields or {}), payload, progress)
            self._note_design(name, reply)
        return reply

    def close(self) -> None:
        """Give the device back. The server frees whatever is still allocated."""
        if not self._guard.inherited:
            self._channel.close()

    def __enter__(self) -> RemoteDevice:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _slices(region: Region) -> list[tuple[int, Region]]:
    return [
        (start, region.slice(start, min(_SLICE_BYTES, region.nbytes - start)))
        for start in range(0, max(1, region.nbytes), _SLICE_BYTES)
    ]


class Wanted(NamedTuple):
    """What a client asks of a server."""

    config: Config | None
    backend: str | None
    token: str | None
    session_seconds: float | None


def open_device(address: Address, matchkey: str, wanted: Wanted, wait: Wait) -> RemoteDevice:
    channel = Channel(address, matchkey, wanted.session_seconds)
    try:
        welcome = channel.open(
            wanted.config.to_dict() if wanted.config else None,
            wanted.token,
            lambda holder: wait.because(channel.server, f"the device is held by {holder}"),
        )
        device = RemoteDevice(channel, address, welcome)
        if wanted.backend not in (None, device.backend):
            cause = (
                f"it runs {device.backend}, not {wanted.backend}; "
                "choose another key or server, or leave out --backend"
            )
            raise errors.RemoteDeviceError(channel.server, "open", cause)
        return device
    except BaseException:
        channel.close()
        raise


def connect(
    server: str | tuple[str, int],
    config: Config | None = None,
    *,
    key: str = "",
    backend: str | None = None,
    token: str | None = None,
    timeout: float | None = None,
    session_seconds: float | None = None,
    on_wait: Callable[[str], None] | None = None,
) -> RemoteDevice:
    """The device of the server at `HOST:PORT`, which must hold `config` and run `backend`.

    While another client holds it, this waits for up to `timeout` seconds and tells `on_wait` who
    that is. The server ends the session after `session_seconds`.
    """
    check_key(key)
    address, given = Address.parse(server, SERVER_PORT), roster_in_force(timeout)
    name, roster, wait = str(address), given or Roster(), Wait(timeout, on_wait, bool(given))
    if name in roster.avoid or name in roster.unfit:
        roster.exhausted = True
        passed_over = errors.NoDevice(f"server {name}", "connect", "it has been passed over")
        raise roster.unfit.get(name, passed_over)
    try:
        device = open_device(address, key, Wanted(config, backend, token, session_seconds), wait)
    except errors.RemoteError as error:
        if not isinstance(error, errors.WaitedOut):
            roster.unfit[name], roster.exhausted = error, True
        raise
    roster.reached = name
    return device
