"""Tables and JSON on standard output; everything else on standard error.

On a terminal, text wraps between words and tables narrow to fit. A pipe or a file gets everything
whole, and so does a terminal after `show_everything`.
"""

import contextlib
import itertools
import json
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from vtasim.display import cell, escaped

_USUAL_WIDTH, _LEAST_WIDTH = 80, 20
_GAP = "  "
#: A column of text wraps to no less than this, which holds a design's name.
_NARROWEST_TEXT = 29


class _Wrapper(textwrap.TextWrapper):
    #: Lines may also break between the settings of a schedule or a workload.
    wordsep_simple_re = re.compile(r"( +)|(?<=,)(?=[a-z])")


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    if len(text) <= width:
        return [text]
    return _Wrapper(width, subsequent_indent=indent, break_on_hyphens=False).wrap(text) or [""]


class _Terminal:
    """A terminal's stream that wraps long lines, whichever library writes them."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.width = max(_LEAST_WIDTH, os.get_terminal_size(stream.fileno())[0] or _USUAL_WIDTH)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def wrapped(self, text: str) -> str:
        if text.startswith("\r"):  # A line of progress, which is drawn over and over.
            return text
        lines = []
        for line in text.split("\n"):
            indent = min(len(line) - len(line.lstrip()), self.width // 2)
            lines += _wrap(line, self.width, " " * indent + _GAP)
        return "\n".join(lines)

    def write(self, text: str) -> int:
        self.stream.write(self.wrapped(text))
        return len(text)

    def writelines(self, texts: Iterable[str]) -> None:
        self.stream.writelines(map(self.wrapped, texts))


@contextlib.contextmanager
def fitting_the_terminal() -> Iterator[None]:
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = (_Terminal(s) if s and s.isatty() else s for s in streams)
    try:
        yield
    except SystemExit as stop:  # Python prints its message later, on the bare stream.
        if isinstance(stop.code, str) and isinstance(sys.stderr, _Terminal):
            stop.code = sys.stderr.wrapped(stop.code)
        raise
    finally:
        sys.stdout, sys.stderr = streams


def show_everything() -> None:
    sys.stdout, sys.stderr = _bare(sys.stdout), _bare(sys.stderr)


def _bare(stream: Any) -> Any:
    return stream.stream if isinstance(stream, _Terminal) else stream


def is_fitted() -> bool:
    """Whether standard output is being kept short, for someone at a terminal."""
    return isinstance(sys.stdout, _Terminal)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2), file=_bare(sys.stdout))


def note(message: str) -> None:
    """Progress and remarks, kept out of standard output so that `--json` stays one document."""
    print(escaped(message, "\n\t"), file=sys.stderr, flush=True)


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
