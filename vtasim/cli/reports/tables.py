"""Tables on standard output. This file chooses the columns, and rich wraps them to fit."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from vtasim.cli.reports.terminal import fitted_width, wrap
from vtasim.display import cell

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions
    from rich.measure import Measurement
    from rich.segment import Segment

_GAP = 2
#: A column of text wraps to no less than this, which holds a design's name.
_NARROWEST_TEXT = 29


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], spare: Sequence[str] = ()
) -> None:
    """Columns of numbers align right, and no cell is ever cut.

    To fit a terminal, text wraps within its column, and columns are left out: first those in
    `spare`, in that order, and then the last ones. A spare column is shown unwrapped or not at all.
    """
    cells = [[cell(value) for value in row] for row in rows]
    columns = [
        _Column(cell(header), [row[at] for row in cells], header in spare)
        for at, header in enumerate(headers)
    ]
    width = fitted_width() or sys.maxsize
    shown = list(columns)
    dispensable = [column for name in spare for column in columns if column.header == name]
    named = [column for column in columns[1:] if column.header]  # The note could name no other.
    for column in dict.fromkeys([*dispensable, *reversed(named)]):
        if not _fits([column.least for column in shown], width):
            shown.remove(column)
    print("\n".join(_lines(shown, width)))
    if left_out := [column.header for column in columns if column not in shown]:
        print(f"(--wide adds: {', '.join(left_out)})")


class _Column:
    def __init__(self, header: str, texts: list[str], is_spare: bool) -> None:
        self.header, self.texts = header, texts
        self.is_numeric = all(not text.strip("0123456789,.-+%x ") for text in texts)
        widest = max(map(_width, texts), default=0)
        kept = widest if self.is_numeric or is_spare else min(widest, _NARROWEST_TEXT)
        self.least = max(1, kept, *map(_width, header.split()))
        self.most = max(1, widest, _width(header))
        self.wraps = widest > self.least


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fits(widths: list[int], width: int) -> bool:
    return sum(widths) + _GAP * (len(widths) - 1) <= width


def _lines(columns: list[_Column], width: int) -> list[str]:
    """A table that needs no wrapping is quicker to print than rich is to import."""
    if not _fits([column.most for column in columns], width):
        return _wrapped(columns, width)

    def padded(column: _Column, text: str) -> str:
        spaces = " " * (column.most - _width(text))
        return spaces + text if column.is_numeric else text + spaces

    texts = ([padded(c, text) for text in (c.header, "-" * c.most, *c.texts)] for c in columns)
    return [(" " * _GAP).join(row).rstrip() for row in zip(*texts, strict=True)]


def _wrapped(columns: list[_Column], width: int) -> list[str]:
    from rich.console import Console
    from rich.padding import Padding
    from rich.rule import Rule
    from rich.table import Table

    is_crowded = not _fits([column.least for column in columns], width)
    table = Table(box=None, padding=0)  # Cells bring their gap, which saves a pass over them all.
    for column in columns:
        gives_way = column.wraps or (is_crowded and not column.is_numeric)
        narrowed = None if gives_way else min(column.least, width) + _GAP
        table.add_column(
            _Cells([column.header]),
            justify="right" if column.is_numeric else "left",
            width=narrowed,
        )
    table.add_row(*[Padding(Rule(characters="-"), (0, _GAP, 0, 0))] * len(columns))

    def may_wrap(row: Sequence[str]) -> bool:
        pairs = zip(row, columns, strict=True)
        return is_crowded or any(_width(text) > c.least for text, c in pairs)

    # rich takes seconds over thousands of rows, so a run of one-line rows goes to it as one.
    for apart, run in itertools.groupby(zip(*(c.texts for c in columns), strict=True), may_wrap):
        for rows in ([row] for row in run) if apart else [list(run)]:
            table.add_row(*map(_Cells, zip(*rows, strict=True)))
    # Only the text is taken, so no setting of the terminal or the environment can style it.
    segments = Console(width=width + _GAP, height=1).render(table)
    return [line.rstrip() for line in "".join(part.text for part in segments).splitlines()]


class _Cells(NamedTuple):
    """Texts one below another. Unlike rich's own, they have no markup and may break at a comma."""

    texts: Sequence[str]

    def __rich_measure__(self, console: "Console", options: "ConsoleOptions") -> "Measurement":
        from rich.measure import Measurement

        return Measurement(1, max(map(_width, self.texts)) + _GAP)

    def __rich_console__(
        self, console: "Console", options: "ConsoleOptions"
    ) -> Iterator["Segment"]:
        from rich.cells import chop_cells
        from rich.segment import Segment

        width, is_right, end = options.max_width - _GAP, options.justify == "right", Segment.line()
        for text in self.texts:
            for line in [text] if _width(text) <= width else wrap(text, width):
                for part in [line] if _width(line) <= width else chop_cells(line, width):
                    yield Segment(part.rjust(width) if is_right else part)
                    yield end
