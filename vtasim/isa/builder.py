"""Writing programs by hand."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Sequence

import numpy as np

from vtasim.errors import ProgramError
from vtasim.isa.codec import from_numbers, lacks_extension, pack, pack_micro_op
from vtasim.isa.config import Config
from vtasim.isa.program import Buffer, Program, raw_bytes
from vtasim.isa.table import ROW_CODES, AluOp, Memory, Opcode, RowMap, RowReduce, RowSource
from vtasim.isa.tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class AddressSpace:
    """Gives each new buffer an aligned address, with a gap so that an overrun hits nothing."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.buffers: list[Buffer] = []

    def buffer(
        self, name: str, size: int | Tensor | None = None, data: ArrayLike | None = None
    ) -> Buffer:
        """A new buffer. `size` is in bytes or a `Tensor`; left out, it is that of `data`."""
        if size is None and data is None:
            raise ProgramError(f"buffer {name} needs a size or data")
        tensor = size if isinstance(size, Tensor) else None
        packed = None if data is None else tensor.pack(data) if tensor else raw_bytes(data).copy()
        if isinstance(size, Tensor):
            size = size.nbytes
        elif size is None:
            size = 0 if packed is None else packed.size
        step = self.config.alignment
        address = (self.buffers[-1].end // step + 1) * step if self.buffers else step
        self.buffers.append(Buffer(name, address, size, packed, tensor))
        return self.buffers[-1]


class Builder(AddressSpace):
    """Each method appends one instruction and returns its index.

    Keyword arguments are the instruction's fields, token bits included. `offset` counts elements
    from the start of the buffer.
    """

    def __init__(self, config: Config | None = None) -> None:
        super().__init__(config or Config())
        self._instructions: list[int] = []

    def instruction(self, opcode: Opcode, **fields: int) -> int:
        """Any instruction, with just these fields."""
        self._instructions.append(pack(self.config, Opcode(opcode), fields))
        return len(self._instructions) - 1

    def _transfer(
        self, opcode: Opcode, memory: Memory, buffer: Buffer, offset: int, fields: dict[str, int]
    ) -> int:
        if not self.config.has(Memory(memory)):
            raise lacks_extension(self.config, Memory(memory).name, Memory(memory).row.extension)
        size = self.config.element_bytes(memory)
        width = fields.get("x_size", buffer.nbytes // size - offset)
        defaults = {"memory_type": memory, "y_size": 1, "x_size": width, "x_stride": width}
        defaults["dram_base"] = buffer.address // size + offset
        return self.instruction(opcode, **{**defaults, **fields})

    def load(self, memory: Memory, buffer: Buffer, offset: int = 0, **fields: int) -> int:
        """By default one row, to the end of the buffer, into the start of the scratchpad."""
        return self._transfer(Opcode.LOAD, memory, buffer, offset, fields)

    def store(self, buffer: Buffer, offset: int = 0, **fields: int) -> int:
        """A STORE from OUT to the buffer."""
        return self._transfer(Opcode.STORE, Memory.OUT, buffer, offset, fields)

    def micro_ops(self, micro_ops: Sequence[Sequence[int]], **fields: int) -> range:
        """Put `(dst, src, wgt)` triples in a new buffer and load it. Returns their indices."""
        names = ("dst", "src", "wgt")
        bits = [pack_micro_op(self.config, dict(zip(names, indices))) for indices in micro_ops]
        buffer = self.buffer(f"micro_ops_{len(self._instructions)}", data=np.array(bits, "<u4"))
        self.load(Memory.UOP, buffer, **fields)
        start = fields.get("sram_base", 0)
        return range(start, start + len(bits))

    def gemm(self, micro_ops: range, **fields: int) -> int:
        """A GEMM over a range from `micro_ops`."""
        return self.instruction(Opcode.GEMM, **{**_loops(micro_ops), **fields})

    def depthwise(self, micro_ops: range, **fields: int) -> int:
        """As `gemm`, for the extension `depthwise`."""
        return self.instruction(Opcode.DEPTHWISE, **{**_loops(micro_ops), **fields})

    def scale(self, micro_ops: range, **fields: int) -> int:
        """As `gemm`, for the extension `scale`."""
        return self.instruction(Opcode.SCALE, **{**_loops(micro_ops), **fields})

    def alu(self, op: AluOp, micro_ops: range, imm: int | None = None, **fields: int) -> int:
        """Without `imm`, the second operand is the accumulator that `src` names."""
        if isinstance(op, AluOp) and not self.config.has(op):
            raise lacks_extension(self.config, op.name, op.row.extension)
        operands = {"alu_opcode": op, "use_imm": imm is not None, "imm": imm or 0}
        return self.instruction(Opcode.ALU, **{**_loops(micro_ops), **operands, **fields})

    def rows(
        self,
        map: RowMap = RowMap.KEEP,
        reduce: RowReduce = RowReduce.NONE,
        source: RowSource = RowSource.NONE,
        **fields: int,
    ) -> int:
        """A ROWS, for the extension `rows`. By default it has one line of one element."""
        codes = {"map": map, "reduce": reduce, "source": source}
        for name, code in codes.items():
            if isinstance(code, Enum) and not isinstance(code, ROW_CODES[name]):
                raise ProgramError(f"{name} takes a {ROW_CODES[name].__name__}, not {code!r}")
        return self.instruction(Opcode.ROWS, **{**codes, "lines": 1, "length": 1, **fields})

    def finish(self, **fields: int) -> int:
        """The FINISH that ends a program."""
        return self.instruction(Opcode.FINISH, **fields)

    def build(self) -> Program:
        """The program of all the instructions and buffers so far."""
        return Program(self.config, from_numbers(self._instructions), tuple(self.buffers))


def _loops(micro_ops: range) -> dict[str, int]:
    return {"uop_bgn": micro_ops.start, "uop_end": micro_ops.stop, "iter_out": 1, "iter_in": 1}
