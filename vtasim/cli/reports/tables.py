"""Tables on standard output."""

import itertools
import sys
from collections.abc import Iterable, Sequence

from vtasim.cli.reports.terminal import _GAP, _Terminal, _wrap
from vtasim.display import cell

#: A column of text wraps to no less than this, which holds a design's name.
_NARROWEST_TEXT = 29


class _Column:
    def __init__(self, header: str, texts: list[str], is_spare: bool) -> None:
        self.header, self.texts = header, texts
        self.is_numeric = all(not text.strip("0123456789,.-+%x ") for text in texts)
        widest = max(map(len, texts), default=0)
        self.width = max(len(header), widest)
        kept = widest if self.is_numeric or is_spare else min(widest, _NARROWEST_TEXT)
        self.least = max(1, kept, *map(len, header.split()))

    def aligned(self, text: str) -> str:
        return text.rjust(self.width) if self.is_numeric else text.ljust(self.width)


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
    shown = _fit(columns, spare, sys.stdout.width) if isinstance(sys.stdout, _Terminal) else columns
    _print_row(shown, [column.header for column in shown])
    _print_row(shown, ["-" * column.width for column in shown])
    for texts in zip(*(column.texts for column in shown), strict=True):
        _print_row(shown, texts)
    if left_out := [column.header for column in columns if column not in shown]:
        print(f"(--wide adds: {', '.join(left_out)})")


def _fit(columns: list[_Column], spare: Sequence[str], width: int) -> list[_Column]:
    def too_wide(widths: list[int]) -> bool:
        return sum(widths) + len(_GAP) * (len(widths) - 1) > width

    shown = list(columns)
    dispensable = [column for name in spare for column in columns if column.header == name]
    for column in dict.fromkeys([*dispensable, *reversed(columns[1:])]):
        if too_wide([column.least for column in shown]):
            shown.remove(column)
    for column in shown:
        column.width = min(column.width, width)
    while too_wide([column.width for column in shown]):
        max(shown, key=lambda column: column.width - column.least).width -= 1
    return shown


def _print_row(columns: Sequence[_Column], texts: Sequence[str]) -> None:
    wrapped = [_wrap(text, column.width) for column, text in zip(columns, texts, strict=True)]
    for line in itertools.zip_longest(*wrapped, fillvalue=""):
        print(_GAP.join(map(_Column.aligned, columns, line)).rstrip())
