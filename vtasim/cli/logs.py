"""Reading the tuning logs that a command is given, and saying what became of each."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vtasim.cli.options import load_config
from vtasim.cli.output import note
from vtasim.display import cell, counted

if TYPE_CHECKING:
    from vtasim.compiler import Operator
    from vtasim.isa import Config, Device
    from vtasim.schedules.usage import Log, Usage
    from vtasim.timing import Timing


def read_logs(paths: Iterable[Path] | None, config: str | None) -> list["Log"]:
    """`config` is the --config flag, the design of AutoTVM's records that name none."""
    from vtasim.schedules.usage import Log

    design = None if config is None else load_config(config)
    logs = [Log.read(path, design) for path in paths or []]
    for log in logs:
        note_skipped(log.skipped, f"{log.path}: ")
    return logs


def aimed_at(
    device: "Device", config: "Config", logs: Sequence["Log"]
) -> tuple["Config", list["Log"]]:
    """The design and the logs with which a look-up prefers the times of this very board."""
    from vtasim.isa import traits_of
    from vtasim.schedules.usage import on_bitstream

    traits = traits_of(device)
    if traits.board:
        from vtasim.board.boards import BOARDS  # A simulator's run need not import the driver.

        if traits.board in BOARDS:
            config = dataclasses.replace(config, target=traits.board)
    return config, on_bitstream(logs, traits.bitstream)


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


def note_usage(usage: "Usage") -> None:
    layers = counted(usage.layers, "layer")
    note(cell(f"{usage.log.path}: {usage.taken:,} of {layers} took a schedule from this log"))
    for reason, count in usage.passed_over.most_common():
        note(cell(f"  {count:,} did not: {reason}"))
