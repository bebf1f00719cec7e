"""Sweeping layers on their own: finding a good schedule for each on each design."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from vtasim.compiler import Operator, Schedule, ScheduleError, WorkloadError
from vtasim.compiler.lang.reuse import Recompiler
from vtasim.errors import ProgramError
from vtasim.estimate import Costs
from vtasim.estimate.energy import estimate_energy, traffic_of
from vtasim.estimate.objectives import CYCLES, ENERGY, Spending, best_of
from vtasim.graph import LayerProfile
from vtasim.graph.profiling.layers import Accountant
from vtasim.isa import Config, Program
from vtasim.schedules import Record, best_schedule
from vtasim.schedules.rates import rates_for
from vtasim.sweep.grid import Grid
from vtasim.sweep.point import Point, measured, unmeasured
from vtasim.timing import PynqTiming, RtlTiming, Timing, cycles, load_timing

#: Gives the named layers for a design.
Layers = Callable[[Config], Mapping[str, Operator]]
USUAL_CANDIDATES = 4


def sweep(
    grid: Grid,
    layers: Layers,
    timings: Sequence[Timing] = ("rtl",),
    candidates: int = USUAL_CANDIDATES,
) -> Iterator[Point]:
    """A point for each design and timing, one by one. `layers` gives the named layers for a design.

    Each layer takes the quickest, by the timing model, of its best known schedule, the
    `candidates` that the closed-form cost ranks first, and the winners on the design before.
    The sum of such layers is not a network's total. `explore` gives that, and ranks the points.
    """
    profiles = [load_timing(timing) for timing in timings]
    chooser = Chooser(candidates, (), Costs.load())
    for name, design in grid.designs().items():
        for timing in profiles:
            if isinstance(design, str):
                yield unmeasured(name, None, timing, design)
            else:
                yield chooser.point(design, timing, layers(design))


class Chooser:
    """Remembers recent winners, so that a larger design does not lose by an unluckier schedule."""

    def __init__(
        self, candidates: int, records: Sequence[Record], costs: Costs, objective: str = CYCLES
    ) -> None:
        self._candidates, self._records, self._costs = candidates, records, costs
        self._objective = objective
        self._winners: dict[tuple[Operator, int, int], dict[int, Schedule]] = {}
        self._recompiler = Recompiler()

    def point(
        self, config: Config, timing: RtlTiming | PynqTiming, layers: Mapping[str, Operator]
    ) -> Point:
        accountant = Accountant(timing, self._costs, self._recompiler.original)
        found, per_image = [], 0.0
        for name, layer in layers.items():
            try:
                with self._recompiler.remembering():
                    schedule, program = self._best(layer, config, timing)
            except (ScheduleError, WorkloadError, ProgramError) as error:
                return unmeasured(config.name, config, timing, f"{name}: {error}")
            blank = LayerProfile(
                name, layer.kind, "vta", schedule=str(schedule), operations=2 * layer._multiplies
            )
            found.append(accountant.with_program(blank, program))
            per_image += (found[-1].cycles or 0) / getattr(layer, "batch", 1)
        return measured(config, timing, found, per_image, self._costs)

    def _best(
        self, layer: Operator, config: Config, timing: RtlTiming | PynqTiming
    ) -> tuple[Schedule, Program]:
        space = layer.space(config, rates_for(timing))
        ranked = np.argsort(space.costs["cycles"], kind="stable")[: self._candidates].tolist()
        known = best_schedule(layer, config, timing, self._records)
        fresh = [known, *(space[at] for at in ranked)]
        compiled = functools.partial(self._recompiler.compile, layer, config)
        programs = {schedule: compiled(schedule) for schedule in dict.fromkeys(fresh)}
        by_bus = self._winners.setdefault((layer, config.batch, config.block), {})
        for schedule in by_bus.values():
            if schedule not in programs:
                with contextlib.suppress(ScheduleError):  # It may need larger scratchpads.
                    programs[schedule] = compiled(schedule)
        best = best_of(programs, lambda s: self._spending(programs[s], timing), self._objective)
        by_bus[timing.bus_bits] = best
        return best, programs[best]

    def _spending(self, program: Program, timing: RtlTiming | PynqTiming) -> Spending:
        time, joules = cycles(program, timing), 0.0
        if self._objective == ENERGY:
            joules = estimate_energy(program, time, timing.bus_bits, self._costs).joules
        return Spending(time, traffic_of(program), joules)
