"""Turning our records into a log that TVM will rank rightly."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from vtasim.schedules import autotvm
from vtasim.schedules.lookup import program_of, without_wrong
from vtasim.schedules.records import AUTOTVM, WRONG, Record, is_current, operator_of
from vtasim.timing import cycles, load_timing


def autotvm_lines(records: Sequence[Record], on_skip: Callable[[str], object]) -> Iterator[str]:
    """A line for each record that TVM can apply. `on_skip` hears why each other has none.

    TVM ranks all the times of a layer under one `-model` together. So only one kind of measurement
    is kept for each, and times that rank nothing give way to the timing model's.
    """
    sound = without_wrong(records)
    for _ in range(len(records) - len(sound)):
        on_skip(f"its schedule gave a {WRONG}")
    rivals: dict[object, list[Record]] = defaultdict(list)
    lines: dict[Record, str] = {}
    for record in sound:
        try:
            lines[record] = autotvm.to_line(record)
        except autotvm.Unsupported as reason:
            on_skip(str(reason))
        else:
            rivals[record.task, autotvm.model_of(record)].append(record)
    for group in rivals.values():
        kind = _kind(min(reversed(group), key=_precedence))
        kept = [record for record in group if _kind(record) == kind]
        for _ in range(len(group) - len(kept)):
            on_skip("TVM would rank it with the layer's other times, which do not compare with it")
        mixed = len({(r.revision, _is_current(r)) for r in kept if not _is_timed(r)}) > 1
        for record in kept:
            try:
                is_stale = record.virtual or mixed
                yield autotvm.to_line(_timed_again(record)) if is_stale else lines[record]
            except autotvm.Unsupported as reason:
                on_skip(str(reason))


def _is_timed(record: Record) -> bool:
    return bool(record.seconds) and not record.virtual


def _is_current(record: Record) -> bool:
    operator = operator_of(record)
    return bool(operator and is_current(record, operator, autotvm.design_of(record)))


def _kind(record: Record) -> object:
    return (record.objective, _is_current(record)) if _is_timed(record) else record.timing


def _precedence(record: Record) -> tuple[bool, ...]:
    """Times that we measured on hardware, then TVM's own, then cycles with the usual memory."""
    return not _is_timed(record), record.backend == AUTOTVM, ":" in record.timing


def _timed_again(record: Record) -> Record:
    profile = load_timing("pynq" if record.timing.startswith("pynq") else "rtl")
    is_usual = (record.timing, record.revision) == (profile.name, profile.revision)
    if is_usual and not record.virtual and _is_current(record):
        return record
    operator = operator_of(record)
    program = program_of(record, operator, autotvm.design_of(record)) if operator else None
    if program is None:
        raise autotvm.Unsupported("its schedule no longer fits")
    return dataclasses.replace(record, cycles=cycles(program, profile), seconds=None)
