"""Computing one kernel's output inside another, tile by tile, without leaving the accumulator.

The inner kernel is traced where its output is sliced. The loops around its store are not opened:
their spans become the positions that the slice covers.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from vtasim.compiler.errors import KernelError
from vtasim.compiler.lang.bounds import final_bounds
from vtasim.compiler.lang.indices import Choice, Digit, Span, Split
from vtasim.compiler.lang.ir import Array, Ref, Store, Trace, spans_of
from vtasim.compiler.lang.recorder import Recorder
from vtasim.compiler.lang.tensors import Tensor
from vtasim.compiler.lang.tiles import AccTile, accumulator_ref
from vtasim.compiler.lang.tracer import Tracer, trace
from vtasim.compiler.operator import OUTPUT
from vtasim.isa import Memory

if TYPE_CHECKING:
    from vtasim.compiler.lang.definition import Kernel

#: For each loop around the store, by its place among the kernel's loops: the output axis that
#: each of its spans stands for, or None for a span of one position.
Bindings = dict[int, list[int | None]]
_BYTE_VALUES, _BITS_ABOVE_A_BYTE = 256, 24


def inlined(
    recorder: Recorder, kernel: Kernel, tensors: Mapping[str, Tensor], prefix: str, wide: bool
) -> Tensor:
    alone = trace(kernel, recorder.trace.config)
    bindings = _bindings(kernel.kind, alone)
    # Its inputs are declared once, however many times it is sliced.
    declarer = Tracer(recorder, tensors, prefix)
    inputs = {
        name: declarer._declare(dataclasses.replace(array))
        for name, array in alone.arrays.items()
        if name != OUTPUT and array.data is None
    }

    def produce(covers: tuple[Span, ...]) -> Ref:
        tracer = _Inliner(recorder, {**tensors, **inputs}, bindings, covers, wide)
        tracer.run(kernel)
        return tracer.result

    result = dataclasses.replace(alone.arrays[OUTPUT], name=kernel.kind, memory=Memory.INP)
    if wide:
        result.memory, result.tensor = Memory.ACC, dataclasses.replace(result.tensor, dtype="int32")
    return Tensor(recorder, result, produce)


def _bindings(kind: str, alone: Trace) -> Bindings:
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
    order = [loop for loop, _ in alone.loops]
    return {order.index(loop): [axis_of.get(span) for span in loop.spans] for loop in loops}


class _Inliner(Tracer):
    result: Ref

    def __init__(
        self,
        recorder: Recorder,
        inputs: Mapping[str, Tensor],
        bindings: Bindings,
        covers: tuple[Span, ...],
        wide: bool,
    ) -> None:
        super().__init__(recorder, inputs)
        self._wide = wide
        self._bindings, self._covers, self._loops = bindings, covers, itertools.count()

    def _visit(self, units: list[tuple[Split, ...]], order: Choice) -> Iterator[list[Span]]:
        axes = self._bindings.get(next(self._loops))
        if axes is None:
            yield from super()._visit(units, order)
        else:
            yield [self.span(1) if axis is None else self._covers[axis] for axis in axes]

    def output(self, shape: Sequence[int], *, blocked: tuple[int, int] = (0, 1)) -> Tensor:
        return _Handover(self, self._array(OUTPUT, shape, Memory.OUT, blocked, None))

    def hand_over(self, ref: Ref) -> None:
        tile = AccTile(self._recorder, ref).copy() if self._wide else self._low_bytes(ref)
        # An axis that the store repeats the tile along, or that has one position, may be padded.
        missing = [cover for cover in self._covers if cover not in set(ref.spans)]
        if any(cover.extent > 1 or cover.first for cover in missing):
            tile = self.acc.full(tile, *ref.spans, *missing)
        self.result = accumulator_ref(tile)

    def _low_bytes(self, ref: Ref) -> AccTile:
        """Just what a store would have kept of each value."""
        low, high = final_bounds(self._recorder.trace.sites(), ref.tile)
        excess = (low + _BYTE_VALUES // 2) // _BYTE_VALUES * _BYTE_VALUES
        tile = AccTile(self._recorder, ref)
        if high - excess < _BYTE_VALUES // 2:
            return tile - excess
        return tile << _BITS_ABOVE_A_BYTE >> _BITS_ABOVE_A_BYTE


class _Handover(Tensor):
    def __init__(self, inliner: _Inliner, array: Array) -> None:
        super().__init__(inliner._recorder, array)
        self._inliner = inliner

    def _store(self, store: Store) -> None:
        self._inliner.hand_over(store.target)
