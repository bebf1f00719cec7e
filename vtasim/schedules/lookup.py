"""Finding the best known schedule: in logs, else among those that ship, else by closed form."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from vtasim.compiler import Operator, Schedule, ScheduleError
from vtasim.estimate import Costs
from vtasim.estimate.objectives import CYCLES, ENERGY, Spending, best_of
from vtasim.isa import Config, Program
from vtasim.schedules.aim import Aim
from vtasim.schedules.log import read_log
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
from vtasim.schedules.spending import best_trial
from vtasim.timing import Timing, cycles, load_timing, state_timing

_PACKAGE = Path(__file__).parent
#: A wheel carries a copy of `tuning/`; a checkout reads the folder itself.
TUNING = _PACKAGE / "tuning" if (_PACKAGE / "tuning").is_dir() else _PACKAGE.parents[1] / "tuning"
SHIPPED = TUNING / "best.jsonl"
#: How many of the best schedules from another revision of a profile are timed again.
MOST_RETIMED = 16
#: How many of the compiler's schedules may be tried among a layer's neighbours.
SHORTLISTED = 16
#: The values of TARGET that name no board.
_SIMULATORS = ("sim", "tsim")


def best_schedule(
    operator: Operator,
    config: Config,
    timing: Timing = "rtl",
    records: Iterable[Record] = (),
    *,
    objective: str = CYCLES,
    costs: Costs | None = None,
) -> Schedule:
    """The best that `records` hold for this operator, design and timing.

    Failing that, the best shipped one, and failing that, the operator's default. Where the records
    are of several boards, those of the design's `target` come first. With the `objective` "energy",
    the best is the one that takes the least of that, by `costs`.
    """
    aim, logged = Aim.of(timing, objective, costs), records_of(records, operator, config)
    record = best_record(operator, config, aim, logged)
    if not (best := record and schedule_of(record)):
        return untuned_schedule(operator, config, aim, logged)
    if aim.objective == CYCLES:
        return best
    # The log may hold only what was tried for speed.
    return _modelled_best(
        operator, config, aim, best, untuned_schedule(operator, config, aim, logged)
    )


def untuned_schedule(
    operator: Operator, config: Config, aim: Aim, records: Sequence[Record]
) -> Schedule:
    """The shipped one or the default, unless the `records` show it wrong."""
    profile, wrong = aim.timing, ruled_out(records, operator, config, aim.timing)
    known: Schedule | None
    if aim.objective == ENERGY:  # Traffic is only estimated, so the quickest may be as frugal.
        known = untuned_schedule(operator, config, aim._replace(objective=CYCLES), records)
    else:
        ours = (r for r in records_of(_shipped(), operator, config) if r.timing == profile.name)
        known, source = next((pair for pair in ranked(ours) if pair[0] not in wrong), (None, None))
        stated = state_timing(profile)
        if known and source and (source.timing, source.revision) == (stated.label, stated.revision):
            return known
    default = operator.default_schedule(config, aim.rates(config))
    if default in wrong:
        default = next(iter(shortlist(operator, config, aim, records)), default)
    # One that was chosen for other parameters of this profile may still win.
    return _modelled_best(operator, config, aim, known, default) if known else default


def shortlist(
    operator: Operator, config: Config, aim: Aim, records: Sequence[Record]
) -> list[Schedule]:
    """The best few by the compiler's own costs, but for those that the `records` show wrong."""
    wrong = ruled_out(records, operator, config, aim.timing)
    found = operator._shortlist(config, aim.rates(config), SHORTLISTED + len(wrong))
    return [schedule for schedule in found if schedule not in wrong][:SHORTLISTED]


def _modelled_best(operator: Operator, config: Config, aim: Aim, *schedules: Schedule) -> Schedule:
    def spending(schedule: Schedule) -> Spending:
        return aim.spending(operator.compile(config, schedule))

    return best_of(schedules, spending, aim.objective)


def best_record(
    operator: Operator, config: Config, aim: Aim, records: Iterable[Record]
) -> Record | None:
    """The record that `best_schedule` prefers, if any of them serves."""
    peers = peers_of(operator, config, aim.timing, records)
    return best_peer(operator, config, aim, peers) if peers else None


def best_peer(operator: Operator, config: Config, aim: Aim, peers: Sequence[Record]) -> Record:
    """Of what `peers_of` gave."""
    rebuild = functools.cache(lambda record: program_of(record, operator, config))
    text = best_trial(peers, rebuild, aim.objective, aim.costs).schedule
    best = next(record for record in peers if record.schedule == text)
    return best if best is peers[0] or rebuild(best) is not None else peers[0]


def peers_of(
    operator: Operator, config: Config, timing: Timing, records: Iterable[Record]
) -> list[Record]:
    """The quickest of the records that suit the hardware best, then all that compare with it."""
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
    rest = iter(candidates)
    if not (first := next((r for r in rest if program_of(r, operator, config) is not None), None)):
        return []
    measure = first.objective
    alike = (r for r in rest if r.body == first.body and r.objective.compares_with(measure))
    return [*dict.fromkeys([first, *(r for r in alike if r.cost >= first.cost)])]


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
