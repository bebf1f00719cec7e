"""Finding the best known schedule: in logs, else among those that ship, else by closed form."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from vtasim.compiler import Operator, Schedule, ScheduleError
from vtasim.isa import Config, Program
from vtasim.schedules.log import read_log
from vtasim.schedules.rates import rates_for
from vtasim.schedules.records import AUTOTVM, BOARD, WRONG, Record, records_of, schedule_of
from vtasim.schedules.sifting import sift, wrong_schedules
from vtasim.timing import Timing, cycles, load_timing, state_timing

_PACKAGE = Path(__file__).parent
#: A wheel carries a copy of `tuning/`; a checkout reads the folder itself.
TUNING = _PACKAGE / "tuning" if (_PACKAGE / "tuning").is_dir() else _PACKAGE.parents[1] / "tuning"
SHIPPED = TUNING / "best.jsonl"
#: How many of the best schedules from another revision of a profile are timed again.
MOST_RETIMED = 16


def best_schedule(
    operator: Operator, config: Config, timing: Timing = "rtl", records: Iterable[Record] = ()
) -> Schedule:
    """The best that `records` hold for this operator, design and timing.

    Failing that, the best shipped one, and failing that, the operator's default.
    """
    profile, logged = load_timing(timing), records_of(records, operator, config)
    if (record := best_record(operator, config, profile, logged)) and (best := schedule_of(record)):
        return best

    wrong = wrong_schedules(logged)
    shipped = [r for r in records_of(_shipped(), operator, config) if r.timing == profile.name]
    for known, source in ranked(shipped):
        if known in wrong:
            continue
        if source.timing == state_timing(profile).label and source.revision == profile.revision:
            return known
        # It was tuned for other parameters of this profile, so let the model choose.
        default = operator.default_schedule(config, rates_for(profile))
        return min(known, default, key=lambda s: cycles(operator.compile(config, s), profile))
    return operator.default_schedule(config, rates_for(profile))


def best_record(
    operator: Operator, config: Config, timing: Timing, records: Iterable[Record]
) -> Record | None:
    """The record whose schedule `best_schedule` takes, if it takes one of theirs."""
    usable, stated = sift(records, operator, config, timing).records, state_timing(timing)
    boards = [r for r in usable if r.backend == BOARD]
    # The model stands in for the RTL, so the two rank together.
    simulated = [r for r in usable if r.backend in ("fsim", "tsim") and r.timing == stated.label]
    if len({record.revision for record in simulated}) > 1:
        simulated = _across_revisions(simulated, operator, config, timing)
    else:
        simulated.sort(key=_cost)
    # These suit the timing only roughly, and their costs compare only among their own kind.
    rest = sorted(usable, key=lambda r: (r.backend == AUTOTVM, r.objective, r.cost))
    candidates = [*sorted(boards, key=_cost), *simulated, *rest]
    return next((r for r in candidates if program_of(r, operator, config) is not None), None)


def _cost(record: Record) -> float:
    return record.cost


def _across_revisions(
    records: Sequence[Record], operator: Operator, config: Config, timing: Timing
) -> list[Record]:
    """Best first, with the best few of each other revision timed again by today's model."""
    revision = load_timing(timing).revision
    costs = {record: record.cost for record in records if record.revision == revision}
    for task in by_task(record for record in records if record.revision != revision):
        for record in sorted(task, key=_cost)[:MOST_RETIMED]:
            program = program_of(record, operator, config)
            costs[record] = math.inf if program is None else cycles(program, timing)
    return sorted(costs, key=costs.__getitem__)


def program_of(record: Record, operator: Operator, config: Config) -> Program | None:
    """None if the record's schedule does not fit, as one from another version may not."""
    schedule = schedule_of(record)
    try:
        return operator.compile(config, schedule) if schedule else None
    except ScheduleError:
        return None


def ranked(records: Iterable[Record]) -> Iterator[tuple[Schedule, Record]]:
    """The successful records of one objective, best first, each after its schedule."""
    for record in sorted(records, key=_cost):
        if not record.failure and (schedule := schedule_of(record)):
            yield schedule, record


def without_wrong(records: Sequence[Record]) -> list[Record]:
    """Without any record of a program that once gave a wrong output."""
    wrong = {(record.task, record.schedule) for record in records if record.failure == WRONG}
    return [record for record in records if (record.task, record.schedule) not in wrong]


def by_task(records: Iterable[Record]) -> list[list[Record]]:
    """The successful records, in groups whose costs compare."""
    groups: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        if not record.failure:
            groups[record.task, record.objective].append(record)
    return list(groups.values())


@functools.cache
def _shipped() -> list[Record]:
    return read_log(SHIPPED)
