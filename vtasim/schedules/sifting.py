"""Which records can give a layer its schedule, and if none can, why not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from vtasim.compiler import Operator, Schedule
from vtasim.isa import Config
from vtasim.schedules.records import (
    AUTOTVM,
    UNSTATED,
    WRONG,
    Record,
    records_of_layer,
    schedule_of,
    suits_encoding,
)
from vtasim.timing import Timing, load_timing, state_timing


class Sifted(NamedTuple):
    records: list[Record]
    #: Why there are no records. It speaks of the log as "it".
    reason: str | None


class _Sieve(NamedTuple):
    keeps: Callable[[Record], object]
    #: Formatted with `r`, one of the records that were left when this sieve kept none.
    reason: str


def sift(
    records: Iterable[Record], operator: Operator, config: Config, timing: Timing | None
) -> Sifted:
    """The successful records of this layer on this design. With no `timing`, under any."""
    left = records_of_layer(records, operator)
    if not left:
        return Sifted([], "it has no record of the layer")
    for sieve in _sieves(left, config, timing):
        example, left = left[0], list(filter(sieve.keeps, left))
        if not left:
            return Sifted([], sieve.reason.format(r=example))
    return Sifted(left, None)


def wrong_schedules(records: Iterable[Record]) -> set[Schedule | None]:
    return {schedule_of(record) for record in records if record.failure == WRONG}


def _sieves(records: list[Record], config: Config, timing: Timing | None) -> Iterator[_Sieve]:
    design = config.name
    yield _Sieve(lambda r: r.design == design, f"its records are for {{r.design}}, not {design}")
    yield _Sieve(
        lambda r: suits_encoding(r, config),
        f"its records are for HW_VER {{r.hw_ver}}, not {config.hw_ver}",
    )
    yield _Sieve(lambda r: not r.failure, "its trials failed, as with {r.failure}")
    yield _Sieve(lambda r: not r.virtual, "its times are a virtual board's, which rank nothing")
    if timing is not None:
        label, parameters = state_timing(timing).label, vars(load_timing(timing))
        yield _Sieve(
            lambda r: r.backend == AUTOTVM or _modelled(r.timing, parameters) in (label, UNSTATED),
            f"its records are for the timing {{r.timing}}, not {label}",
        )
    ours = (r for r in records if r.design == design and suits_encoding(r, config))
    if wrong := wrong_schedules(ours) - {None}:
        yield _Sieve(lambda r: schedule_of(r) not in wrong, "its schedules gave a wrong output")


def _modelled(label: str, parameters: Iterable[str]) -> str:
    """A timing's label, less the conditions that its profile does not model, such as stalls."""
    name, _, details = label.partition(":")
    kept = ",".join(part for part in details.split(",") if part.partition("=")[0] in parameters)
    return f"{name}:{kept}" if kept else name
