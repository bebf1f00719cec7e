"""What tuning has found for one operator."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from vtasim.compiler import Operator, Schedule
from vtasim.schedules.records import Record, schedule_of


@dataclass
class Outcome:
    """`records` are the trials in order, the first `resumed` of them from an earlier run.

    `planned` is how many there will be. `default` is the trial of the operator's default schedule.
    """

    name: str
    operator: Operator
    planned: int = 0
    resumed: int = 0
    records: list[Record] = field(default_factory=list, repr=False)
    best: Record | None = None
    default: Record | None = None
    failures: Counter[str] = field(default_factory=Counter)

    @property
    def schedule(self) -> Schedule | None:
        """The best so far."""
        return schedule_of(self.best) if self.best else None

    @property
    def speedup(self) -> float | None:
        """Over the default schedule."""
        if not self.best or not self.default or self.default.failure:
            return None
        return self.default.cost / self.best.cost
