"""A tuning job's progress and summary."""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from vtasim.cli.reports.devices import heading
from vtasim.cli.reports.logs import note_usage
from vtasim.cli.reports.tables import print_table
from vtasim.cli.reports.terminal import note
from vtasim.display import cell

if TYPE_CHECKING:
    from vtasim.autotune import Outcome
    from vtasim.isa import Config
    from vtasim.schedules.usage import Log

_TERMINAL_SECONDS, _FILE_SECONDS = 0.1, 5.0


class Progress:
    """One line for each operator: redrawn on a terminal, and elsewhere repeated now and then."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._shown_at = time.monotonic()
        self._unfinished = False

    def __call__(self, outcome: "Outcome") -> None:
        done, now = len(outcome.records), time.monotonic()
        finished = done >= outcome.planned
        pause = _TERMINAL_SECONDS if self._terminal else _FILE_SECONDS
        if not finished and now - self._shown_at < pause:
            return
        self._shown_at = now
        parts = [f"{cell(outcome.name)}: {done:,}/{outcome.planned:,} trials"]
        if outcome.resumed:
            parts.append(f"{outcome.resumed:,} from the log")
        if outcome.best:
            parts.append(f"best {outcome.best.cost_text}")
        if outcome.failures:
            parts.append(f"{outcome.failures.total():,} failed")
        line = ", ".join(parts)
        if self._terminal:
            fitted = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{fitted}\x1b[K", end="\n" * finished, file=sys.stderr, flush=True)
            self._unfinished = not finished
        else:
            note(line)

    def note(self, message: str) -> None:
        self.close()
        self._unfinished = False
        note(cell(message))

    def close(self) -> None:
        if self._unfinished:
            note("")


def describe(outcome: "Outcome") -> dict[str, Any]:
    best, default = outcome.best, outcome.default
    assert best
    return {
        "layer": outcome.name,
        "kind": best.kind,
        "workload": str(outcome.operator),
        "body": best.body,
        "design": best.design,
        "backend": best.backend,
        "timing": best.timing,
        "revision": best.revision,
        "virtual": best.virtual,
        "board": best.board,
        "bitstream": best.bitstream,
        "schedule": best.schedule,
        "cycles": best.cycles,
        "seconds": best.seconds,
        "spread": best.spread,
        "default_cycles": default and default.cycles,
        "default_seconds": default and default.seconds,
        "speedup": outcome.speedup,
        "trials": len(outcome.records),
        "resumed": outcome.resumed,
        "failed": outcome.failures.total(),
        "failures": dict(outcome.failures),
    }


def print_summary(outcomes: Sequence["Outcome"]) -> None:
    rows = [describe(outcome) for outcome in outcomes]
    timed = rows[0]["seconds"] is not None

    def cost(row: dict[str, Any], prefix: str) -> object:
        seconds = row[f"{prefix}seconds"]
        return seconds and f"{seconds * 1e3:.3f}" if timed else row[f"{prefix}cycles"]

    unit = "ms" if timed else "cycles"
    devices = dict.fromkeys(str(r.objective) for outcome in outcomes for r in outcome.records)
    print(cell(heading(rows[0]["design"], " and ".join(devices))))
    print_table(
        ["layer", "trials", "failed", f"default {unit}", f"best {unit}", "speed-up", "schedule"],
        [
            [
                *(row[key] for key in ("layer", "trials", "failed")),
                cost(row, "default_"),
                cost(row, ""),
                row["speedup"] and f"{row['speedup']:.3f}x",
                row["schedule"],
            ]
            for row in rows
        ],
        spare=["schedule"],
    )


def note_logs(logs: Sequence["Log"], outcomes: Sequence["Outcome"], config: "Config") -> None:
    """What the job made of the logs that it started from."""
    from vtasim.schedules.usage import Usage

    lessons = {record for outcome in outcomes for record in outcome.learnt_from}
    for log in logs:
        usage = Usage(log, config)
        for outcome in outcomes:
            usage.count(outcome.operator, None, outcome.taken, outcome.why_not_taken)
        note_usage(usage)
        if searches := len(lessons.intersection(log.records)):
            note(f"  the tuner learnt from {searches:,} of the searches in it")


def note_caveats(outcomes: Sequence["Outcome"]) -> None:
    from vtasim.schedules.records import UNSTATED

    best = [outcome.best for outcome in outcomes if outcome.best]
    if any(record.virtual for record in best):
        note(
            "warning: the board is virtual, so these times are its host's and rank nothing; "
            "tune on fsim, tsim or a real board for schedules to use"
        )
    if any(record.timing == UNSTATED for record in best):
        note(
            f"warning: the device does not state its timing, so the log calls it {UNSTATED}; "
            "give it a `timing` attribute, or give its memory flags here"
        )
    failures = sum((outcome.failures for outcome in outcomes), Counter[str]())
    examples = {r.failure: r.message for outcome in outcomes for r in outcome.records}
    for cause, count in failures.most_common():
        note(f"{count:,} failed with {cell(cause)}, such as: {cell(examples[cause])}")
