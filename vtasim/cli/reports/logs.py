"""What tuning logs hold, and what became of each that a command was given."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from vtasim.cli.reports.tables import print_table
from vtasim.cli.reports.terminal import note
from vtasim.display import cell, counted

if TYPE_CHECKING:
    from vtasim.compiler import Operator
    from vtasim.graph.runtime.executable import Layer
    from vtasim.isa import Config
    from vtasim.schedules import Record
    from vtasim.schedules.usage import Log, Usage
    from vtasim.timing import Timing


_BODY_DIGITS = 6


def print_best(best: Iterable[tuple["Record", int]], with_energy: bool) -> None:
    """Each task's best record, with the number of its trials."""
    headers = ["design", "backend", "timing", "revision", "board", "kernel", "trials", "best"]
    print_table(
        [*headers, *["energy"] * with_energy, "workload", "schedule"],
        [
            [
                *(r.design, r.backend, r.timing, r.objective.revision or None),
                *(str(r.objective) if r.board else None, r.body and r.body[:_BODY_DIGITS]),
                *(n, r.cost_text, *[r.energy_text] * with_energy),
                *(f"{r.kind}:{r.workload}", r.schedule),
            ]
            for r, n in best
        ],
        spare=["schedule", "revision", "trials", "kernel", "backend", "timing"],
    )


def note_skipped(skipped: Counter[str], prefix: str = "") -> None:
    for reason, count in skipped.most_common():
        note(cell(f"{prefix}skipped {count:,}: {reason}"))


def note_look_up(
    logs: Sequence["Log"], layers: Iterable["Operator"], config: "Config", timing: "Timing"
) -> None:
    """For a command whose layers took their schedules from `best_schedule`."""
    from vtasim.schedules.usage import look_up_usage

    for usage in look_up_usage(logs, layers, config, timing):
        note_usage(usage)


def note_network_look_up(
    logs: Sequence["Log"], layers: Sequence["Layer"], config: "Config", timing: "Timing"
) -> None:
    """For a network, whose `layers` take from a log only what is better once they are linked."""
    from vtasim.schedules.records import schedule_of
    from vtasim.schedules.sifting import sift
    from vtasim.schedules.usage import records_in

    note_look_up(logs, [layer.task for layer in layers if layer.task], config, timing)
    records, others = records_in(logs), 0
    for layer in layers:
        if layer.task and (usable := sift(records, layer.task, config, timing).records):
            others += all(str(schedule_of(record)) != layer.schedule for record in usable)
    if others:
        note(f"linking then gave {others:,} of them a schedule that is better for the network")


def note_usage(usage: "Usage") -> None:
    layers = counted(usage.layers, "layer")
    note(cell(f"{usage.log.path}: {usage.taken:,} of {layers} took a schedule from this log"))
    for reason, count in usage.passed_over.most_common():
        note(cell(f"  {count:,} did not: {reason}"))
