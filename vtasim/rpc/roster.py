"""Steering `lease` and `connect` from a long job, which knows them only as a function to call."""

from __future__ import annotations

import contextlib
import contextvars
from dataclasses import dataclass, field
from typing import Callable, Iterator

from vtasim.errors import VtaError
from vtasim.isa import Config, Device
from vtasim.rpc.errors import RemoteDeviceError, RemoteError


@dataclass
class Roster:
    """What the job asks for, and then what was found. Servers are named as the tracker has them."""

    avoid: frozenset[str] = frozenset()
    #: Whether the job waits for absent servers by itself, and so wants to hear of them at once.
    waits_itself: bool = False

    #: Whether a server was asked for at all, and how long its user is willing to wait.
    is_remote: bool = False
    timeout: float | None = None
    #: The server that was reached, and those that were passed over on the way.
    reached: str | None = None
    unfit: dict[str, RemoteError] = field(default_factory=dict)
    #: Whether the search failed because every server there is has been passed over.
    exhausted: bool = False


_roster: contextvars.ContextVar[Roster | None] = contextvars.ContextVar("roster", default=None)


@contextlib.contextmanager
def following(roster: Roster) -> Iterator[Roster]:
    """Within the block, this thread's `lease` and `connect` obey the roster and fill it in."""
    previous = _roster.set(roster)
    try:
        yield roster
    finally:
        _roster.reset(previous)


def roster_in_force(timeout: float | None) -> Roster | None:
    if roster := _roster.get():
        roster.is_remote, roster.timeout = True, timeout
    return roster


def open_fit(
    open_device: Callable[[Config], Device],
    config: Config,
    roster: Roster,
    require: Callable[[Device], object],
) -> Device:
    """A device of which `require` does not raise. The roster is told of the others."""
    while True:
        roster.reached = None
        with following(roster):
            device = open_device(config)
        try:
            require(device)
            return device
        except BaseException as error:
            device.close()
            name = roster.reached
            if name is None or not isinstance(error, VtaError):
                raise
            roster.unfit[name] = RemoteDeviceError(f"server {name}", "open", str(error))
