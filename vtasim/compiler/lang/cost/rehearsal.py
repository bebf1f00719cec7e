"""Plays schedules through the three units statement by statement, without emitting anything.

The closed form cannot see a burst of loads, or a store that holds up one thread. This can, and
takes a few hundredths of the time that compiling does.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vtasim._native import rehearsal as native
from vtasim.compiler.lang.cost.work import Workload
from vtasim.compiler.lang.indices import Amount
from vtasim.compiler.lang.ir import Load, Loop, Statement, spans_of

#: A statement as the native code takes it: its number, and whether it joins a loop's last step.
_Cue = tuple[int, bool]
#: Its spans' numbers, the numbers of the loops inside it, and if there are none, its step.
_Node = tuple[list[int], list[int], list[_Cue]]


def rehearse(workload: Workload, schedules: int) -> NDArray[np.float64]:
    """The cycles of each schedule. The knobs must be arrays of that length."""
    allocation = workload.allocation
    spans = [span for span in allocation.tiling.axes if span.extent > 1]
    span_number = {span: number for number, span in enumerate(spans)}
    ring_number = {ring: number for number, ring in enumerate(allocation.rings)}
    work_number = {work.site.statement: number for number, work in enumerate(workload.works)}

    def table(columns: Sequence[Amount], dtype: type) -> NDArray[np.generic]:
        filled: NDArray[np.generic] = np.empty((len(columns), schedules), dtype)
        for row, column in zip(filled, columns, strict=True):
            row[...] = column
        return filled

    nodes: list[_Node] = []

    def add_node(loop: Loop | None, before: list[_Cue], after: list[_Cue]) -> int:
        body = loop.body if loop else allocation.trace.body
        own = [span_number[span] for span in (loop.spans if loop else []) if span.extent > 1]
        loops = [item for item in body if isinstance(item, Loop)]
        joined: list[list[_Cue]] = [[]]  # The statements before the first loop, and after each.
        for item in body:
            if isinstance(item, Loop):
                joined.append([])
            elif item in work_number:
                joined[-1].append((work_number[item], len(joined) > 1))
        joined[0], inner = before + joined[0], []
        joined[-1] = joined[-1] + after
        for place, child in enumerate(loops):
            inner.append(add_node(child, [] if place else joined[0], joined[place + 1]))
        nodes.append((own, inner, [] if loops else joined[0]))
        return len(nodes) - 1

    def uses(statement: Statement) -> list[tuple[int, int]]:
        rings = [(allocation.ring_of[ref.tile], ref.tile) for ref in statement.refs]
        return [(ring_number[ring], ring.tiles.index(tile)) for ring, tile in rings]

    add_node(None, [], [])
    statements = [
        (work.unit, sum(s.extent > 1 for s in spans_of(loops)), isinstance(each, Load), uses(each))
        for work in workload.works
        for each, loops in [work.site]
    ]
    rings = [
        (
            [span_number[s] for s in ring.varying],
            [span_number[s] for s in ring.steady],
            len(ring.tiles),
        )
        for ring in allocation.rings
    ]
    axes = [allocation.tiling.axes[span] for span in spans]
    reuse = [
        sum(ring.is_reused_along(span) * (1 << bit) for bit, span in enumerate(ring.steady))
        for ring in allocation.rings
    ]
    cycles = np.empty(schedules)
    native.rehearse(
        nodes,
        statements,
        rings,
        table(
            [column for axis in axes for column in (axis.count, axis.threads, axis.rank)], np.int64
        ),
        table(
            [
                c
                for ring, kept in zip(allocation.rings, reuse, strict=True)
                for c in (ring.sets, kept)
            ],
            np.int64,
        ),
        table([work.cycles for work in workload.works], np.float64),
        cycles,
    )
    return np.asarray(cycles + workload.setup)
