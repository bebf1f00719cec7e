"""What tuning has found for one operator."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from vtasim.compiler import Operator, Schedule
from vtasim.display import card, counted
from vtasim.estimate.objectives import CYCLES, ENERGY
from vtasim.schedules.records import Record, schedule_of
from vtasim.timing import Timing


@dataclass
class Outcome:
    """`records` are the trials in order, the first `resumed` of them from an earlier run.

    `planned` is how many there will be. `default` is the trial of the operator's default schedule.
    `taken` are the earlier records that were resumed or measured again, and `why_not_taken` is why
    others were not. `learnt_from` has a record of each earlier search that the tuner was shown.
    """

    name: str
    operator: Operator
    planned: int = 0
    resumed: int = 0
    records: list[Record] = field(default_factory=list, repr=False)
    best: Record | None = None
    default: Record | None = None
    failures: Counter[str] = field(default_factory=Counter)
    taken: list[Record] = field(default_factory=list, repr=False)
    why_not_taken: str = field(default="", repr=False)
    learnt_from: list[Record] = field(default_factory=list, repr=False)
    objective: str = CYCLES
    #: The profile that predicts the job's device.
    timing: Timing = field(default="rtl", repr=False)

    @property
    def schedule(self) -> Schedule | None:
        """The best so far."""
        return schedule_of(self.best) if self.best else None

    @property
    def speedup(self) -> float | None:
        """Over the default schedule. The times of a virtual board's host give none."""
        if not self.best or not self.default or self.default.failure or self.best.times_host:
            return None
        return self.default.cost / self.best.cost

    @property
    def energy_saved(self) -> float | None:
        """As a share of the default schedule's, if the job sought the least energy."""
        best, default = self.best, self.default
        if self.objective != ENERGY or not (best and default and default.joules) or best.times_host:
            return None
        return 1 - (best.joules or 0) / default.joules

    def text_of(self, record: Record) -> str:
        """What a trial spent, for people to read."""
        return f"{record.energy_text} in " * (self.objective == ENERGY) + record.cost_text

    def __repr__(self) -> str:
        best = f"best {self.text_of(self.best)}" if self.best else "none worked"
        gain = f", {self.speedup:.3f}x the default's speed" if self.speedup else ""
        return f"<Outcome {self.name!r}: {counted(len(self.records), 'trial')}, {best}{gain}>"

    def _repr_html_(self) -> str:
        best, default = self.best, self.default
        facts = {
            "trials": len(self.records),
            "failed": self.failures.total(),
            "default": default and (default.failure or self.text_of(default)),
            "best": best and self.text_of(best),
            "speed-up": self.speedup and f"{self.speedup:.3f}x",
            "schedule": best and best.schedule,
        }
        return card(f"Tuning of {self.name}", str(self.operator), facts)
