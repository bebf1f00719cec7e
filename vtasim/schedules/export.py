"""Turning our records into a log that TVM will rank rightly."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from vtasim.isa import Config
from vtasim.schedules import autotvm
from vtasim.schedules.lookup import program_of, without_wrong
from vtasim.schedules.records import WRONG, Record, operator_of
from vtasim.timing import cycles, load_timing


def autotvm_lines(records: Sequence[Record], on_skip: Callable[[str], object]) -> Iterator[str]:
    """A line for each record that TVM can apply. `on_skip` hears why each other has none.

    TVM ranks all the times of a layer together. So a virtual board's, and those of an older
    revision beside a newer, give way to the timing model's.
    """
    sound = without_wrong(records)
    for _ in range(len(records) - len(sound)):
        on_skip(f"its schedule gave a {WRONG}")
    revisions = defaultdict(set)
    for record in sound:
        if not record.seconds:
            revisions[record.task, record.timing].add(record.revision)
    for record in sound:
        mixed = len(revisions[record.task, record.timing]) > 1
        try:
            line = autotvm.to_line(record)
            if record.virtual or (mixed and not record.seconds):
                line = autotvm.to_line(_timed_again(record))
        except autotvm.Unsupported as reason:
            on_skip(str(reason))
        else:
            yield line


def _timed_again(record: Record) -> Record:
    profile = load_timing("pynq" if record.timing.startswith("pynq") else "rtl")
    if record.revision == profile.revision and not record.virtual:
        return record
    operator = operator_of(record)
    program = program_of(record, operator, Config.from_name(record.design)) if operator else None
    if program is None:
        raise autotvm.Unsupported("its schedule no longer fits")
    return dataclasses.replace(record, cycles=cycles(program, profile), seconds=None)
