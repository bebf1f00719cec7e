"""What makes one schedule better than another."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from vtasim.errors import ConfigError

CYCLES, ENERGY = OBJECTIVES = "cycles", "energy"
#: Times within this share of the least are a tie, which goes to the one with the least traffic.
TIE = 0.005

T = TypeVar("T")


class Spending(NamedTuple):
    """What a candidate takes. `time` is in any unit that the candidates share."""

    time: float
    dram_bytes: float
    joules: float


def checked_objective(name: str) -> str:
    if (objective := str(name).strip().lower()) not in OBJECTIVES:
        raise ConfigError(f"there is no objective {name!r}; use {' or '.join(OBJECTIVES)}")
    return objective


def best_of(candidates: Iterable[T], spending: Callable[[T], Spending], objective: str) -> T:
    """Among equals, the first. There must be at least one."""
    priced = [(spending(one), one) for one in candidates]
    if objective == ENERGY:
        return min(priced, key=lambda pair: (pair[0].joules, pair[0].time))[1]
    limit = (1 + TIE) * min(spent.time for spent, _ in priced)
    tied = (pair for pair in priced if pair[0].time <= limit)
    return min(tied, key=lambda pair: (pair[0].dram_bytes, pair[0].time))[1]
