"""The memory behind cocotbext-axi's slave. Its own `AxiRam` wraps around, which hides overruns."""

import numpy as np

from vtasim.isa import Memory, Opcode, decode
from vtasim.isa.codec import deposit, words_of
from vtasim.isa.fields import layout

PAGE = 4096
SIZE = 9 << 20
# High, and just below a carry through most of the address.
ORIGIN = 0xC000_0000 - (1 << 20) - PAGE
# Each memory has a base of its own, so that taking another's shows.
BASES = {memory: ORIGIN - (1 + memory) * PAGE for memory in Memory}
BASES |= dict.fromkeys((Memory.ACC_8BIT, Memory.REQUANT, Memory.TABLE), BASES[Memory.ACC])
# The last three instructions of a page, so that the first fetch is split.
CODE = ORIGIN + SIZE - 16 * PAGE - 48


class Dram:
    """A program's buffers and instructions. Every other byte is a random guard.

    An access outside it, or to the word at `broken`, gets an error response.
    """

    def __init__(self, seed):
        self._guards = np.random.default_rng(seed).integers(0, 256, SIZE, np.uint8)
        self.bytes = self._guards.copy()
        self.broken = None

    def _view(self, address, length):
        if not 0 <= address - ORIGIN <= SIZE - length or (
            self.broken is not None and address <= self.broken < address + length
        ):
            raise IndexError(f"no memory at {address:#x}")
        return self.bytes[address - ORIGIN :][:length]

    async def read(self, address, length):
        return self._view(address, length).tobytes()

    async def write(self, address, data):
        self._view(address, len(data))[:] = np.frombuffer(data, np.uint8)

    def _holding(self, program, contents):
        image, code = self._guards.copy(), rebased(program).ravel()
        image[CODE - ORIGIN :][: code.size] = code
        for buffer in program.buffers:
            image[buffer.address : buffer.end] = contents[buffer.name]
        return image

    def place(self, program):
        self.bytes = self._holding(
            program, {b.name: 0 if b.data is None else b.data for b in program.buffers}
        )

    def expect(self, program, contents):
        """The buffers hold `contents`, by name, and no guard has changed."""
        wrong = np.flatnonzero(self.bytes != self._holding(program, contents))
        if len(wrong):
            inside = [b.name for b in program.buffers if b.address <= wrong[0] < b.end]
            where = f"in {inside[0]}" if inside else "a guard byte"
            raise AssertionError(f"{len(wrong)} bytes differ; the first, {wrong[0]:#x}, is {where}")


def rebased(program):
    """The instructions as the hardware needs them, with its base registers set to `BASES`."""
    config, moves, insn = program.config, program.transfers, program.insn.copy()
    column = decode(config, insn[moves.instruction])
    types = np.where(column["opcode"] == Opcode.STORE, Memory.OUT, column["memory_type"])
    offsets = np.array([ORIGIN - BASES[memory] for memory in types.tolist()], np.int64)
    words = words_of(insn)[moves.instruction]
    field = layout(config)["memory"]["dram_base"]
    deposit(words, "dram_base", field, (moves.start + offsets) // moves.element_bytes)
    words_of(insn)[moves.instruction] = words
    return insn


def touched(program, stores):
    """Every byte that the program's LOADs, or its STOREs, name, in program order."""
    moves = program.transfers
    columns = (moves.start, moves.rows, moves.row_bytes, moves.stride)
    return [
        ORIGIN + start + row * stride + at
        for start, rows, width, stride in np.stack(columns, 1)[moves.is_store == stores].tolist()
        for row in range(rows)
        for at in range(width)
    ]


def code_bytes(instructions):
    return list(range(CODE, CODE + 16 * instructions))
