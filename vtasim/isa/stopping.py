"""Stopping a run from another thread, whichever device it is on and whatever wraps that."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from typing import Iterator

from vtasim.errors import DeviceError

_stops: contextvars.ContextVar[tuple[threading.Event, ...]]
_stops = contextvars.ContextVar("stops", default=())


class RunStopped(DeviceError):
    """The run was given up, and the device is ready for the next."""


@contextlib.contextmanager
def stopped_by(event: threading.Event) -> Iterator[None]:
    """Runs that this thread starts within the block end soon after `event` is set."""
    previous = _stops.set((*_stops.get(), event))
    try:
        yield
    finally:
        _stops.reset(previous)


def raise_if_stopped() -> None:
    """A device calls this a few times a second while it runs a program."""
    for event in _stops.get():
        if event.is_set():
            raise RunStopped("the run was stopped, since its device or its session was closed")
