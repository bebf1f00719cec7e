"""What a tuner is, and what it is told."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from vtasim.caching import cached_property
from vtasim.compiler import Schedule
from vtasim.compiler.space import Space

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(eq=False)
class History:
    """A space, and the cost of each of its rows that was measured: infinite if the trial failed."""

    space: Space
    costs: dict[int, float] = field(default_factory=dict)

    @cached_property
    def _rows(self) -> dict[tuple[int, ...], int]:
        columns = (column.tolist() for column in self.space.knobs.values())
        return {knobs: row for row, knobs in enumerate(zip(*columns, strict=True))}

    def note(self, schedule: Schedule, cost: float) -> None:
        """A schedule that lies outside the space is passed over."""
        row = self._rows.get(tuple(vars(schedule).get(name, -1) for name in self.space.knobs))
        if row is not None:
            self.costs[row] = cost

    def untried(self) -> NDArray[np.intp]:
        """The rows of the space that have not been measured."""
        left = np.ones(len(self.space), bool)
        left[list(self.costs)] = False
        return np.flatnonzero(left)


@dataclass(eq=False)
class Search(History):
    """The search for one operator's schedule, as it stands."""

    seed: int = 0
    #: How many trials can run at once.
    slots: int = 1
    #: Other operators of this kind, and this one under other objectives.
    related: Sequence[History] = ()
    #: The timing model's cycles for some rows. None where a trial costs about as little.
    model: Callable[[Sequence[int]], Sequence[float]] | None = None


class Tuner(ABC):
    """Chooses what to measure next. One is made for each operator."""

    #: What the log calls it.
    name: ClassVar[str]
    #: Whether it is given `search.related`, and the best schedules of other logs go first.
    warm_starts: ClassVar[bool] = False
    #: The trials of a job that does not say; None is the whole space.
    usual_trials: ClassVar[int | None] = 64

    def __init__(self, search: Search) -> None:
        #: The search that it serves.
        self.search = search

    @abstractmethod
    def propose(self, most: int) -> Sequence[int]:
        """From one to `most` untried rows. Their costs are in the search by the next call."""
