"""A progress bar on standard error, if that is a terminal."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

from vtasim.cli.reports.terminal import width_of
from vtasim.display import cell

if TYPE_CHECKING:
    from rich.progress import Progress

_REDRAW_SECONDS = 0.1


class ShowProgress(Protocol):
    def __call__(self, done: int, total: int, about: str = "") -> None: ...


@contextlib.contextmanager
def progress_bar(unit: str) -> Iterator[ShowProgress]:
    """Gives a function to tell how many of `unit` are done. After the last, a new bar begins.

    The bar is erased at the end, and gives way to any `note`.
    """
    if not sys.stderr.isatty():
        yield lambda done, total, about="": None
        return
    bar, drawn_at = _bar(unit), -math.inf

    def show(done: int, total: int, about: str = "") -> None:
        nonlocal drawn_at
        task = bar.task_ids[0] if bar.task_ids else bar.add_task("", completed=done)
        bar.update(task, completed=done, total=total, description=cell(about))
        if done >= total:
            bar.remove_task(task)
            _draw("")
        elif time.monotonic() - drawn_at >= _REDRAW_SECONDS:
            drawn_at, bar.console.width = time.monotonic(), width_of(sys.stderr) - 1
            _draw("".join(part.text for part in bar.console.render_lines(bar, pad=False)[0]))

    try:
        yield show
    finally:
        _draw("")


def _bar(unit: str) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
    from rich.table import Column

    rest = Column(ratio=1, no_wrap=True, overflow="crop")
    return Progress(
        BarColumn(bar_width=20),
        TextColumn(f"{{task.completed:,}}/{{task.total:,}} {unit}"),
        TimeRemainingColumn(compact=True),
        TextColumn("{task.description}", markup=False, table_column=rest),
        console=Console(file=sys.stderr, color_system=None),
        expand=True,
    )


def _draw(line: str) -> None:
    """Not by rich's live display, which takes over the streams that forked workers inherit."""
    print(f"\r{line.rstrip()}\x1b[K", end="", file=sys.stderr, flush=True)
