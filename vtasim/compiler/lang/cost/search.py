"""A kernel's schedule space, ranked.

Tilings are the rows of a grid and styles, the other knobs, its columns. Most amounts depend on the
tiling alone, so NumPy's broadcasting works them out once for a whole row.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.emitter import Ints
from vtasim.compiler.lang.cost import choices
from vtasim.compiler.lang.cost.choices import Columns, rows_of, take
from vtasim.compiler.lang.cost.estimate import estimate_cycles, resources
from vtasim.compiler.lang.cost.rehearsal import rehearse
from vtasim.compiler.lang.cost.work import Workload
from vtasim.compiler.lang.indices import Amount
from vtasim.compiler.lang.ir import Loop, Role, Trace
from vtasim.compiler.lang.passes.allocate import Allocation
from vtasim.compiler.lang.passes.tiling import Tiling, most, product, where
from vtasim.compiler.space import Rates, fits, require_fit

Floats = NDArray[np.float64]


class Effort(NamedTuple):
    """How many schedules get a closed-form cost, and how many of those a rehearsal."""

    estimated: int
    rehearsed: int


#: Enough to choose a default in a few milliseconds.
QUICK = Effort(estimated=1 << 12, rehearsed=96)
#: The whole space of any built-in operator but the largest.
THOROUGH = Effort(estimated=1 << 19, rehearsed=1024)
#: A schedule whose closed form is this many times the least is not worth a rehearsal.
_HOPELESS = 1.5
#: Nor is one with this many times the steps of the likeliest, unless it is quick to rehearse.
_MOST_EXTRA_STEPS, _FEW_STEPS = 8, 1000
#: Longer schedules get fewer rehearsals, which bounds the time that a huge layer takes.
_STEPS_FOR_EACH = 10_000
_HASH_FACTOR = 1_000_003


def search(trace: Trace, rates: Rates, effort: Effort) -> tuple[Columns, dict[str, Floats]]:
    """Schedules that fit, no two of which give the same program, and their costs."""
    tilings, styles = _fitting_tilings(trace), choices.styles(trace)
    if rows_of(tilings) * rows_of(styles) > effort.estimated:
        most_tilings = max(1, effort.estimated // rows_of(styles))
        tilings = _promising(trace, rates, tilings, styles, most_tilings)
    allocation, shape = _crossed(trace, tilings, styles)
    fitting = np.flatnonzero(np.broadcast_to(fits(trace.config, allocation.needs()), shape))

    def picked(amount: Amount, cells: Ints) -> NDArray[Any]:
        return np.broadcast_to(amount, shape).reshape(-1)[cells]

    _, first = np.unique(picked(_fingerprint(allocation), fitting), return_index=True)
    cells = fitting[np.sort(first)]
    row, column = np.divmod(cells, shape[1])
    knobs = take(tilings, row) | take(styles, column)
    workload = Workload(allocation, rates)
    amounts = {"cycles": estimate_cycles(workload)}
    amounts |= resources(workload) if effort is THOROUGH else {}
    costs = {name: picked(amount, cells).astype(np.float64) for name, amount in amounts.items()}
    steps = picked(sum(workload.loop_turns()), cells)
    costs["cycles"] = _rehearsed(trace, rates, knobs, costs["cycles"], steps, effort.rehearsed)
    return knobs, costs


def _fitting_tilings(trace: Trace) -> Columns:
    tilings, lean = choices.tilings(trace), choices.leanest_style(trace)
    needs = Allocation(trace, {**tilings, **lean}).needs()
    smallest = {memory: np.ravel(need)[0] for memory, need in needs.items()}
    fitting = np.broadcast_to(fits(trace.config, needs), rows_of(tilings))
    if not fitting.any():
        require_fit(trace.config, smallest, "even the smallest tile", "use larger scratchpads")
    return take(tilings, np.flatnonzero(fitting))


def _crossed(trace: Trace, tilings: Columns, styles: Columns) -> tuple[Allocation, tuple[int, int]]:
    knobs = {name: column[:, None] for name, column in tilings.items()}
    knobs |= {name: column[None, :] for name, column in styles.items()}
    return Allocation(trace, knobs), (rows_of(tilings), rows_of(styles))


def _promising(
    trace: Trace, rates: Rates, tilings: Columns, styles: Columns, count: int
) -> Columns:
    """The tilings whose best typical style has the least closed-form cost."""
    allocation, shape = _crossed(trace, tilings, choices.typical_styles(trace, styles))
    cycles = estimate_cycles(Workload(allocation, rates))
    cycles = np.broadcast_to(
        np.where(fits(trace.config, allocation.needs()), cycles, np.inf), shape
    )
    return take(tilings, np.sort(np.argsort(cycles.min(axis=1), kind="stable")[:count]))


def _fingerprint(allocation: Allocation) -> Ints:
    """A number that differs between schedules just when their programs do."""
    tiling, trace = allocation.tiling, allocation.trace
    parts = [tiling.value(name) for name, k in trace.knobs.items() if k.role == Role.TILE]
    parts += [ring.slots for ring in allocation.rings]
    parts += [flag for flags in allocation.gathered.values() for flag in flags if flag is not False]
    parts += [part for loop, _ in trace.loops for part in _order_of_steps(tiling, loop)]
    code = np.zeros((1, 1), np.int64)
    for part in sorted(parts, key=np.size):
        code = code * _HASH_FACTOR + part
    return code


def _order_of_steps(tiling: Tiling, loop: Loop) -> Iterator[Amount]:
    """For each axis, the steps from one tile to the next, and where threads break that pace.

    Threads with nothing between them to interleave keep the pace: they are only more buffers.
    """
    axes = [tiling.axes[span] for span in loop.spans if span.extent > 1]
    inside = [tiling.axes[span].count for inner in loop.nested() for span in inner.spans]
    turn = product([*inside, *(axis.threads for axis in axes)])
    thread_pace: Amount = 1
    for axis in axes:
        later = (
            where(other.rank > axis.rank, other.groups, 1) for other in axes if other is not axis
        )
        group_pace = product([turn, *later])
        yield where(axis.threads > 1, thread_pace, group_pace * (axis.count > 1))
        thread_pace = thread_pace * axis.threads
        breaks = (axis.threads > 1) & (axis.groups > 1) & (group_pace != thread_pace)
        yield where(breaks, group_pace, 0)


def _rehearsed(
    trace: Trace, rates: Rates, knobs: Columns, estimates: Floats, steps: Floats, count: int
) -> Floats:
    """The likeliest schedules get their rehearsal's cycles, and the others rank behind the best."""
    order = np.argsort(estimates, kind="stable")
    hopeful = estimates[order] <= _HOPELESS * estimates[order[0]]
    hopeful &= steps[order] <= most(_MOST_EXTRA_STEPS * steps[order[0]], _FEW_STEPS)
    rows = order[hopeful][:count]
    rows = rows[np.cumsum(steps[rows]) <= count * _STEPS_FOR_EACH]
    if not len(rows):
        return estimates
    played = rehearse(Workload(Allocation(trace, take(knobs, rows)), rates), len(rows))
    cycles: Floats = np.maximum(estimates * np.median(played / estimates[rows]), played.min() + 1)
    cycles[rows] = played
    return cycles
