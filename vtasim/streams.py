"""Standard output and standard error, made safe for every command and library that prints.

Text from files cannot steer the terminal, and a stream that fails does not stop the command, which
may yet have files to write.
"""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from vtasim.display import escaped
from vtasim.errors import cause_of

_LAYOUT = "\n\t"
#: A line of progress stands between these, so that it is drawn over the last.
_RETURN, _ERASE = "\r", "\x1b[K"
#: Whoever was reading has had enough.
_READER_LEFT = (errno.EPIPE, errno.ECONNRESET)


class SafeStream:
    def __init__(self, stream: TextIO, shows_progress: bool = False) -> None:
        self._stream, self._shows_progress = stream, shows_progress and stream.isatty()
        self._is_drawn = False
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # Click finds out in this way whether a stream takes bytes.
            raise TypeError("this stream takes text")
        if self._shows_progress and text.startswith(_RETURN) and text.endswith(_ERASE):
            line = escaped(text[len(_RETURN) : -len(_ERASE)])
            self._attempt(self._stream.write, _RETURN + line + _ERASE)
            self._is_drawn = bool(line)
        elif text:
            erased, self._is_drawn = (_RETURN + _ERASE) * self._is_drawn, False
            self._attempt(self._stream.write, erased + escaped(text, _LAYOUT))
        return len(text)

    def writelines(self, texts: Iterable[str]) -> None:
        """Stops early if nobody is reading, since a listing can take long to make."""
        for text in texts:
            self.write(text)
            if self.failure:
                return

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self.failure = error
            # What the stream still holds would fail again as Python exits.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def safe_streams() -> Iterator[None]:
    streams = sys.stdout, sys.stderr
    with open(os.devnull, "w") as nowhere:  # For a stream that was closed from the start.
        sys.stdout = output = SafeStream(sys.stdout or nowhere)
        sys.stderr = SafeStream(sys.stderr or nowhere, shows_progress=True)
        try:
            yield
        except SystemExit as stop:
            if isinstance(stop.code, str):  # Python prints it later, on the bare stream.
                stop.code = escaped(stop.code, _LAYOUT)
            elif not stop.code:
                _require_printed(output)
            raise
        else:
            _require_printed(output)
        finally:
            output.flush()
            sys.stdout, sys.stderr = streams


def _require_printed(output: SafeStream) -> None:
    output.flush()
    if output.failure and output.failure.errno not in _READER_LEFT:
        sys.exit(f"error: cannot write to standard output: {cause_of(output.failure)}")
