"""Where a statement's tiles lie, in rows of a table for which they have one size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from vtasim.compiler.classes import classes
from vtasim.compiler.emitter import Ints
from vtasim.compiler.folding import Axis
from vtasim.compiler.lang.indices import Amount, Cover, Index, Span
from vtasim.compiler.lang.ir import Ref, Store
from vtasim.compiler.lang.passes.allocate import Allocation, dim_length
from vtasim.compiler.lang.passes.expand import Run, Table


class Places:
    """Some rows of a table in which every span has the same size."""

    def __init__(
        self, allocation: Allocation, table: Table, rows: Any, when: Ints, sizes: dict[Span, int]
    ) -> None:
        self.allocation, self.table, self.rows, self.when = allocation, table, rows, when
        self._sizes = sizes

    def pick(self, column: Amount) -> Amount:
        return column[self.rows] if type(column) is np.ndarray else column

    def start(self, index: Index) -> Amount:
        return self.pick(index.start(self.table.start))

    def size(self, span: Span) -> int:
        if span in self._sizes:
            return self._sizes[span]
        return int(span.index.length(self.size)) if type(span) is Cover else span.extent

    def elements(self, ref: Ref) -> int:
        return math.prod(map(self.size, ref.spans))

    def address(self, ref: Ref) -> Amount:
        return self.pick(self.table.address(self.allocation, ref.tile))

    def gathered(self, ref: Ref) -> list[bool]:
        is_loaded = ref.tile.source is not None
        return self.allocation.gathered[ref.tile] if is_loaded else [False] * len(ref.indices)

    def pitches(self, ref: Ref) -> list[int]:
        """The elements from one position to the next on each dim. A ragged tile is dense too."""
        if ref.tile.source and self.allocation.ring_of[ref.tile].resident:
            return ref.tile.source.array.strides
        pitches = [1]
        for index, gathered in zip(ref.indices[::-1], self.gathered(ref)[::-1], strict=True):
            pitches.append(pitches[-1] * dim_length(index, gathered, self.size))
        return pitches[-2::-1]

    def strides(self, ref: Ref) -> dict[Span, int]:
        """The elements from one position to the next of each span."""
        strides = dict.fromkeys(ref.spans, 0)
        resident = self.allocation.ring_of[ref.tile].resident
        for index, gathered, pitch in zip(
            ref.indices, self.gathered(ref), self.pitches(ref), strict=True
        ):
            for span, factor in reversed(index.terms):
                if gathered and not resident:
                    strides[span] += pitch
                    pitch *= self.size(span)
                else:
                    strides[span] += pitch * factor
        return strides

    def axes(self, *refs: Ref, without: Span | None = None) -> list[Axis]:
        """The nest of steps whose destination, source and weights are these."""
        strides = [self.strides(ref) for ref in refs]
        spans = dict.fromkeys(span for ref in refs for span in ref.spans if span is not without)
        return [Axis(self.size(span), *(s.get(span, 0) for s in strides)) for span in spans]


def by_size(allocation: Allocation, run: Run) -> Iterator[Places]:
    """Only ragged tiles differ, so there are few groups."""
    statement, table, when = run.statement, run.table, run.when
    if not table.is_ragged:
        yield Places(allocation, table, run.rows, when, table.sizes)
        return
    used = [span for ref in statement.refs for span in ref.spans]
    used += statement.destination.spans if isinstance(statement, Store) else []
    moving = {s for span in used for s in span.loop_spans}
    sizes = {span: size for span, size in table.sizes.items() if span in moving}
    ragged = [span for span, size in sizes.items() if isinstance(size, np.ndarray)]
    if not ragged:
        yield Places(allocation, table, run.rows, when, sizes)
        return
    numbers = np.arange(len(table.time))[run.rows]
    for values, rows in classes(*(sizes[span][run.rows] for span in ragged)):
        fixed = sizes | dict(zip(ragged, values, strict=True))
        yield Places(allocation, table, numbers[rows], when[rows], fixed)
