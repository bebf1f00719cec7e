"""A kernel's costs as formulas in its knobs, the scratchpads' sizes and the hardware's rates.

The allocator and the closed form run once, on `Formula`s in place of numbers. What they wrote is
then worked out natively, for thousands of schedules and for any design that traces alike.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vtasim._native import formulas
from vtasim.compiler.emitter import Ints
from vtasim.compiler.lang.cost import choices
from vtasim.compiler.lang.cost.estimate import estimate_cycles, resources
from vtasim.compiler.lang.cost.rehearsal import Script, Stop
from vtasim.compiler.lang.cost.work import Workload
from vtasim.compiler.lang.indices import Amount
from vtasim.compiler.lang.ir import Loop, Role, Trace
from vtasim.compiler.lang.passes.allocate import Allocation
from vtasim.compiler.lang.passes.tiling import Tiling, product, where
from vtasim.compiler.space import Rates, capacities, fits
from vtasim.isa import Config, Memory
from vtasim.isa.fields import INSTRUCTION_BYTES

Floats = NDArray[np.float64]
#: How `CostModel.evaluate` knows an amount.
Term = int
_NO_KNOBS = np.zeros((0, 1), np.int64)


def hardware_of(config: Config, rates: Rates) -> list[float]:
    """The inputs that are no knobs."""
    return [*capacities(config).values(), config.depth(Memory.UOP), *vars(rates).values()]


class Grid(NamedTuple):
    """Schedules on some hardware. Between them, `rows` and `columns` have a line for each knob."""

    hardware: list[float]
    rows: Ints
    columns: Ints = _NO_KNOBS


class CostModel:
    def __init__(self, trace: Trace) -> None:
        self._sheet = sheet = formulas.Sheet()
        self.styles = choices.styles(trace.knobs)
        extents = {name: k.largest for name, k in trace.knobs.items() if k.role == Role.TILE}
        self.knobs = [*extents, *self.styles.knobs]
        self._extents = tuple(extents.values())

        room = {memory: sheet.input() for memory in capacities(trace.config)}
        micro_ops, rates = sheet.input(), Rates(*(sheet.input() for _ in fields(Rates)))
        allocation = Allocation(trace, {name: sheet.input() for name in self.knobs}, room)
        workload = Workload(allocation, rates, micro_ops)
        fitting, cycles = fits(room, allocation.needs()), estimate_cycles(workload)
        term = sheet.number
        self.needs = {memory: term(need) for memory, need in allocation.needs().items()}
        self.fits, self.cycles = term(fitting), term(cycles)
        self.cycles_if_fitting = term(where(fitting, cycles, np.inf))
        self.steps = term(sum(workload.loop_turns()))
        #: It differs between schedules just when their programs do.
        self.digest = term(sheet.digest(_distinctions(allocation)))
        costs = resources(workload)
        self.resources = {name: term(amount) for name, amount in costs.items()}
        self.traffic = term(costs["dram_bytes"] + costs["instructions"] * INSTRUCTION_BYTES)
        self._script = Script(workload)
        self._rehearsed = [*map(term, self._script.amounts(workload))]

    def tilings(self, largest: int) -> Ints:
        return choices.tilings(self._extents, min(largest, max(self._extents, default=1)))

    def evaluate(self, terms: Iterable[Term], grid: Grid) -> Floats:
        """`[term, row, column]`."""
        wanted, (hardware, rows, columns) = list(terms), grid
        results = np.empty((len(wanted), rows.shape[1], columns.shape[1]))
        self._sheet.evaluate(wanted, hardware, rows, columns, results)
        return results

    def rehearse(self, schedules: Grid, extra: Floats | float, stop: Stop) -> Floats:
        """The cycles of each, plus its `extra`."""
        amounts = self.evaluate(self._rehearsed, schedules)[..., 0]
        amounts[-1] += extra
        return self._script.play(amounts, stop)


def _distinctions(allocation: Allocation) -> list[Amount]:
    tiling, trace = allocation.tiling, allocation.trace
    parts = [tiling.value(name) for name, k in trace.knobs.items() if k.role == Role.TILE]
    parts += [ring.slots for ring in allocation.rings]
    parts += [flag for flags in allocation.gathered.values() for flag in flags if flag is not False]
    return parts + [part for loop, _ in trace.loops for part in _order_of_steps(tiling, loop)]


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
