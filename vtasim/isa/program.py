"""A program is data: a design, instructions, and named buffers that can be placed anywhere."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Mapping, NamedTuple

import numpy as np

from vtasim.caching import cached_property
from vtasim.display import Table, card, counted
from vtasim.errors import ProgramError
from vtasim.isa.codec import as_instructions, deposit, extract, words_of
from vtasim.isa.config import Config
from vtasim.isa.fields import WORD_BITS, layout
from vtasim.isa.table import Memory, Opcode
from vtasim.isa.tensor import Tensor
from vtasim.isa.terms import Terms

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from vtasim.isa.codec import Bytes, Column

MAX_BUFFER_BYTES = 1 << 31
MAX_ADDRESS = 1 << 52
MAX_INSTRUCTIONS = 1 << 24
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]{0,127}")


@dataclass(frozen=True, eq=False)
class Buffer:
    """A stretch of DRAM, at the byte `address` that the program's instructions assume.

    `data`, if given, is what it holds before a run. `tensor`, if given, says how arrays go in and
    come out; without it they are raw bytes. The compiler gives each input its `terms`.
    """

    name: str
    address: int
    nbytes: int
    data: Bytes | None = dataclasses.field(default=None, repr=False)
    tensor: Tensor | None = None
    terms: Terms | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ProgramError(f"{self.name!r} is not a buffer name; use letters, digits, _ and .")
        if not 0 <= self.nbytes <= MAX_BUFFER_BYTES:
            raise ProgramError(
                f"buffer {self.name} has {self.nbytes:,} bytes; the limit is {MAX_BUFFER_BYTES:,}"
            )
        if not 0 <= self.address < MAX_ADDRESS:
            raise ProgramError(f"buffer {self.name} is at {self.address:#x}, beyond any DRAM")
        if self.data is not None:
            object.__setattr__(self, "data", self._sized(raw_bytes(self.data)))
        if self.tensor and self.tensor.nbytes != self.nbytes:
            raise ProgramError(
                f"buffer {self.name} has {self.nbytes} bytes; its shape needs {self.tensor.nbytes}"
            )

    @property
    def end(self) -> int:
        return self.address + self.nbytes

    def _sized(self, data: Bytes) -> Bytes:
        if data.size != self.nbytes:
            raise ProgramError(f"buffer {self.name} has {self.nbytes} bytes, not {data.size}")
        return data

    def pack(self, values: ArrayLike) -> Bytes:
        if self.tensor is None:
            return self._sized(raw_bytes(values))
        try:
            return self.tensor.pack((self.terms or Terms()).admit(values))
        except ProgramError as error:
            raise ProgramError(f"buffer {self.name}: {error}") from None

    def unpack(self, data: Bytes) -> NDArray[Any]:
        return self.tensor.unpack(data) if self.tensor else data


def raw_bytes(values: ArrayLike) -> Bytes:
    """Any array or bytes object as flat bytes, without a copy where possible."""
    if isinstance(values, (bytes, bytearray, memoryview)):
        return np.frombuffer(values, np.uint8)
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


class Transfers(NamedTuple):
    """The LOADs and STOREs that touch DRAM, as columns, with every size in bytes."""

    instruction: Column
    element_bytes: Column
    start: Column
    rows: Column
    row_bytes: Column
    stride: Column
    is_store: NDArray[np.bool_]

    @property
    def end(self) -> Column:
        return self.start + (self.rows - 1) * self.stride + self.row_bytes


@dataclass(frozen=True, eq=False)
class Program:
    """Treat `insn`, uint8 `[n, 16]`, as read-only: devices cache what they derive from it."""

    config: Config
    insn: Bytes = dataclasses.field(repr=False)
    buffers: tuple[Buffer, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "insn", as_instructions(self.insn))
        object.__setattr__(self, "buffers", tuple(self.buffers))
        if len(self.insn) > MAX_INSTRUCTIONS:
            raise ProgramError(
                f"{len(self.insn):,} instructions; the limit is {MAX_INSTRUCTIONS:,}"
            )
        if len(self._by_name) != len(self.buffers):
            raise ProgramError("two buffers have the same name; rename one")
        for low, high in zip(self._by_address, self._by_address[1:]):
            if low.end > high.address:
                raise ProgramError(f"buffers {low.name} and {high.name} overlap; move one")

    def __len__(self) -> int:
        return len(self.insn)

    def __repr__(self) -> str:
        sizes = f"{counted(len(self), 'instruction')}, {counted(len(self.buffers), 'buffer')}"
        return f"<Program for {self.config.name}: {sizes}>"

    def _repr_html_(self) -> str:
        rows = [
            (b.name, b.tensor and b.tensor.shape, b.nbytes, hex(b.address)) for b in self.buffers
        ]
        return card(
            f"Program of {counted(len(self), 'instruction')} for {self.config.name}",
            Table(["buffer", "shape", "bytes", "address"], rows),
        )

    @cached_property
    def _by_address(self) -> list[Buffer]:
        return sorted((b for b in self.buffers if b.nbytes), key=lambda buffer: buffer.address)

    @cached_property
    def _by_name(self) -> dict[str, Buffer]:
        return {buffer.name: buffer for buffer in self.buffers}

    def buffer(self, name: str) -> Buffer:
        if name in self._by_name:
            return self._by_name[name]
        names = ", ".join(buffer.name for buffer in self.buffers)
        raise ProgramError(f"the program has no buffer {name!r}; it has {names or 'none'}")

    def with_data(self, values: Mapping[str, ArrayLike]) -> Program:
        """The same program with these arrays as the initial contents of its buffers."""
        packed = {name: self.buffer(name).pack(array) for name, array in values.items()}
        buffers = [dataclasses.replace(b, data=packed.get(b.name, b.data)) for b in self.buffers]
        return Program(self.config, self.insn, tuple(buffers))

    def _recoded(self, config: Config, insn: Bytes, buffers: tuple[Buffer, ...]) -> Program:
        """Another program, whose LOADs and STOREs the caller knows to be the same as these."""
        other = Program(config, insn, buffers)
        vars(other)["transfers"] = self.transfers
        return other

    @cached_property
    def transfers(self) -> Transfers:
        fields, words = layout(self.config)["memory"], words_of(self.insn)
        index = np.flatnonzero(extract(words, fields["opcode"]) <= Opcode.STORE.value)
        words = words.take(index, axis=0)
        opcode, memory, base, rows, width, stride = (
            extract(words, fields[name])
            for name in ("opcode", "memory_type", "dram_base", "y_size", "x_size", "x_stride")
        )
        is_store = opcode == Opcode.STORE.value
        sizes = np.array([self.config.element_bytes(m) * self.config.has(m) for m in Memory])
        size = sizes[np.where(is_store, Memory.OUT.value, memory)]
        everything = Transfers(
            index, size, base * size, rows, width * size, stride * size, is_store
        )
        moving = rows * width * size > 0
        return everything if moving.all() else Transfers._make(c[moving] for c in everything)

    def _owners(self) -> Column:
        """For each transfer, the position in `_by_address` of the buffer that holds it."""
        moves, buffers = self.transfers, self._by_address
        owner = np.searchsorted([b.address for b in buffers], moves.start, side="right") - 1
        outside = np.flatnonzero(moves.end > np.array([b.end for b in buffers] + [0])[owner])
        if len(outside):
            at = outside[0]
            spans = ", ".join(f"{b.name} {b.address:#x}..{b.end:#x}" for b in buffers[:8])
            raise ProgramError(
                f"instruction {moves.instruction[at]} {'writes' if moves.is_store[at] else 'reads'}"
                f" DRAM {moves.start[at]:#x}..{moves.end[at]:#x}, outside every buffer "
                f"({spans or 'there are none'}); correct its dram_base, sizes or stride"
            )
        return owner

    def written_buffers(self) -> tuple[Buffer, ...]:
        """The buffers that some STORE writes."""
        written = np.flatnonzero(np.bincount(self._owners()[self.transfers.is_store]))
        return tuple(self._by_address[position] for position in written)

    def relocated(self, addresses: Mapping[str, int]) -> Bytes:
        """The instructions for buffers at other byte addresses, which may overlap each other."""
        moves, owner = self.transfers, self._owners()
        shifts = [addresses.get(b.name, b.address) - b.address for b in self._by_address]
        base, slack = np.divmod(
            moves.start + np.array(shifts, np.int64)[owner], moves.element_bytes
        )
        if slack.any():
            at = np.flatnonzero(slack)[0]
            raise ProgramError(
                f"buffer {self._by_address[owner[at]].name} can only move by a multiple of its "
                f"{moves.element_bytes[at]}-byte elements"
            )
        insn = self.insn.copy()
        field = layout(self.config)["memory"]["dram_base"]
        word, shift = divmod(field.offset, WORD_BITS)
        moved = words_of(insn)[moves.instruction, word][:, None]
        deposit(moved, "dram_base", field._replace(offset=shift), base)
        words_of(insn)[moves.instruction, word] = moved[:, 0]
        return insn
