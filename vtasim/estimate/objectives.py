"""What makes one schedule better than another."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from vtasim.errors import ConfigError

CYCLES, ENERGY = OBJECTIVES = "cycles", "energy"
#: Times within this share of the least are a tie, which goes to the one with the least traffic.
TIE = 0.005
#: Traffic within this many times the least counts as the same, since so little is worth no time.
SAME_TRAFFIC = 1.02

T = TypeVar("T")


class Spending(NamedTuple):
    """What a candidate takes. `time` is in any unit that the candidates share."""

    time: float
    dram_bytes: float
    joules: float


def total(parts: Iterable[tuple[Spending, int]]) -> Spending:
    """Each part comes with how often it is spent."""
    scaled = ([times * amount for amount in spent] for spent, times in parts)
    return Spending(*map(sum, zip((0, 0, 0), *scaled, strict=True)))


def is_no_worse(one: Spending, other: Spending, objective: str) -> bool:
    return one.joules <= other.joules if objective == ENERGY else one.time <= other.time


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
    tied = [pair for pair in priced if pair[0].time <= limit]
    most_bytes = SAME_TRAFFIC * min(spent.dram_bytes for spent, _ in tied)
    thrifty = (pair for pair in tied if pair[0].dram_bytes <= most_bytes)
    return min(thrifty, key=lambda pair: (pair[0].time, pair[0].dram_bytes))[1]
