"""Unrolls the loops into tables, with a row for each place where a statement runs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vtasim.compiler.emitter import Ints, too_long
from vtasim.compiler.lang.indices import Amount, Cover, Span, plus_times
from vtasim.compiler.lang.ir import Load, Loop, Statement, Tile, spans_of
from vtasim.compiler.lang.passes.allocate import Allocation, Ring
from vtasim.compiler.lang.printing import format_statement
from vtasim.isa.program import MAX_INSTRUCTIONS

#: Each row gives at least one instruction, and most give several.
_MOST_ROWS = MAX_INSTRUCTIONS // 4


@dataclass(eq=False)
class Table:
    """The turns of a loop body. A column that would be the same in every row is a number."""

    #: When each turn's first step comes.
    time: Ints
    group: dict[Span, Amount]
    thread: dict[Span, Amount]
    starts: dict[Span, Amount]
    sizes: dict[Span, Amount]
    is_ragged: bool = False
    _addresses: dict[Tile, Amount] = field(default_factory=dict)

    def start(self, span: Span) -> Amount:
        return span.index.start(self.start) if isinstance(span, Cover) else self.starts.get(span, 0)

    def size(self, span: Span) -> Amount:
        if isinstance(span, Cover):
            return span.index.length(self.size)
        return self.sizes.get(span, span.extent)

    def address(self, allocation: Allocation, tile: Tile) -> Amount:
        """Where each row finds the tile's first element."""
        if tile not in self._addresses:
            self._addresses[tile] = self._address(allocation, tile)
        return self._addresses[tile]

    def _address(self, allocation: Allocation, tile: Tile) -> Amount:
        ring = allocation.ring_of[tile]
        if ring.resident:
            assert tile.source
            pairs = zip(tile.dims, tile.source.array.strides, strict=True)
            return ring.base + sum(index.start(self.start) * stride for index, stride in pairs)
        turn, thread = self._turn(allocation, ring)
        if len(ring.tiles) > 1:
            turn = turn * len(ring.tiles) + ring.tiles.index(tile)
        return plus_times(ring.base, plus_times(thread, turn % ring.sets, ring.threads), ring.size)

    def _turn(self, allocation: Allocation, ring: Ring) -> tuple[Amount, Amount]:
        axes = allocation.tiling.axes
        counted = ring.varying + [s for s in ring.steady if not ring.is_reused_along(s)]
        counted = counted if ring.sets > 1 else []
        turn: Amount = 0
        thread: Amount = 0
        for span in sorted(counted, key=lambda span: axes[span].rank):
            if axes[span].groups > 1:
                turn = plus_times(self.group[span], turn, axes[span].groups)
        for span in reversed(ring.varying):
            if axes[span].threads > 1:
                thread = plus_times(self.thread[span], thread, axes[span].threads)
        return turn, thread


class Run(NamedTuple):
    """A statement runs in some `rows` of a table, each `offset` after that row's time."""

    statement: Statement
    table: Table
    rows: Ints | slice
    offset: int

    @property
    def when(self) -> Ints:
        times = self.table.time[self.rows]
        return times + self.offset if self.offset else times


class Expansion:
    """A step is one turn of an innermost loop, for one thread.

    What is written before a loop joins its first step, and what is written after joins its last.
    Threads take turns step by step. Within a step, statements keep the order of `runs`.
    """

    def __init__(self, allocation: Allocation) -> None:
        self.allocation, self.runs = allocation, list[Run]()
        self._axes = allocation.tiling.axes
        self._group_time: dict[Span, int] = {}
        self._thread_time: dict[Span, int] = {}
        self._nest_begins = self._nest_runs = 0
        self._expand((), begin=0, step_time=1)

    def _steps(self, loop: Loop) -> int:
        axes = [self._axes[span] for span in loop.spans]
        return int(math.prod(axis.groups * axis.threads for axis in axes) * self._body_steps(loop))

    def _body_steps(self, loop: Loop) -> int:
        return sum(self._steps(item) for item in loop.body if isinstance(item, Loop)) or 1

    def _expand(self, loops: tuple[Loop, ...], begin: int, step_time: int) -> None:
        """`step_time` is the time between two steps of this body, which other threads fill."""
        table, steps = self._table(loops, begin), 0
        for item in self._in_issue_order(self.allocation.trace.body_of(loops)):
            if isinstance(item, Loop):
                if not loops:
                    self._nest_begins, self._nest_runs = steps, len(self.runs)
                inner_time = self._time_axes(item, step_time)
                self._expand((*loops, item), begin + steps * step_time, inner_time)
                steps += self._steps(item)
            elif loops and isinstance(item, Load) and self._ring(item).resident:
                # At the start of its nest, where the first inputs' load hides it.
                self.runs.insert(
                    self._nest_runs, Run(item, table, slice(1), self._nest_begins - begin)
                )
            else:
                offset = max(0, steps - 1) * step_time
                self.runs.append(Run(item, table, self._rows(item, table), offset))

    def _time_axes(self, loop: Loop, step_time: int) -> int:
        for span in loop.spans:
            self._thread_time[span] = step_time
            step_time *= self._axes[span].threads
        time = step_time * self._body_steps(loop)
        for span in sorted(loop.spans, key=lambda span: -self._axes[span].rank):
            self._group_time[span] = time
            time *= self._axes[span].groups
        return step_time

    def _in_issue_order(self, body: list[Statement | Loop]) -> list[Statement | Loop]:
        """Loads run in order, so of two in a row, the one with more free slots must not wait."""
        ordered: list[Statement | Loop] = []
        for item in body:
            place = len(ordered)
            while isinstance(item, Load) and place and self._goes_before(item, ordered[place - 1]):
                place -= 1
            ordered.insert(place, item)
        return ordered

    def _goes_before(self, load: Load, earlier: Statement | Loop) -> bool:
        return isinstance(earlier, Load) and bool(self._ring(load).sets > self._ring(earlier).sets)

    def _ring(self, load: Load) -> Ring:
        return self.allocation.ring_of[load.target.tile]

    def _table(self, loops: tuple[Loop, ...], begin: int) -> Table:
        spans = sorted(spans_of(loops), key=lambda span: self._axes[span].rank)
        digits = [(span, False, self._axes[span].groups) for span in spans]
        digits += [(span, True, self._axes[span].threads) for span in spans]
        digits = [digit for digit in digits if digit[-1] > 1]
        extents = [extent for _, _, extent in digits]
        if math.prod(extents) > _MOST_ROWS:
            raise too_long()
        columns = np.indices(extents, np.int64).reshape(len(extents), math.prod(extents))
        table = self._filled(spans, digits, columns, begin)
        # The last group of an axis may have more threads than tiles.
        ragged = [s for s in spans if self._axes[s].count % self._axes[s].threads]
        if ragged:
            real = np.logical_and.reduce([table.starts[span] < span.extent for span in ragged])
            table = self._filled(spans, digits, columns[:, real], begin)
        return table

    def _filled(
        self, spans: list[Span], digits: list[tuple[Span, bool, int]], columns: Ints, begin: int
    ) -> Table:
        zeros: dict[Span, Amount] = dict.fromkeys(spans, 0)
        paces = [
            (self._thread_time if is_thread else self._group_time)[s] for s, is_thread, _ in digits
        ]
        table = Table(np.array(paces, np.int64) @ columns + begin, dict(zeros), dict(zeros), {}, {})
        for (span, is_thread, _), column in zip(digits, columns, strict=True):
            (table.thread if is_thread else table.group)[span] = column
        for span in spans:
            axis, tile = self._axes[span], table.group[span]
            if axis.threads > 1:
                tile = tile * axis.threads + table.thread[span]
            start = table.starts[span] = plus_times(0, tile, axis.tile)
            is_ragged = bool(span.extent % axis.tile)
            table.is_ragged |= is_ragged
            table.sizes[span] = (
                np.minimum(axis.tile, span.extent - start) if is_ragged else axis.tile
            )
        return table

    def _rows(self, statement: Statement, table: Table) -> Ints | slice:
        """All of them, but for a load of what its slot already holds."""
        if not isinstance(statement, Load):
            return slice(None)
        ring = self._ring(statement)
        repeats = [table.thread[span] for span in ring.steady]
        repeats += [table.group[span] for span in ring.steady if ring.is_reused_along(span)]
        repeated = sum(column for column in repeats if isinstance(column, np.ndarray))
        return np.flatnonzero(repeated == 0) if isinstance(repeated, np.ndarray) else slice(None)


def format_expansion(expansion: Expansion) -> str:
    return "\n".join(
        f"{len(run.when):>9,} x  {format_statement(run.statement)}" for run in expansion.runs
    )
