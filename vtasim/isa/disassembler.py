"""Programs as text. `assembler.py` reads it back, bit for bit."""

from __future__ import annotations

from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Iterator, Mapping

import numpy as np

from vtasim.isa.codec import (
    Columns,
    decode_micro_ops,
    encode_micro_ops,
    extract,
    from_numbers,
    words_of,
)
from vtasim.isa.config import Config
from vtasim.isa.fields import KINDS, kinds, layout
from vtasim.isa.image import Image, stored_buffers
from vtasim.isa.program import Buffer, Program
from vtasim.isa.table import COUNTERS, EXTRA_FIELDS, ROW_CODES, TOKEN_FIELDS, AluOp, Memory, Opcode
from vtasim.isa.tokens import TokenQueue, token_queues

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vtasim.isa.codec import Bytes, Column

#: The second is for programs that declare extensions, which earlier releases must not take.
FORMATS = ("vta-asm-1", "vta-asm-2")
#: The field that an opcode's second word stands for, and that field's names.
OPERANDS: dict[Opcode, tuple[str, type[Memory] | type[AluOp]]] = {
    Opcode.LOAD: ("memory_type", Memory),
    Opcode.STORE: ("memory_type", Memory),
    Opcode.ALU: ("alu_opcode", AluOp),
}
FLAGS = (
    *("reset", "use_imm", "negate", "interleaved", "accumulate"),
    *(field.name for field in EXTRA_FIELDS if field.width == 1),
    *TOKEN_FIELDS,
)
_ALWAYS_SHOWN = ("sram_base", "uop_bgn", "map", "base")
#: A field is shown even when it is zero, if this other one is not.
_SHOWN_WITH = {"imm": "use_imm", "operand": "source", "result": "reduce"}
_BYTES_PER_LINE = 32
#: How many instructions or micro-ops are decoded at once.
_CHUNK_ROWS = 1 << 14


def describe(program: Program, index: int) -> str:
    """One instruction as assembly text, for messages."""
    return next(instruction_lines(program.config, program.insn[index : index + 1], exact=False))


def disassemble(source: Program | Image, data: bool = False) -> str:
    """The design, buffers, micro-ops and instructions, with each pop paired with its push.

    With `data`, all memory and all expected results follow the instructions.
    """
    image = source if isinstance(source, Image) else Image(source)
    return "".join(f"{line}\n" for line in disassembly_lines(image, data))


def disassembly_lines(image: Image, data: bool) -> Iterator[str]:
    """The lines of `disassemble`, made as they are needed: the text dwarfs the program."""
    program, config = image.program, image.program.config
    yield f".format {FORMATS[bool(config.extensions)]}"
    yield f".config {config.name} hw_ver={config.hw_ver} target={config.target}"
    code, contents = _micro_op_addresses(program), {}
    for buffer in stored_buffers(image):
        yield _declaration(buffer)
        if buffer.data is None:
            continue
        if ((code >= buffer.address) & (code < buffer.end)).any():
            yield from _micro_op_lines(config, buffer.data)
        elif data and buffer.data.any():
            contents[buffer.name] = buffer.data
    yield ""
    yield from _annotated_lines(program)
    if data and (contents or image.expected or image.counters is not None):
        yield ""
        yield from _appendix(image, contents)


def _chunks(rows: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    for start in range(0, len(rows), _CHUNK_ROWS):
        yield start, rows[start : start + _CHUNK_ROWS]


def _micro_op_addresses(program: Program) -> Column:
    """Where in DRAM each load of micro-ops starts."""
    moves, field = program.transfers, layout(program.config)["memory"]["memory_type"]
    memory = extract(words_of(program.insn), field)[moves.instruction]
    return np.extract(~moves.is_store & (memory == Memory.UOP), moves.start)


def _annotated_lines(program: Program) -> Iterator[str]:
    queues = _token_queues(program)
    for start, insn in _chunks(program.insn):
        notes = [""] * len(insn)
        for queue in queues:
            sender, receiver = queue.sender.name.lower(), queue.receiver.name.lower()
            for index, push in _partners(queue.pops, queue.pushes, start, len(insn)):
                partner = "that is never sent" if push is None else push
                notes[index - start] += f", pops token from {sender} {partner}"
            for index, pop in _partners(queue.pushes, queue.pops, start, len(insn)):
                partner = "that is never taken" if pop is None else pop
                notes[index - start] += f", pushes token to {receiver} {partner}"
        texts = instruction_lines(program.config, insn, exact=True)
        for index, (text, note) in enumerate(zip(texts, notes), start):
            yield f"{text}  # {index}{note}"


def _token_queues(program: Program) -> list[TokenQueue]:
    """From the few fields that tokens depend on: all of them would take 200 bytes a row."""
    names = ("opcode", "memory_type", *TOKEN_FIELDS)
    columns: dict[str, Column] = {name: np.empty(len(program), np.int8) for name in names}
    for start, insn in _chunks(program.insn):
        decoded = Columns(program.config, insn)
        for name, column in columns.items():
            column[start : start + len(insn)] = decoded[name]
    return token_queues(columns)


def _partners(
    ends: Column, other_ends: Column, start: int, count: int
) -> Iterator[tuple[int, int | None]]:
    """Each of a queue's `ends` among `count` instructions, with its other end if it has one."""
    first, last = np.searchsorted(ends, [start, start + count])
    return zip_longest(ends[first:last].tolist(), other_ends[first:last].tolist())


def _appendix(image: Image, contents: Mapping[str, Bytes]) -> Iterator[str]:
    for name, data in contents.items():
        yield f".contents {name}"
        yield from _data_lines(data)
    for address, expected in image.expected.items():
        yield f".expect address={address:#x}"
        yield from _data_lines(expected)
    if image.counters is not None:
        known = (f"{name}={value:d}" for name, value in image.counters.items() if name in COUNTERS)
        yield " ".join([".counters", *known])


def used_bits(config: Config, opcode: Opcode) -> int:
    """A mask of the bits that belong to some field of this instruction."""
    return sum(field.mask << field.offset for field in layout(config)[KINDS[opcode]].values())


def instruction_lines(config: Config, insn: Bytes, exact: bool) -> Iterator[str]:
    columns, lines = Columns(config, insn), np.empty(len(insn), object)
    for number in np.flatnonzero(np.bincount(columns["opcode"])).tolist():
        rows = np.flatnonzero(columns["opcode"] == number)
        if number not in kinds(config):
            lines[rows] = [f".raw {row.tobytes().hex()}" for row in insn[rows]]
            continue
        opcode = Opcode(number)
        names = (name for name in layout(config)[KINDS[opcode]] if name != "opcode")
        parts = [*_parts(config, opcode, {name: columns[name][rows] for name in names})]
        unused = insn[rows] & ~from_numbers([used_bits(config, opcode)])
        if exact and unused.any():
            numbers = (int.from_bytes(row.tobytes(), "little") for row in unused)
            parts.append([f" unused={bits:#x}" if bits else "" for bits in numbers])
        lines[rows] = [*map("".join, zip([opcode.name] * len(rows), *parts))]
    return iter(lines.tolist())


def _parts(config: Config, opcode: Opcode, fields: dict[str, Column]) -> Iterator[list[str]]:
    """For each field in turn, its word in each instruction, after a space, or else nothing."""
    if opcode in OPERANDS:
        operand, choices = OPERANDS[opcode]
        codes: list[Memory | AluOp] = [*choices.__members__.values()]
        names = {int(code): f" {code.name}" for code in codes if config.has(code)}
        yield [names.get(value) or f" {operand}={value}" for value in fields.pop(operand).tolist()]
    for name in [*(n for n in fields if n not in FLAGS), *(n for n in FLAGS if n in fields)]:
        shown = (fields[name] != 0) | (name in _ALWAYS_SHOWN)
        if _SHOWN_WITH.get(name) in fields:
            shown |= fields[_SHOWN_WITH[name]] != 0
        if shown.any():
            values, which = np.unique(fields[name], return_inverse=True)
            named = {code.value: code.name for code in ROW_CODES.get(name, ())}
            words = [
                f" {name}" if name in FLAGS else f" {name}={named.get(value, value)}"
                for value in values.tolist()
            ]
            yield np.array([*words, ""], object)[np.where(shown, which, -1)].tolist()


def _declaration(buffer: Buffer) -> str:
    line = f".buffer {buffer.name} address={buffer.address:#x} bytes={buffer.nbytes}"
    if buffer.tensor and buffer.tensor.shape:
        line += f" shape={'x'.join(map(str, buffer.tensor.shape))} dtype={buffer.tensor.dtype}"
        line += f" layout={buffer.tensor.layout}" if buffer.tensor.layout else ""
    return line


def _micro_op_lines(config: Config, data: Bytes) -> Iterator[str]:
    """Falls back on raw data wherever fields alone would not bring every bit back."""
    if data.size % config.element_bytes(Memory.UOP):
        yield from _data_lines(data)
        return
    for _, micro_ops in _chunks(data.view("<u4")):
        fields = decode_micro_ops(config, micro_ops)
        if np.array_equal(encode_micro_ops(config, **fields), micro_ops):
            for dst, src, wgt in zip(*(values.tolist() for values in fields.values())):
                yield f"  .uop dst={dst} src={src} wgt={wgt}"
        else:
            yield from _data_lines(micro_ops.view(np.uint8))


def _data_lines(data: Bytes) -> Iterator[str]:
    for start in range(0, data.size, _BYTES_PER_LINE):
        yield f"  .data {data[start : start + _BYTES_PER_LINE].tobytes().hex()}"
