"""What earlier records can tell a new search."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from vtasim.autotune.search import History
from vtasim.compiler import Operator, Schedule
from vtasim.compiler.space import Space
from vtasim.errors import VtaError
from vtasim.estimate import Costs
from vtasim.estimate.objectives import CYCLES, ENERGY
from vtasim.isa import Config
from vtasim.schedules.lookup import by_task, ranked
from vtasim.schedules.records import Record, operator_of, schedule_of
from vtasim.schedules.sifting import sift
from vtasim.schedules.spending import costs_digest, sought

MOST_RELATED = 8


def promising(
    records: Sequence[Record], operator: Operator, config: Config, objective: str
) -> Iterator[tuple[Schedule, Record]]:
    """This operator's best schedules on other devices or timings, taking from each in turn."""
    rankings = (
        sorted(ranked(task), key=lambda found: sought(found[1], objective))
        for task in by_task(sift(records, operator, config, timing=None).records)
    )
    return (found for row in itertools.zip_longest(*rankings) for found in row if found)


def related(
    records: Sequence[Record],
    operator: Operator,
    config: Config,
    space_of: Callable[[Operator], Space],
    costs: Costs | None,
) -> dict[Record, History]:
    """A few searches of the same kind on the same design: this operator's, then the latest.

    Each is under its first record. With `costs`, they are of the energy at those prices.
    """
    kind, design = operator.kind, config.name
    alike = (r for r in records if r.kind == kind and r.design == design and not r.times_host)
    if costs:
        alike = (r for r in alike if r.joules is not None and r.costs == costs_digest(costs))
    groups = [group for group in reversed(by_task(alike)) if len(group) > 1]
    histories = {}
    for group in sorted(groups, key=lambda g: g[0].workload != str(operator))[:MOST_RELATED]:
        if not (other := operator_of(group[0], operator)):
            continue
        with contextlib.suppress(VtaError):  # One of which no schedule fits teaches nothing.
            history = History(space_of(other))
            for record in group:
                if schedule := schedule_of(record):
                    history.note(schedule, sought(record, ENERGY if costs else CYCLES))
            histories[group[0]] = history
    return histories
