"""What a log has for a layer of a network, where the best alone may not be the best."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from vtasim.compiler import Operator, Schedule
from vtasim.estimate.objectives import ENERGY
from vtasim.isa import Config
from vtasim.schedules.aim import Aim
from vtasim.schedules.lookup import best_peer, peers_of, program_of, untuned_schedule
from vtasim.schedules.records import BOARD, Record, records_of, schedule_of
from vtasim.schedules.spending import cycles_of, spending_of
from vtasim.timing import Timing, cycles
from vtasim.timing.stated import is_edited

#: How many of a layer's best records are tried.
_OFFERED = 8
#: Where a board departs from the model by less than this share, the model is the better judge.
_BOARD_NOISE = 0.03


class Offer(NamedTuple):
    """Schedules to try. `slowdown` gives, for the text of any schedule, how many times the model's
    cycles it takes on the device. Only a board or edited RTL can make that other than 1."""

    schedules: Sequence[Schedule]
    slowdown: Callable[[str], float] = lambda schedule: 1.0


def is_unmodelled(backend: str, timing: Timing) -> bool:
    """Whether the hardware that trials ran on may differ from the model."""
    return backend == BOARD or (backend == "tsim" and is_edited(timing))


def offer_of(operator: Operator, config: Config, aim: Aim, records: Iterable[Record]) -> Offer:
    logged = records_of(records, operator, config)
    if not (peers := peers_of(operator, config, aim.timing, logged)):
        return Offer([])
    best, ranked = best_peer(operator, config, aim, peers), peers
    if aim.objective == ENERGY:
        ranked = sorted(peers, key=lambda record: spending_of(record).joules)
    few = [*{record.schedule: record for record in (best, *ranked)}.values()][:_OFFERED]
    schedules = [one for one in map(schedule_of, few) if one is not None]
    if not is_unmodelled(best.backend, aim.timing):
        return Offer(schedules)
    measured = {str(schedule_of(record)): record for record in reversed(peers)}

    @functools.cache
    def ratio(text: str) -> float | None:
        record = measured.get(text)
        if not record or (program := program_of(record, operator, config)) is None:
            return None
        return cycles_of(record, aim.costs) / cycles(program, aim.timing)

    texts = {*map(str, (*schedules, untuned_schedule(operator, config, aim, logged)))}
    ratios = [*filter(None, map(ratio, texts))] or [1.0]
    usual, noise = statistics.median(ratios), _BOARD_NOISE if best.backend == BOARD else 0

    def slowdown(text: str) -> float:
        found = ratio(text) or usual
        return usual if abs(found / usual - 1) <= noise else found

    return Offer(schedules, slowdown)
