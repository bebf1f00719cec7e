"""Tables and JSON on standard output; everything else on standard error.

On a terminal, text wraps between words and tables narrow to fit. A pipe or a file gets everything
whole, and so does a terminal after `show_everything`.
"""

import contextlib
import json
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from vtasim.display import escaped

_USUAL_WIDTH, _LEAST_WIDTH = 80, 20
_HANGING_INDENT = "  "


class _Wrapper(textwrap.TextWrapper):
    #: Lines may also break between the settings of a schedule or a workload.
    wordsep_simple_re = re.compile(r"( +)|(?<=,)(?=[a-z])")


def wrap(text: str, width: int, indent: str = "") -> list[str]:
    if len(text) <= width:
        return [text]
    return _Wrapper(width, subsequent_indent=indent, break_on_hyphens=False).wrap(text) or [""]


def width_of(terminal: TextIO) -> int:
    return max(_LEAST_WIDTH, os.get_terminal_size(terminal.fileno())[0] or _USUAL_WIDTH)


class _Terminal:
    """A terminal's stream that wraps long lines, whichever library writes them."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.width = width_of(stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def wrapped(self, text: str) -> str:
        if text.startswith("\r"):  # A line of progress, which is drawn over and over.
            return text
        lines = []
        for line in text.split("\n"):
            indent = min(len(line) - len(line.lstrip()), self.width // 2)
            lines += wrap(line, self.width, " " * indent + _HANGING_INDENT)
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


def fitted_width() -> int | None:
    """The width that standard output is kept to, if it is."""
    return sys.stdout.width if isinstance(sys.stdout, _Terminal) else None


def is_fitted() -> bool:
    """Whether standard output is being kept short, for someone at a terminal."""
    return fitted_width() is not None


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2), file=_bare(sys.stdout))


def note(message: str) -> None:
    """Remarks, kept out of standard output so that `--json` stays one document."""
    print(escaped(message, "\n\t"), file=sys.stderr, flush=True)
