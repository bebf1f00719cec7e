"""Computing one kernel's output inside another, tile by tile, without leaving the accumulator.

The inner kernel is traced where its output is sliced. The loops around its store are not opened:
their spans become the positions that the slice covers.
"""

from __future__ import annotations

from vtasim.compiler.errors import KernelError
from vtasim.compiler.lang.bounds import final_bounds
from vtasim.compiler.lang.indices import Digit, Span
from vtasim.compiler.lang.ir import (
    Array,
    MapLines,
    ReduceLines,
    Ref,
    Statement,
    Store,
    Trace,
    spans_of,
)
from vtasim.compiler.lang.recorder import Recorder
from vtasim.compiler.lang.scratchpads import Accumulator
from vtasim.compiler.lang.tensors import Tensor
from vtasim.compiler.lang.tiles import AccTile, accumulator_ref

#: For each loop around the store, by its place among the kernel's loops: the output axis that
#: each of its spans stands for, or None for a span of one position.
Bindings = dict[int, list[int | None]]
_BYTE_VALUES, _BITS_ABOVE_A_BYTE = 256, 24


def loop_bindings(kind: str, alone: Trace) -> Bindings:
    """Refuses a kernel whose output cannot be computed a slice at a time."""
    stores = [site for site in alone.sites() if isinstance(site.statement, Store)]
    store, loops = stores[0]
    assert isinstance(store, Store)
    if store.operands:
        raise KernelError(f"{kind} cannot be inlined, since its store changes the values")
    around, axis_of = spans_of(loops), {}
    plain = len(stores) == 1
    for axis, index in enumerate(store.destination.indices):
        moving = [(span, factor) for span, factor in index.terms if span.extent > 1]
        extent = store.destination.array.blocks[axis]
        plain &= index.constant == 0 and len(moving) == (extent > 1)
        for span, factor in moving:
            plain &= factor == 1 and span.extent == extent and not isinstance(span, Digit)
            plain &= span in set(around) and span not in axis_of
            axis_of[span] = axis
    if not plain or any(span.extent > 1 and span not in axis_of for span in around):
        raise KernelError(
            f"{kind} cannot be inlined, since it does not have one store with a loop's span on "
            "each axis; compile it apart, and join the two with link()"
        )
    for statement, _ in alone.sites():
        if axis_of.keys() & _spans_needed_whole(statement):
            raise KernelError(
                f"{kind} cannot be inlined, since a slice of its output would cut its lines; "
                "compile it apart, and join the two with link()"
            )
    order = [loop for loop, _ in alone.loops]
    return {order.index(loop): [axis_of.get(span) for span in loop.spans] for loop in loops}


def _spans_needed_whole(statement: Statement) -> set[Span]:
    if isinstance(statement, ReduceLines):
        return set(statement.source.spans) - set(statement.target.spans)
    if isinstance(statement, MapLines) and statement.shape.lanes:
        return set(statement.shape.along)
    return set()


class Handover(Tensor):
    """The inner kernel's output. What is stored to it stays in the accumulator, as `result`."""

    result: Ref

    def __init__(
        self, recorder: Recorder, array: Array, covers: tuple[Span, ...], wide: bool
    ) -> None:
        super().__init__(recorder, array)
        self._covers, self._wide = covers, wide

    def _store(self, store: Store) -> None:
        ref = store.target
        tile = AccTile(self._recorder, ref).copy() if self._wide else self._low_bytes(ref)
        # An axis that the store repeats the tile along, or that has one position, may be padded.
        missing = [cover for cover in self._covers if cover not in set(ref.spans)]
        if any(cover.extent > 1 or cover.first for cover in missing):
            tile = Accumulator(self._recorder).full(tile, *ref.spans, *missing)
        self.result = accumulator_ref(tile)

    def _low_bytes(self, ref: Ref) -> AccTile:
        """Just what a store would have kept of each value."""
        low, high = final_bounds(self._recorder.trace.sites(), ref.tile)
        excess = (low + _BYTE_VALUES // 2) // _BYTE_VALUES * _BYTE_VALUES
        tile = AccTile(self._recorder, ref)
        if high - excess < _BYTE_VALUES // 2:
            return tile - excess
        return tile << _BITS_ABOVE_A_BYTE >> _BITS_ABOVE_A_BYTE
