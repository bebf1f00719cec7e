"""What a tuner is, and what it is told."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from vtasim.caching import cached_property
from vtasim.compiler import Schedule
from vtasim.compiler.space import Space

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: The column of a space's costs that a job seeks the least of, if that is not the cycles.
SOUGHT = "sought"
#: A hash times the factor, plus a knob, stays within an int64.
_HASH_FACTOR, _HASH_MASK = 1_000_003, (1 << 40) - 1


def _hashed(knobs: Iterable[Any]) -> Any:
    """Of one schedule's numbers, or of a space's columns."""
    code = 0
    for knob in knobs:
        code = (code * _HASH_FACTOR + knob) & _HASH_MASK
    return code


@dataclass(eq=False)
class History:
    """A space, and the cost of each of its rows that was measured: infinite if the trial failed."""

    space: Space
    costs: dict[int, float] = field(default_factory=dict)

    @property
    def estimates(self) -> NDArray[np.float64]:
        """Each row's cost in closed form: its cycles, or its joules if the job seeks energy."""
        return self.space.costs.get(SOUGHT, self.space.costs["cycles"])

    @cached_property
    def _index(self) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
        """A hash of each row, in rising order, and the rows in that order."""
        hashes = np.zeros(len(self.space), np.int64) + _hashed(self.space.knobs.values())
        order = hashes.argsort()
        return hashes[order], order

    def note(self, schedule: Schedule, cost: float) -> None:
        """A schedule that lies outside the space is passed over."""
        (hashes, order), columns = self._index, self.space.knobs
        knobs = [vars(schedule).get(name, -1) for name in columns]
        wanted = _hashed(knobs)
        first, end = hashes.searchsorted(wanted), hashes.searchsorted(wanted, "right")
        for row in order[first:end].tolist():
            if knobs == [column.item(row) for column in columns.values()]:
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
    #: The costs of some rows by the timing model. None where a trial costs about as little.
    model: Callable[[Sequence[int]], Sequence[float]] | None = None


class Tuner(ABC):
    """Chooses what to measure next. One is made for each operator."""

    #: What the log calls it.
    name: ClassVar[str]
    #: Whether it is given `search.related`, and the best schedules of other logs go first.
    warm_starts: ClassVar[bool] = False
    #: Whether a few of its trials on a board give way to probes, for `vtasim calibrate`.
    probes: ClassVar[bool] = False
    #: The trials of a job that does not say; None is the whole space.
    usual_trials: ClassVar[int | None] = 64

    def __init__(self, search: Search) -> None:
        #: The search that it serves.
        self.search = search

    @abstractmethod
    def propose(self, most: int) -> Sequence[int]:
        """From one to `most` untried rows. Their costs are in the search by the next call."""
