"""Plays schedules through the three units statement by statement, without emitting anything.

The closed form cannot see a burst of loads, or a store that holds up one thread. This can, and
takes a few hundredths of the time that compiling does.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray

from vtasim._native import rehearsal as native
from vtasim.compiler.lang.cost.work import Work, Workload
from vtasim.compiler.lang.indices import Amount, Span
from vtasim.compiler.lang.ir import Load, Loop, Statement, spans_of
from vtasim.compiler.lang.passes.allocate import Ring

#: A statement as the native code takes it: its number, and whether it joins a loop's last step.
_Cue = tuple[int, bool]
#: A loop: the numbers of its spans and of the loops inside it, and if there are none, its step.
_Node = tuple[list[int], list[int], list[_Cue]]
#: While this is set, it keeps the cycles of what has been played, by script and by schedule.
REMEMBERED = ContextVar[dict[str, dict[bytes, float]] | None]("remembered", default=None)


def rehearse(workload: Workload, schedules: int) -> NDArray[np.float64]:
    """The cycles of each schedule. The knobs must be arrays of that length."""
    script, allocation = _Script(workload), workload.allocation

    def table(rows: Iterable[Iterable[Amount]], dtype: type) -> NDArray[np.generic]:
        amounts = [amount for row in rows for amount in row]
        filled: NDArray[np.generic] = np.empty((len(amounts), schedules), dtype)
        for place, amount in enumerate(amounts):
            filled[place] = amount
        return filled

    def reuse_bits(ring: Ring) -> Amount:
        return sum(ring.is_reused_along(span) * (1 << bit) for bit, span in enumerate(ring.steady))

    axes = [(span.extent, allocation.tiling.axes[span]) for span in script.spans]
    play = (
        script.nodes,
        [script.statement(work) for work in workload.works],
        [(script.numbers(r.varying), script.numbers(r.steady), len(r.tiles)) for r in script.rings],
    )
    tables = (
        table(((extent, axis.tile, axis.threads, axis.rank) for extent, axis in axes), np.int64),
        table(((ring.sets, reuse_bits(ring)) for ring in script.rings), np.int64),
        table(([work.cycles] for work in workload.works), np.float64),
    )
    memory = REMEMBERED.get()
    known = {} if memory is None else memory.setdefault(repr(play), {})
    keys = [column.tobytes() for column in np.concatenate(tables).T]
    new = [place for place, key in enumerate(keys) if key not in known]
    played = np.empty(len(new))
    of_axes, of_rings, of_works = (each.take(new, axis=1) for each in tables)
    native.rehearse(*play, of_axes, of_rings, of_works, played)
    known.update(zip((keys[place] for place in new), played.tolist(), strict=True))
    return np.asarray(np.array([known[key] for key in keys]) + workload.setup)


class _Script:
    """A kernel's loops and statements by number. Spans of one position are left out."""

    def __init__(self, workload: Workload) -> None:
        self._allocation = allocation = workload.allocation
        moving = (span for span in allocation.tiling.axes if span.extent > 1)
        self.spans = {span: number for number, span in enumerate(moving)}
        self.rings = {ring: number for number, ring in enumerate(allocation.rings)}
        self._statements = {w.site.statement: number for number, w in enumerate(workload.works)}
        self.nodes: list[_Node] = []
        self._add([], allocation.trace.body, before=[], after=[])

    def numbers(self, spans: Iterable[Span]) -> list[int]:
        return [self.spans[span] for span in spans if span.extent > 1]

    def statement(self, work: Work) -> tuple[int, int, bool, list[tuple[int, int]], list[int]]:
        statement, depth = work.site.statement, len(self.numbers(spans_of(work.site.loops)))
        rings = [(self._allocation.ring_of[ref.tile], ref.tile) for ref in statement.refs]
        uses = [(self.rings[ring], ring.tiles.index(tile)) for ring, tile in rings]
        moving = {s for ref in statement.refs for span in ref.spans for s in span.loop_spans}
        return work.unit, depth, isinstance(statement, Load), uses, sorted(self.numbers(moving))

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
        self.nodes.append((self.numbers(spans), inner, [] if loops else cues[0]))
        return len(self.nodes) - 1
