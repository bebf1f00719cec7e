"""One client's use of the device: its memory, which nobody else can name, and its requests."""

from __future__ import annotations

import itertools
import threading
from typing import Any, Callable, Mapping, Tuple

from vtasim.errors import ConfigError, DeviceError, ProgramError
from vtasim.isa import Buffer, Config, Device, Program, Region, traits_of
from vtasim.isa.config import PAGE_BYTES
from vtasim.isa.device import TimedResult
from vtasim.isa.fields import INSTRUCTION_BYTES
from vtasim.isa.stopping import stopped_by
from vtasim.rpc.cache import Cache
from vtasim.rpc.errors import design_mismatch
from vtasim.rpc.frames import MAX_PAYLOAD_BYTES, Bytes, Header, Payload, digest_of, field
from vtasim.rpc.tvm import Garbled

#: A request beyond the Device protocol, such as flashing: (fields, payload) -> reply fields.
Command = Callable[[Header, Bytes], Header]
Reply = Tuple[Header, Payload]

_DERIVED_BYTES_PER_BYTE = 8  # a rough bound on what devices cache alongside a program
_SEND_IT: Reply = {"missing": True}, b""


class Session:
    def __init__(
        self,
        device: Device,
        backend: str,
        commands: Mapping[str, Command],
        cache: Cache,
        memory_bytes: int,
        ended: threading.Event,
    ) -> None:
        self._device, self._backend, self._commands = device, backend, commands
        self._cache, self._ended = cache, ended
        self._memory_bytes = self._bytes_left = memory_bytes
        self._allocations: dict[int, Region] = {}
        self._handles = itertools.count(1)
        self._steps = {
            "allocate": self._allocate,
            "write": self._write,
            "read": self._read,
            "run": self._run,
        }

    def answer(self, step: str, request: Header, payload: Bytes) -> Reply:
        # Frees ride on the next request, which saves a round trip for each.
        for handle in field(request, "free", list) if "free" in request else ():
            self._free(handle)
        if step in self._steps:
            return self._steps[step](request, payload)
        if step in self._commands:
            reply = self._commands[step](request, payload)
            return {**reply, **contents_of(self._device)}, b""
        raise DeviceError(f"a server of the {self._backend} backend has no such command")

    def require_design(self, wanted: Config) -> None:
        if wanted.obstacles(self._device.config):
            raise ConfigError(design_mismatch(wanted, self._device.config, self._backend))

    def _declared(self, design: object) -> Config:
        """A program's design, from its name and version: the device's, or with fewer extensions."""
        held = self._device.config
        if isinstance(design, list) and design[1:] == [held.hw_ver]:
            sizes, *extensions = str(design[0]).split("+")
            if sizes == held.with_extensions().name:
                wanted = held.with_extensions(*extensions)
                self.require_design(wanted)
                return wanted
        raise ConfigError(f"the program is not for {held.name} (HW_VER {held.hw_ver})")

    def close(self) -> None:
        for handle in list(self._allocations):
            self._free(handle)

    def _allocate(self, request: Header, payload: Bytes) -> Reply:
        nbytes = field(request, "nbytes", int)
        if nbytes < 0 or _footprint(nbytes) > self._bytes_left:
            raise DeviceError(
                f"cannot allocate {nbytes:,} bytes: {self._bytes_left:,} are left of a session's "
                f"{self._memory_bytes:,}. Free some, or restart the server with a larger --memory"
            )
        region = self._device.allocate(nbytes)
        handle = next(self._handles)
        self._allocations[handle] = region
        self._bytes_left -= _footprint(region.nbytes)
        return {"handle": handle}, b""

    def _free(self, handle: object) -> None:
        if type(handle) is not int or handle not in self._allocations:
            raise Garbled("a frame frees memory that the session does not hold")
        region = self._allocations.pop(handle)
        self._bytes_left += _footprint(region.nbytes)
        self._device.free(region)

    def _region(self, value: Any) -> Region:
        if not isinstance(value, list) or [type(number) for number in value] != [int] * 3:
            raise Garbled("a region is not three whole numbers")
        handle, offset, nbytes = value
        if handle not in self._allocations:
            raise DeviceError(f"region {handle} is freed, or belongs to another session")
        return self._allocations[handle].slice(offset, nbytes)

    def _content(self, request: Header, payload: Bytes) -> Bytes | None:
        """The payload, or what its digest stands for; None if the client has to send it."""
        if "digest" not in request:
            return payload
        digest = field(request, "digest", str)
        if not len(payload):
            held: Bytes | None = self._cache.get(digest)
            return held
        if digest_of(payload) != digest:
            raise Garbled("the data does not match its checksum: it was damaged on the way")
        self._cache.put(digest, payload, len(payload))
        return payload

    def _write(self, request: Header, payload: Bytes) -> Reply:
        region = self._region(request.get("region"))
        data = self._content(request, payload)
        if data is None:
            return _SEND_IT
        if len(data) != region.nbytes:
            raise DeviceError(f"the region has {region.nbytes} bytes and the data {len(data)}")
        self._device.write(region, data)
        return {}, b""

    def _read(self, request: Header, payload: Bytes) -> Reply:
        region = self._region(request.get("region"))
        if region.nbytes > MAX_PAYLOAD_BYTES:
            raise DeviceError(f"one read is limited to {MAX_PAYLOAD_BYTES:,} bytes")
        return {}, self._device.read(region)

    def _run(self, request: Header, payload: Bytes) -> Reply:
        config = self._declared(request.get("design"))
        spans, regions = [], {}
        for buffer in field(request, "buffers", list):
            if not isinstance(buffer, list) or list(map(type, buffer)) != [str, int, int, list]:
                raise Garbled("a buffer is not a name, an address, a size and a region")
            spans.append(tuple(buffer[:3]))
            regions[buffer[0]] = self._region(buffer[3])
        # The same Program object serves again, since devices cache what they derive from it.
        key = field(request, "digest", str), config, tuple(spans)
        program = self._cache.get(key)
        if program is None:
            insn = self._content(request, payload) if key[0] != _NO_DATA else payload
            if insn is None:
                return _SEND_IT
            if len(insn) % INSTRUCTION_BYTES:
                raise ProgramError(f"{len(insn)} bytes are no whole number of instructions")
            buffers = tuple(Buffer(*span) for span in spans)
            program = Program(config, insn.reshape(-1, INSTRUCTION_BYTES), buffers)
            self._cache.put(key, program, len(insn) * _DERIVED_BYTES_PER_BYTE + 512 * len(spans))
        with stopped_by(self._ended):
            result = self._device.run(program, regions)
        return {
            "counters": {name: int(value) for name, value in result.counters.items()},
            "cycles": None if result.cycles is None else int(result.cycles),
            "seconds": float(result.seconds),
        }, result.store_ends.astype("<i8").tobytes() if isinstance(result, TimedResult) else b""


_NO_DATA = digest_of(b"")


def _footprint(nbytes: int) -> int:
    return max(1, -(-nbytes // PAGE_BYTES)) * PAGE_BYTES


def held_design(device: Device) -> Config | None:
    """None for a board with nothing loaded."""
    try:
        return device.config
    except DeviceError:
        return None


def contents_of(device: Device) -> Header:
    """What the device is and holds, which a command such as `flash` may change."""
    config, traits = held_design(device), traits_of(device)
    names = ("virtual", "board", "bitstream", "fabric")
    return {"config": config and config.to_dict(), **{n: getattr(traits, n) for n in names}}
