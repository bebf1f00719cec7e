"""Stopping a run from another thread, whichever device it is on and whatever wraps that."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from typing import Iterator

from vtasim.errors import DeviceError

_stop: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("stop", default=None)


class RunStopped(DeviceError):
    """The run was given up, and the device is ready for the next."""


@contextlib.contextmanager
def stopped_by(event: threading.Event) -> Iterator[None]:
    """Runs that this thread starts within the block end soon after `event` is set."""
    previous = _stop.set(event)
    try:
        yield
    finally:
        _stop.reset(previous)


def raise_if_stopped() -> None:
    """A device calls this a few times a second while it runs a program."""
    event = _stop.get()
    if event and event.is_set():
        raise RunStopped("the run was stopped, since nobody waits for it any more")
