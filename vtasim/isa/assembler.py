"""Reading assembly text. The syntax is in docs/programs.md."""

from __future__ import annotations

import dataclasses
import functools
import io
import re
from operator import or_
from typing import Iterable

import numpy as np

from vtasim.errors import ProgramError, VtaError
from vtasim.isa.builder import AddressSpace
from vtasim.isa.codec import lacks_extension, pack, pack_micro_op
from vtasim.isa.config import Config
from vtasim.isa.disassembler import FLAGS, FORMATS, OPERANDS, used_bits
from vtasim.isa.fields import INSTRUCTION_BYTES
from vtasim.isa.image import MAX_IMAGE_BYTES, Image
from vtasim.isa.program import MAX_INSTRUCTIONS, Buffer, Program
from vtasim.isa.table import COUNTERS, ROW_CODES, AluOp, Memory, Opcode
from vtasim.isa.tensor import Tensor

_LONGEST_NUMBER = 200  # Characters: room for all 128 bits, written in binary.
_BYTE_ORDER_MARK = "\ufeff"
_COMMENT = re.compile("#|;|//")
_OPCODES = {opcode.name.lower(): opcode for opcode in Opcode}
_OPERAND_NAMES: dict[Opcode, dict[str, Memory | AluOp]] = {
    code: dict(choices.__members__) for code, (_, choices) in OPERANDS.items()
}
#: How many different `name=value` words of one opcode are remembered.
_WORDS_KEPT = 1 << 12
_NAME = re.compile("[A-Za-z_]")
#: Stands for the bits of a `dram_base` that names a buffer, as they depend on the memory too.
_IN_A_BUFFER = -1
_PREFIXED = re.compile("[+-]?0[xb]", re.IGNORECASE)


def assemble(text: str, config: Config | None = None) -> Image:
    """`config` is the design for text that has no `.config` line."""
    return assemble_lines(io.StringIO(text.lstrip(_BYTE_ORDER_MARK), newline=None), config)


def assemble_lines(lines: Iterable[str], config: Config | None = None) -> Image:
    """Holds one line at a time, so the text may be many times larger than its image."""
    assembler = _Assembler(config)
    for number, line in enumerate(lines, start=1):
        try:
            assembler.read(_COMMENT.split(line, maxsplit=1)[0])
        except VtaError as error:
            raise ProgramError(f"line {number}: {error}") from None
    return assembler.image()


def _number(text: str) -> int:
    if len(text) > _LONGEST_NUMBER:
        raise ProgramError(f"{text[:40]!r}... is too long for any field")
    try:
        return int(text, 0 if _PREFIXED.match(text) else 10)
    except ValueError:
        raise ProgramError(f"{text[:40]!r} is not a whole number") from None


def _code(field: str, text: str) -> int:
    codes = ROW_CODES[field].__members__
    if text.upper() not in codes:
        raise ProgramError(f"{field} is {text[:40]!r}; use one of {', '.join(codes)}")
    return codes[text.upper()]


def _settings(words: list[str], allowed: tuple[str, ...] = ()) -> dict[str, str]:
    settings: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        key = key.lower()
        if not equals and key not in FLAGS:
            raise ProgramError(f"expected name=value or a flag ({', '.join(FLAGS)}), not {word!r}")
        if allowed and key not in allowed:
            raise ProgramError(f"unknown setting {key!r}; use {', '.join(allowed)}")
        if key in settings:
            raise ProgramError(f"{key} is given twice")
        settings[key] = value if equals else "1"
    return settings


def _numbers(words: list[str], allowed: tuple[str, ...] = ()) -> dict[str, int]:
    return {key: _number(value) for key, value in _settings(words, allowed).items()}


def _hex(words: list[str]) -> bytes:
    try:
        return bytes.fromhex("".join(words))
    except ValueError:
        raise ProgramError("expected pairs of hexadecimal digits") from None


class _Assembler:
    def __init__(self, config: Config | None) -> None:
        self.requested = config
        self.space = AddressSpace(config or Config())
        self.instructions = bytearray()
        self.data_bytes = 0
        self.buffers: dict[str, Buffer] = {}
        self.contents: dict[str, bytearray] = {}
        self.expected: dict[int, bytearray] = {}
        self.counters: dict[str, int] | None = None
        self.open_data: bytearray | None = None
        # Words recur far more than lines do. A `.config` comes before any instruction.
        kept = functools.lru_cache(_WORDS_KEPT)
        self.fields = {code: kept(functools.partial(self.field, code)) for code in Opcode}
        self.directives = {
            ".format": self.format,
            ".config": self.design,
            ".buffer": self.buffer,
            ".contents": self.reopen,
            ".uop": self.micro_op,
            ".data": self.data,
            ".expect": self.expect,
            ".counters": self.expect_counters,
            ".raw": self.raw,
        }

    def read(self, statement: str) -> None:
        spaced = " ".join(statement.replace(",", " ").split())
        words = spaced.replace(" =", "=").replace("= ", "=").split()
        if not words:
            return
        head = words.pop(0).lower()
        if head in self.directives:
            self.directives[head](words)
        elif head in _OPCODES:
            self.instruction(_OPCODES[head], words)
        else:
            known = ", ".join([*Opcode.__members__, *self.directives])
            raise ProgramError(f"{head[:40]!r} is not an instruction or directive; use {known}")

    def format(self, words: list[str]) -> None:
        if " ".join(words).lower() not in FORMATS:
            raise ProgramError(
                f"this version reads {' and '.join(FORMATS)}; upgrade vtasim if the file is newer"
            )

    def design(self, words: list[str]) -> None:
        if not words or self.instructions or self.space.buffers:
            raise ProgramError(".config takes a design's name, before any buffer or instruction")
        extras = _settings(words[1:], ("hw_ver", "target"))
        named = Config.from_name(words[0]).to_dict()
        config = Config.from_dict({**named, **{k.upper(): v for k, v in extras.items()}})
        if self.requested and config.obstacles(self.requested):
            raise ProgramError(".config is not the design that was asked for; drop one of the two")
        self.space = AddressSpace(config)

    def buffer(self, words: list[str]) -> None:
        given = _settings(words[1:], ("address", "bytes", "shape", "dtype", "layout"))
        if not words or not given.keys() & {"bytes", "shape"}:
            raise ProgramError(".buffer takes a name, then bytes=N or shape=AxBxC")
        if given.keys() & {"dtype", "layout"} and "shape" not in given:
            raise ProgramError("dtype and layout describe a shape; add shape=AxBxC")
        tensor = None
        if "shape" in given:
            shape = tuple(_number(size) for size in given["shape"].lower().split("x"))
            tensor = Tensor(shape, given.get("dtype", "int8").lower(), given.get("layout", ""))
        if words[0] in self.buffers:
            raise ProgramError(f"there is already a buffer {words[0]}")
        nbytes = tensor.nbytes if tensor and "bytes" not in given else _number(given["bytes"])
        placed = self.space.buffer(words[0], nbytes)
        address = _number(given["address"]) if "address" in given else placed.address
        buffer = Buffer(words[0], address, nbytes, None, tensor)
        self.space.buffers[-1] = self.buffers[buffer.name] = buffer
        self.open_data = self.contents[buffer.name] = bytearray()

    def named(self, name: str) -> Buffer:
        """Letter case counts only between buffers that differ in nothing else."""
        if name in self.buffers:
            return self.buffers[name]
        alike = [b for b in self.space.buffers if b.name.lower() == name.lower()]
        if len(alike) != 1:
            raise ProgramError(f"there is no buffer {name[:40]!r}; declare it first with .buffer")
        return alike[0]

    def reopen(self, words: list[str]) -> None:
        self.open_data = self.contents[self.named(" ".join(words)).name]

    def append(self, data: bytes) -> None:
        if self.open_data is None:
            raise ProgramError("data must follow a .buffer, .contents or .expect line")
        self.data_bytes += len(data)
        if self.data_bytes > MAX_IMAGE_BYTES:
            raise ProgramError(f"the data is over an image's limit of {MAX_IMAGE_BYTES:,} bytes")
        self.open_data += data

    def emit(self, instruction: bytes) -> None:
        if len(self.instructions) == MAX_INSTRUCTIONS * INSTRUCTION_BYTES:
            raise ProgramError(f"a program holds at most {MAX_INSTRUCTIONS:,} instructions")
        self.instructions += instruction

    def micro_op(self, words: list[str]) -> None:
        self.append(pack_micro_op(self.space.config, _numbers(words)).to_bytes(4, "little"))

    def data(self, words: list[str]) -> None:
        self.append(_hex(words))

    def expect(self, words: list[str]) -> None:
        if not words:
            raise ProgramError(".expect takes address=N")
        self.open_data = self.expected[_numbers(words, ("address",))["address"]] = bytearray()

    def expect_counters(self, words: list[str]) -> None:
        self.counters = _numbers(words, COUNTERS)

    def raw(self, words: list[str]) -> None:
        if len(_hex(words)) != INSTRUCTION_BYTES:
            raise ProgramError(f".raw takes the {INSTRUCTION_BYTES} bytes of one instruction")
        self.emit(_hex(words))

    def instruction(self, opcode: Opcode, words: list[str]) -> None:
        config, field = self.space.config, self.fields[opcode]
        if opcode in OPERANDS:
            name, choices = OPERANDS[opcode][0], _OPERAND_NAMES[opcode]
            if words and (choice := choices.get(words[0].upper())) is not None:
                if not config.has(choice):
                    raise lacks_extension(config, choice.name, choice.row.extension)
                words[0] = f"{name}={int(choice)}"
            elif not any(word.lower().startswith(f"{name}=") for word in words):
                raise ProgramError(f"{opcode.name} takes one of {', '.join(choices)}")
        parts = dict(map(field, words or ["unused=0"]))
        if len(parts) < len(words) or parts.get("dram_base") == _IN_A_BUFFER:
            given = _settings(words)  # It refuses a name that is given twice.
            base = self.dram_base(given["dram_base"], _number(given.get("memory_type", "0")))
            _, parts["dram_base"] = field(f"dram_base={base}")
        self.emit(functools.reduce(or_, parts.values()).to_bytes(INSTRUCTION_BYTES, "little"))

    def field(self, opcode: Opcode, word: str) -> tuple[str, int]:
        """The name in a word, and the instruction that has no other field."""
        config, ((name, text),) = self.space.config, _settings([word]).items()
        if name == "opcode":
            raise ProgramError("the first word is the opcode; leave out opcode=")
        if name == "dram_base" and _NAME.match(text):
            return name, _IN_A_BUFFER
        value = _code(name, text) if name in ROW_CODES and _NAME.match(text) else _number(text)
        if name != "unused":
            return name, pack(config, opcode, {name: value})
        if value & used_bits(config, opcode) or value >> 8 * INSTRUCTION_BYTES:
            raise ProgramError("unused has bits that are not unused in this instruction")
        return name, pack(config, opcode, {}) | value

    def dram_base(self, text: str, memory: int) -> int:
        """From `buffer+N`, for N elements into a buffer."""
        name, _, offset = text.partition("+")
        if not (0 <= memory < len(Memory) and self.space.config.has(Memory(memory))):
            raise ProgramError(f"memory type {memory} has no elements; give dram_base as a number")
        address, size = self.named(name).address, self.space.config.element_bytes(Memory(memory))
        if address % size:
            raise ProgramError(f"buffer {name} is not aligned to {size} bytes; change its address")
        return address // size + _number(offset or "0")

    def image(self) -> Image:
        if not self.instructions:
            raise ProgramError("there are no instructions; a program needs at least a FINISH")
        buffers = []
        for buffer in self.space.buffers:
            data = None
            if given := self.contents[buffer.name]:
                data = np.zeros(max(buffer.nbytes, len(given)), np.uint8)
                data[: len(given)] = np.frombuffer(given, np.uint8)
            buffers.append(dataclasses.replace(buffer, data=data))
        insn = np.frombuffer(self.instructions, np.uint8).reshape(-1, INSTRUCTION_BYTES)
        program = Program(self.space.config, insn, tuple(buffers))
        expected = {at: np.frombuffer(data, np.uint8) for at, data in self.expected.items()}
        return Image(program, expected, self.counters)
