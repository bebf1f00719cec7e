"""Program images: a program, its memory, and optionally what a run must produce, in a `.npz`."""

from __future__ import annotations

import bisect
import dataclasses
import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np

from vtasim.caching import cached_property
from vtasim.errors import FileError, ProgramError, VtaError
from vtasim.files import PathLike, replacing
from vtasim.isa.config import Config
from vtasim.isa.device import Device, Loaded, Result
from vtasim.isa.npz import read_npz
from vtasim.isa.program import Buffer, Program
from vtasim.isa.segments import bridge_segments
from vtasim.isa.tensor import Tensor
from vtasim.isa.terms import Terms

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vtasim.isa.codec import Bytes

#: The second is for programs that declare extensions, which earlier releases must not take.
FORMATS = ("vta-image-1", "vta-image-2")
MAX_IMAGE_BYTES = 1 << 32
_UNREADABLE = (
    "{path} is not a readable program image ({error}); make one with "
    "`vtasim bench conv2d --save-program` or `vtasim asm`"
)
_SEGMENT_KEY = re.compile(r"(dram|expect)_(?:0x)?([0-9a-f]+)")


@dataclass(frozen=True, eq=False)
class Image:
    """Memory is the `data` of the program's buffers, or zeros where they have none.

    `expected` maps a byte address to the bytes that must be there after a run.
    """

    program: Program
    expected: Mapping[int, Bytes] = dataclasses.field(default_factory=dict)
    counters: Mapping[str, int] | None = None
    #: A file's own segments, where loading had to join some of them into one buffer.
    _segments: tuple[Buffer, ...] = dataclasses.field(default=(), repr=False)

    def __post_init__(self) -> None:
        for address, data in self.expected.items():
            self.memory(address, data.size)

    @cached_property
    def _starts(self) -> list[tuple[int, str]]:
        return sorted((b.address, b.name) for b in self.program.buffers if b.nbytes)

    def memory(self, address: int, nbytes: int) -> Bytes:
        if not nbytes:
            return np.zeros(0, np.uint8)
        below = bisect.bisect_left(self._starts, (address + 1, ""))
        if below:
            buffer = self.program.buffer(self._starts[below - 1][1])
            if address + nbytes <= buffer.end:
                return _contents(buffer)[address - buffer.address :][:nbytes]
        raise ProgramError(f"no buffer holds the {nbytes} bytes at {address:#x}")

    def run(self, device: Device, repeat: int = 1) -> tuple[Image, Result]:
        """The image with its memory after a run, and the result of the quickest of `repeat`."""
        program, results = self.program, []
        with Loaded(device, program) as loaded:
            results.append(loaded.run())
            written = program.written_buffers()
            for _ in range(repeat - 1):
                for buffer in written:
                    device.write(loaded.region(buffer.name), _contents(buffer))
                results.append(loaded.run())
            buffers = tuple(
                dataclasses.replace(b, data=device.read(loaded.region(b.name)))
                for b in program.buffers
            )
        after = dataclasses.replace(self, program=Program(program.config, program.insn, buffers))
        return after, min(results, key=lambda result: result.seconds)

    def mismatches(self, result: Result) -> list[str]:
        """For the image that `run` returned: each way in which it differs from the expected."""
        found = []
        for address, expected in self.expected.items():
            actual = self.memory(address, expected.size)
            wrong = np.flatnonzero(actual != expected)
            if len(wrong):
                found.append(
                    f"{len(wrong)} of the {expected.size} bytes at {address:#x} differ; the first, "
                    f"at {address + wrong[0]:#x}, is {actual[wrong[0]]:#04x} "
                    f"and should be {expected[wrong[0]]:#04x}"
                )
        for name, value in (self.counters or {}).items():
            if result.counters.get(name, value) != value:
                found.append(f"{name} is {result.counters[name]} and should be {value}")
        return found

    def save(self, path: PathLike) -> None:
        """Write it as a `.npz`, which `vtasim run` takes."""
        program = self.program
        buffers = [buffer for buffer in stored_buffers(self) if buffer.nbytes]
        beside_memory = program.insn.nbytes + sum(data.size for data in self.expected.values())
        if beside_memory + sum(buffer.nbytes for buffer in buffers) > MAX_IMAGE_BYTES:
            raise FileError(
                f"cannot write {path}: an image holds {MAX_IMAGE_BYTES:,} bytes at most"
            )
        names = {f"{buffer.address:x}": _about(buffer) for buffer in buffers}
        arrays: dict[str, Any] = {
            "format": FORMATS[bool(program.config.extensions)],
            "config": program.config.to_json(),
            "insn": program.insn,
            "buffers": json.dumps(names),
            **{f"dram_{buffer.address:x}": _contents(buffer) for buffer in buffers},
            **{f"expect_{address:x}": data for address, data in self.expected.items()},
        }
        if self.counters is not None:
            arrays["counters"] = json.dumps(dict(self.counters))
        with replacing(path) as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: PathLike) -> Image:
        """From a `.npz` of any release."""
        arrays = read_npz(path, MAX_IMAGE_BYTES, _defined_key, _UNREADABLE)
        try:
            return _from_arrays(arrays)
        except VtaError as error:
            raise FileError(f"{path}: {error}") from None


def stored_buffers(image: Image) -> tuple[Buffer, ...]:
    """The buffers to write out: an image keeps the segments that it was read with."""
    parts = (
        dataclasses.replace(s, data=image.memory(s.address, s.nbytes)) for s in image._segments
    )
    return tuple(parts) or image.program.buffers


def _about(buffer: Buffer) -> dict[str, Any]:
    tensor = dataclasses.asdict(buffer.tensor) if buffer.tensor else {}
    terms = {"terms": buffer.terms._asdict()} if buffer.terms else {}
    return {"name": buffer.name, **tensor, **terms}


def _contents(buffer: Buffer) -> Bytes:
    return np.zeros(buffer.nbytes, np.uint8) if buffer.data is None else buffer.data


def _defined_key(member: str) -> str | None:
    key = re.sub(r"\.npy$", "", member.lower())
    known = key in ("format", "config", "insn", "buffers", "counters")
    return key if known or _SEGMENT_KEY.fullmatch(key) else None


def _text(arrays: Mapping[str, NDArray[Any]], key: str) -> str:
    array = arrays[key]
    if array.dtype.kind not in "SU" or array.size != 1:
        raise ProgramError(f"{key} must be text")
    value = array.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _json_object(arrays: Mapping[str, NDArray[Any]], key: str) -> dict[str, Any]:
    try:
        value = json.loads(_text(arrays, key))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise ProgramError(f"{key} must be the text of a JSON object")
    return value


def _from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Image:
    if "format" in arrays and _text(arrays, "format").startswith("vta-model"):
        raise ProgramError(
            "it is a compiled model, and not one program; run it with `vtasim infer`, "
            "or take a program out of it with `vtasim disasm --program N`"
        )
    if "format" in arrays and _text(arrays, "format") not in FORMATS:
        raise ProgramError(
            f"its format is {_text(arrays, 'format')!r} and this version reads "
            f"{' and '.join(FORMATS)}; upgrade vtasim if the file is newer"
        )
    missing = [key for key in ("format", "config", "insn") if key not in arrays]
    if missing:
        raise ProgramError(f"not a program image: it has no {' or '.join(missing)}")
    segments: dict[str, dict[int, Bytes]] = {"dram": {}, "expect": {}}
    for key, array in arrays.items():
        found = _SEGMENT_KEY.fullmatch(key)
        if found:
            if array.dtype not in (np.uint8, np.int8):
                raise ProgramError(f"{key} must be uint8, not {array.dtype}")
            if int(found[2], 16) in segments[found[1]]:
                raise ProgramError(f"{key} repeats the address of another segment")
            segments[found[1]][int(found[2], 16)] = array.reshape(-1).view(np.uint8)
    names = _json_object(arrays, "buffers") if "buffers" in arrays else {}
    buffers = [_buffer(at, data, names.get(f"{at:x}", {})) for at, data in segments["dram"].items()]
    counters = _json_object(arrays, "counters") if "counters" in arrays else None
    if counters and not all(isinstance(value, int) for value in counters.values()):
        raise ProgramError("counters must be whole numbers")
    config = Config.from_json(_text(arrays, "config"))
    if config.extensions and _text(arrays, "format") == FORMATS[0]:
        raise ProgramError(f"{FORMATS[0]} cannot declare EXTENSIONS; make it {FORMATS[1]}")
    program = Program(config, arrays["insn"], tuple(buffers))
    joined = bridge_segments(program)
    apart = () if joined is program else tuple(dataclasses.replace(b, data=None) for b in buffers)
    return Image(joined, segments["expect"], counters, apart)


def _buffer(address: int, data: Bytes, about: Any) -> Buffer:
    try:
        tensor = None
        if "shape" in about:
            tensor = Tensor(tuple(about["shape"]), about["dtype"], about["layout"])
        name, terms = about.get("name", f"dram_{address:x}"), about.get("terms")
        return Buffer(name, address, data.size, data, tensor, _terms(**terms) if terms else None)
    except (TypeError, KeyError, AttributeError, ValueError, OverflowError):
        raise ProgramError(f"the entry for {address:x} in buffers is malformed") from None


def _terms(within: Any, form: Any, ignores_padding: Any) -> Terms:
    low, high = map(int, within or (0, 0))
    return Terms((low, high) if within else None, str(form), bool(ignores_padding))
