"""What can go wrong when linked programs share memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.operator import OUTPUT
from vtasim.errors import ProgramError
from vtasim.isa import Buffer, Config, Program, Tensor
from vtasim.isa.terms import Terms


class Placed(NamedTuple):
    """A program, and the address that each of its buffers has in the whole."""

    program: Program
    addresses: dict[str, int]

    def extent(self, buffer: Buffer) -> range:
        return range(self.addresses[buffer.name], self.addresses[buffer.name] + buffer.nbytes)

    def transfers(self, buffer: Buffer, are_stores: bool) -> NDArray[np.intp]:
        """The rows of `program.transfers` that store to the buffer, or that load from it."""
        moves = self.program.transfers
        inside = (moves.start >= buffer.address) & (moves.start < buffer.end)
        return np.flatnonzero(inside & (moves.is_store == are_stores))

    def runs(self, buffer: Buffer, are_stores: bool) -> Iterator[tuple[int, int, int]]:
        """For each row that moves: its transfer, and its first and end bytes in the whole."""
        moves, shift = self.program.transfers, self.addresses[buffer.name] - buffer.address
        for at in self.transfers(buffer, are_stores).tolist():
            for row in range(moves.rows[at]):
                start = shift + moves.start[at] + row * moves.stride[at]
                yield at, start, start + moves.row_bytes[at]


def _meet(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def needing_zeros(part: Placed, shared: Iterable[str], parts: Sequence[Placed]) -> Iterator[Buffer]:
    """The `shared` inputs that must be as the host packs them, and that some part stores to."""
    for buffer in map(part.program.buffer, shared):
        terms = buffer.terms or Terms()
        is_padded = buffer.tensor and not terms.ignores_padding and buffer.tensor.is_padded
        if (
            (is_padded or needs_the_host(buffer))
            and len(part.transfers(buffer, are_stores=False))
            and _is_stored_to(part.extent(buffer), parts)
        ):
            yield buffer


def needs_the_host(buffer: Buffer) -> bool:
    """Whether the result depends on a form or a range, which only the host can check."""
    return bool(buffer.terms and (buffer.terms.form or buffer.terms.within))


def _is_stored_to(extent: range, parts: Sequence[Placed]) -> bool:
    return any(
        _meet(extent, part.extent(buffer)) and len(part.transfers(buffer, are_stores=True))
        for part in parts
        for buffer in part.program.buffers
    )


def stores_all_its_output(program: Program, name: str = OUTPUT) -> bool:
    output, moves, batch = program.buffer(name), program.transfers, program.config.batch
    stores, needed = Placed(program, {}).transfers(output, are_stores=True), output.nbytes
    if output.tensor and lies_like_weights(output.tensor, program.config):
        rows, block = output.tensor.shape[-1], program.config.block
        needed = needed // (rows + -rows % block) * (rows + -rows % batch)
    return bool(moves.rows[stores] @ moves.row_bytes[stores] >= needed)


def lies_like_weights(tensor: Tensor, config: Config) -> bool:
    """Whether it is in elements of weights, each of which is several that a kernel can store."""
    cuts = tensor.cuts()
    is_square = [*cuts.values()] == [config.block] * 2 and config.batch < config.block
    return tensor.dtype == "int8" and is_square and next(iter(cuts)) == len(tensor.shape) - 1


def _is_output(part: Placed, buffer: Buffer) -> bool:
    if buffer.name == OUTPUT or buffer.terms or buffer.data is not None:
        return buffer.name == OUTPUT
    loads, stores = (len(part.transfers(buffer, are_stores)) for are_stores in (False, True))
    return bool(stores and not loads)


def require_no_leftovers(parts: Sequence[Placed], number: int) -> None:
    """Apart, what a kernel never stores of its output is zero, and not some other tensor."""
    part = parts[number]
    for output in (b for b in part.program.buffers if b.tensor and _is_output(part, b)):
        if stores_all_its_output(part.program, output.name):
            continue
        here = part.extent(output)
        so_far = (one.extent(b) for one in parts[: number + 1] for b in one.program.buffers)
        if sum(_meet(here, one) for one in so_far) > 1 or _is_stored_to(here, parts[number + 1 :]):
            raise ProgramError(
                f"part {number} never stores some of its {output.name}, where another tensor's "
                "values would stay; store to all of it, or give it a place of its own"
            )


def require_inputs_intact(part: Placed, number: int) -> None:
    """A part may store over its own input, but only over what it has no more need of."""
    for output, other in itertools.permutations(part.program.buffers, 2):
        here = part.extent(output)
        if not (_meet(here, part.extent(other)) and len(part.transfers(output, are_stores=True))):
            continue
        never = len(part.program)
        first_store = np.full(len(here), never, np.int32)
        for at, start, end in reversed([*part.runs(output, are_stores=True)]):
            first_store[start - here.start : end - here.start] = at
        for at, start, end in part.runs(other, are_stores=False):
            read = first_store[max(start - here.start, 0) : max(end - here.start, 0)]
            if read.min(initial=never) < at:
                raise ProgramError(
                    f"part {number} stores its {output.name} over its {other.name} before it has "
                    "read all of that; give the two different places"
                )
