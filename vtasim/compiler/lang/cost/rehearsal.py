"""Plays schedules through the three units statement by statement, without emitting anything.

The closed form cannot see a burst of loads, or a store that holds up one thread. This can, and
takes a few hundredths of the time that compiling does.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vtasim._native import rehearsal as native
from vtasim.caching import cached_property
from vtasim.compiler.lang.cost.work import Work, Workload
from vtasim.compiler.lang.indices import Amount, Span
from vtasim.compiler.lang.ir import Load, Loop, Statement, spans_of
from vtasim.isa import Unit

#: A statement as the native code takes it: its number, and whether it joins a loop's last step.
_Cue = tuple[int, bool]
#: A loop: the numbers of its spans and of the loops inside it, and if there are none, its step.
_Node = tuple[list[int], list[int], list[_Cue]]
#: While this is set, it keeps what has come of each rehearsal, by script and by schedule.
REMEMBERED = ContextVar[dict[str, dict[bytes, float]] | None]("remembered", default=None)


class Stop(NamedTuple):
    """A schedule is given up once it is sure to take over `limit` cycles, or over `margin` times
    the best so far. With `at_first`, all are given up after the first that is not."""

    margin: float = math.inf
    limit: float = math.inf
    at_first: bool = False


class Script:
    """A kernel's loops and statements by number. Spans of one position are left out."""

    def __init__(self, workload: Workload) -> None:
        allocation = workload.allocation
        moving = (span for span in allocation.tiling.axes if span.extent > 1)
        self._spans = {span: number for number, span in enumerate(moving)}
        self._statements = {w.site.statement: number for number, w in enumerate(workload.works)}
        self._places = {
            tile: (number, place)
            for number, ring in enumerate(allocation.rings)
            for place, tile in enumerate(ring.tiles)
        }
        self._nodes: list[_Node] = []
        self._add([], allocation.trace.body, before=[], after=[])
        numbers = self._numbers
        rings = [(numbers(r.varying), numbers(r.steady), len(r.tiles)) for r in allocation.rings]
        self._parts = self._nodes, [*map(self._statement, workload.works)], rings

    def amounts(self, workload: Workload) -> Iterator[Amount]:
        """What `play` must be told of each schedule."""
        for unit in Unit:
            yield sum(work.runs * work.cycles for work in workload.works if work.unit == unit)
        for span in self._spans:
            axis = workload.tiling.axes[span]
            yield from (span.extent, axis.tile, axis.threads, axis.rank)
        for ring in workload.allocation.rings:
            yield ring.sets
            yield sum(ring.is_reused_along(s) * (1 << bit) for bit, s in enumerate(ring.steady))
        yield from (work.cycles for work in workload.works)
        yield workload.setup

    def play(self, amounts: NDArray[np.float64], stop: Stop) -> NDArray[np.float64]:
        """The cycles of each schedule, from a line for each of `amounts`.

        Those that `stop` rules out are infinite, even if an earlier search has played them.
        """
        schedules, setups = np.ascontiguousarray(amounts[:-1].T), amounts[-1]
        memory = REMEMBERED.get()
        known = {} if memory is None else memory.setdefault(self._text, {})
        keys = schedules.view(f"V{schedules[0].nbytes}").ravel().tolist()
        cycles = np.array([known.get(key, np.nan) for key in keys])
        native.rehearse(*self._parts, len(self._spans), schedules, setups, *stop, cycles)
        known.update(zip(keys, cycles.tolist(), strict=True))
        totals = np.where(cycles >= 0, cycles + setups, np.inf)
        totals[totals > min(stop.limit, stop.margin * totals.min())] = np.inf
        if stop.at_first:
            totals[np.isfinite(totals).argmax() + 1 :] = np.inf
        return totals

    @cached_property
    def _text(self) -> str:
        return repr(self._parts)

    def _numbers(self, spans: Iterable[Span]) -> list[int]:
        return [self._spans[span] for span in spans if span.extent > 1]

    def _statement(self, work: Work) -> tuple[int, int, bool, list[tuple[int, int]], list[int]]:
        statement, depth = work.site.statement, len(self._numbers(spans_of(work.site.loops)))
        uses = [self._places[ref.tile] for ref in statement.refs]
        moving = {s for ref in statement.refs for span in ref.spans for s in span.loop_spans}
        return work.unit, depth, isinstance(statement, Load), uses, sorted(self._numbers(moving))

    def _add(
        self, spans: list[Span], body: list[Statement | Loop], before: list[_Cue], after: list[_Cue]
    ) -> int:
        """`before` and `after` are the outer statements that join its first and last step."""
        loops = [item for item in body if isinstance(item, Loop)]
        cues = [list(before)]  # Those ahead of the first loop, and then those after each.
        for item in body:
            if isinstance(item, Loop):
                cues.append([])
            elif item in self._statements:
                cues[-1].append((self._statements[item], len(cues) > 1))
        cues[-1] += after
        inner = [
            self._add(loop.spans, loop.body, [] if place else cues[0], cues[place + 1])
            for place, loop in enumerate(loops)
        ]
        self._nodes.append((self._numbers(spans), inner, [] if loops else cues[0]))
        return len(self._nodes) - 1
