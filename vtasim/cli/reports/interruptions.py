"""Saying how to go on with a long job that was stopped."""

import contextlib
import signal
from collections.abc import Iterator

import typer

from vtasim.cli.reports.terminal import note

_INTERRUPTED = 130


@contextlib.contextmanager
def noting_interruption(way_on: str) -> Iterator[None]:
    """Ctrl-C and SIGTERM alike end the command, with `way_on` if there is one."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        note(f"interrupted; {way_on}" if way_on else "interrupted")
        raise typer.Exit(_INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
