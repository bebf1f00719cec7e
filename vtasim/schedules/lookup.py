"""Finding the best known schedule: in logs, else among those that ship, else by closed form."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from vtasim.compiler import Operator, Schedule, ScheduleError
from vtasim.isa import Config
from vtasim.schedules.log import read_log
from vtasim.schedules.rates import rates_for
from vtasim.schedules.records import AUTOTVM, WRONG, Record, records_of, schedule_of, timing_label
from vtasim.timing import Timing, cycles, load_timing

_PACKAGE = Path(__file__).parent
#: A wheel carries a copy of `tuning/`; a checkout reads the folder itself.
TUNING = _PACKAGE / "tuning" if (_PACKAGE / "tuning").is_dir() else _PACKAGE.parents[1] / "tuning"
SHIPPED = TUNING / "best.jsonl"
#: Costs compare only within a rank. The model stands in for the RTL, so they share one.
_TRUST = {"pynq": 0, "tsim": 1, "fsim": 1}


def best_schedule(
    operator: Operator, config: Config, timing: Timing = "rtl", records: Iterable[Record] = ()
) -> Schedule:
    """The best that `records` hold for this operator, design and timing.

    Failing that, the best shipped one, and failing that, the operator's default.
    """
    profile = load_timing(timing)
    label, logged = timing_label(profile), records_of(records, operator, config)
    wrong = {schedule_of(record) for record in logged if record.failure == WRONG}
    for schedule in ranked([r for r in logged if r.timing == label or r.backend == AUTOTVM]):
        with contextlib.suppress(ScheduleError):  # Another version's schedule may not fit.
            if schedule not in wrong and operator.compile(config, schedule) is not None:
                return schedule

    shipped = [r for r in records_of(_shipped(), operator, config) if r.timing == profile.name]
    known = next((schedule for schedule in ranked(shipped) if schedule not in wrong), None)
    if known and label == profile.name:
        return known
    default = operator.default_schedule(config, rates_for(profile))
    if not known:
        return default
    # The shipped one was tuned for other parameters of this profile, so let the model choose.
    return min(known, default, key=lambda s: cycles(operator.compile(config, s), profile))


def ranked(records: Iterable[Record]) -> Iterator[Schedule]:
    """The schedules of one task's successful records, best first."""
    for record in sorted(records, key=_rank):
        if not record.failure and (schedule := schedule_of(record)):
            yield schedule


def _rank(record: Record) -> tuple[int, float]:
    return _TRUST.get(record.backend, len(_TRUST)), record.cost


def without_wrong(records: Sequence[Record]) -> list[Record]:
    """Without any record of a program that once gave a wrong output."""

    def program(record: Record) -> tuple[str, ...]:
        return record.kind, record.workload, record.design, record.hw_ver, record.schedule

    wrong = {program(record) for record in records if record.failure == WRONG}
    return [record for record in records if program(record) not in wrong]


def by_task(records: Iterable[Record]) -> list[list[Record]]:
    """The successful records, in groups whose costs compare."""
    groups: dict[tuple[str, ...], list[Record]] = defaultdict(list)
    for r in records:
        if not r.failure:
            groups[r.kind, r.workload, r.design, r.hw_ver, r.timing, r.backend].append(r)
    return list(groups.values())


@functools.cache
def _shipped() -> list[Record]:
    return read_log(SHIPPED)
