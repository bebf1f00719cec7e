"""A sweep's progress and its results."""

import contextlib
import json
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import typer

from vtasim.cli.reports.tables import print_table
from vtasim.cli.reports.terminal import is_fitted, note
from vtasim.display import cell, counted

if TYPE_CHECKING:
    from vtasim.sweep import Sweep

#: How many designs a terminal is shown.
_MOST_SHOWN = 24
_SECONDS_BETWEEN_LINES = 5.0
_INTERRUPTED = 130


@contextlib.contextmanager
def showing_progress(resumes: bool) -> Iterator[Callable[[int, int], None]]:
    """A line that is redrawn on a terminal, and elsewhere repeated now and then."""
    shown_at, is_terminal = time.monotonic(), sys.stderr.isatty()

    def show(done: int, total: int) -> None:
        nonlocal shown_at
        line = f"{done:,} of {total:,} points"
        if is_terminal:
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - shown_at > _SECONDS_BETWEEN_LINES:
            shown_at = time.monotonic()
            note(line)

    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        try:
            yield show
        finally:
            signal.signal(signal.SIGTERM, previous)
            print("\r\x1b[K" * is_terminal, end="", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        note("interrupted" + "; the same command resumes" * resumes)
        raise typer.Exit(_INTERRUPTED) from None


def print_sweep(result: "Sweep") -> None:
    points = result.quickest_first()
    if is_fitted() and len(points) > _MOST_SHOWN:
        kept = sorted(points, key=lambda p: (not p.recommended, not p.pareto, p.fits is False))
        print(f"{_MOST_SHOWN} of {len(points):,} points, from the front on (--wide lists all)")
        points = sorted(kept[:_MOST_SHOWN], key=lambda point: point.comparable(point.seconds))
    table, left_out = result.table(points), result.left_out()
    if points:
        print_table(table.headers, table.rows)
        print()
    if left_out.rows and points and is_fitted():
        print(f"Left out: {counted(len(left_out.rows), 'design')} (--wide says why).")
    elif left_out.rows:
        print_table(left_out.headers, left_out.rows)
        print()
    for sentence in result.caveats():
        print(cell(sentence))
    print(f"\n{cell(result.verdict())}")
    if result.recommended:
        print("\nIts vta_config.json:")
        print(json.dumps(result.config_of(result.recommended).to_dict(), indent=2))
