"""Finding the best known schedule: in logs, else among those that ship, else by closed form."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from vtasim.compiler import Operator, Schedule, ScheduleError
from vtasim.isa import Config, Program
from vtasim.schedules.log import read_log
from vtasim.schedules.rates import rates_for
from vtasim.schedules.records import (
    AUTOTVM,
    BOARD,
    WRONG,
    Objective,
    Record,
    by_cost,
    is_current,
    records_of,
    schedule_of,
)
from vtasim.schedules.sifting import ruled_out, sift, standing_doubts
from vtasim.timing import Timing, cycles, load_timing, state_timing

_PACKAGE = Path(__file__).parent
#: A wheel carries a copy of `tuning/`; a checkout reads the folder itself.
TUNING = _PACKAGE / "tuning" if (_PACKAGE / "tuning").is_dir() else _PACKAGE.parents[1] / "tuning"
SHIPPED = TUNING / "best.jsonl"
#: How many of the best schedules from another revision of a profile are timed again.
MOST_RETIMED = 16
#: The values of TARGET that name no board.
_SIMULATORS = ("sim", "tsim")


def best_schedule(
    operator: Operator, config: Config, timing: Timing = "rtl", records: Iterable[Record] = ()
) -> Schedule:
    """The best that `records` hold for this operator, design and timing.

    Failing that, the best shipped one, and failing that, the operator's default. Where the records
    are of several boards, those of the design's `target` come first.
    """
    profile, logged = load_timing(timing), records_of(records, operator, config)
    if (record := best_record(operator, config, profile, logged)) and (best := schedule_of(record)):
        return best

    wrong = ruled_out(logged, operator, config, profile)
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
    current, others = list[Record](), list[Record]()
    for record in usable:
        (current if is_current(record, operator, config) else others).append(record)
    # The pynq timing is that of a PYNQ-Z1, and the rtl timing that of no board in particular.
    usual = "pynq" if load_timing(timing).name == "pynq" else ""
    board = usual if config.target in _SIMULATORS else config.target
    timed = [r for r in current if r.backend == BOARD and board and r.board in (board, None)]
    # The model stands in for the RTL, so the two rank together.
    simulated = [r for r in current if r.backend in ("fsim", "tsim") and r.timing == stated.label]
    if len({record.revision for record in simulated}) > 1:
        simulated = _across_revisions(simulated, operator, config, timing)
    else:
        simulated.sort(key=by_cost)

    def remoteness(record: Record) -> tuple[bool, ...]:
        is_another = record.board not in (board, None)
        return is_another, record.backend == AUTOTVM, record.board is None

    # The rest suit the hardware only roughly, or are of another version of the kernel.
    candidates = [
        *_kind_by_kind(timed, remoteness),
        *simulated,
        *_kind_by_kind(current, remoteness),
        *(r for version in reversed(by_task(others)) for r in sorted(version, key=by_cost)),
    ]
    return next((r for r in candidates if program_of(r, operator, config) is not None), None)


def _kind_by_kind(records: Sequence[Record], key: Callable[[Record], Any]) -> list[Record]:
    """Costs compare only within one objective. Those go by `key`, and then the latest first."""
    kinds: dict[Objective, list[Record]] = defaultdict(list)
    latest_first = sorted(records, key=lambda record: record.time or 0)[::-1]
    for record in sorted(latest_first, key=key):
        kinds[record.objective].append(record)
    return [record for kind in kinds.values() for record in sorted(kind, key=by_cost)]


def _across_revisions(
    records: Sequence[Record], operator: Operator, config: Config, timing: Timing
) -> list[Record]:
    """Best first, with the best few of each other revision timed again by today's model."""
    revision = load_timing(timing).revision
    costs = {record: record.cost for record in records if record.revision == revision}
    for task in by_task(record for record in records if record.revision != revision):
        for record in sorted(task, key=by_cost)[:MOST_RETIMED]:
            program = program_of(record, operator, config)
            costs[record] = math.inf if program is None else cycles(program, timing)
    return sorted(costs, key=lambda record: (costs[record], record.schedule))


def program_of(record: Record, operator: Operator, config: Config) -> Program | None:
    """None if the record's schedule does not fit, as one from another version may not."""
    schedule = schedule_of(record)
    try:
        return operator.compile(config, schedule) if schedule else None
    except ScheduleError:
        return None


def ranked(records: Iterable[Record]) -> Iterator[tuple[Schedule, Record]]:
    """The successful records of one objective, best first, each after its schedule."""
    for record in sorted(records, key=by_cost):
        if not record.failure and (schedule := schedule_of(record)):
            yield schedule, record


def without_wrong(records: Sequence[Record]) -> list[Record]:
    """Without any record of a program that once gave a wrong output, or is doubted there."""
    wrong = {(r.task, r.body, r.schedule) for r in records if r.failure == WRONG}
    doubts = standing_doubts(records)
    doubted = {(r.task, b, r.objective, r.schedule) for r in doubts for b in (r.body, None)}

    def is_sound(r: Record) -> bool:
        faults = ((r.task, body, r.schedule) in wrong for body in (r.body, None))
        return not any(faults) and (r.task, r.body, r.objective, r.schedule) not in doubted

    return list(filter(is_sound, records) if wrong or doubted else records)


def by_task(records: Iterable[Record]) -> list[list[Record]]:
    """The successful records, in groups whose costs compare."""
    groups: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        if not record.failure:
            groups[record.task, record.body, record.objective].append(record)
    return list(groups.values())


@functools.cache
def _shipped() -> list[Record]:
    return read_log(SHIPPED)
