"""What schedules are chosen for: a timing, an objective, and the prices of energy."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from vtasim.compiler.space import Rates
from vtasim.estimate import Costs
from vtasim.estimate.energy import estimate_energy, traffic_of, traffic_price
from vtasim.estimate.objectives import CYCLES, ENERGY, Spending, checked_objective
from vtasim.isa import Config, Program
from vtasim.schedules.rates import rates_for
from vtasim.schedules.spending import costs_digest
from vtasim.timing import PynqTiming, RtlTiming, Timing, cycles, load_timing, state_timing


class Aim(NamedTuple):
    timing: RtlTiming | PynqTiming
    objective: str
    costs: Costs

    @classmethod
    def of(cls, timing: Timing = "rtl", objective: str = CYCLES, costs: Costs | None = None) -> Aim:
        return cls(load_timing(timing), checked_objective(objective), costs or Costs.load())

    def stated(self) -> dict[str, str | None]:
        """All that the choices depend on, for a saved model to hold."""
        return {
            "objective": self.objective,
            "timing": f"{state_timing(self.timing).label} revision {self.timing.revision}",
            "costs": costs_digest(self.costs) if self.objective == ENERGY else None,
        }

    def rates(self, config: Config) -> Rates:
        is_thrifty = self.objective == ENERGY
        price = traffic_price(config, self.timing.bus_bits, self.costs) if is_thrifty else 0
        return dataclasses.replace(rates_for(self.timing), byte_price=price)

    def spending(self, program: Program, time: float | None = None) -> Spending:
        """Of one run, which takes the model's cycles unless `time` gives others."""
        time, joules = cycles(program, self.timing) if time is None else time, 0.0
        if self.objective == ENERGY:  # Nothing else reads it.
            joules = estimate_energy(program, round(time), self.timing.bus_bits, self.costs).joules
        return Spending(time, traffic_of(program), joules)
