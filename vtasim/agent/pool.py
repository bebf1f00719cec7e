"""Visiting every board under a tracker's key once, as flashing a pool does."""

from __future__ import annotations

import time
from typing import Callable, Iterator, NamedTuple

from vtasim.errors import VtaError
from vtasim.rpc import NoDevice, RemoteDevice, status
from vtasim.rpc.roster import Roster, following

_BOARD = "pynq"
#: Servers are back within this time when their tracker restarts.
_REGISTERING_SECONDS, _LOOK_SECONDS = 2.0, 0.2


class Visit(NamedTuple):
    """One server: a board that is leased until the next visit, an error, or else a simulator."""

    server: str
    device: RemoteDevice | None = None
    error: VtaError | None = None
    simulator: str | None = None


def each_server(
    tracker: str, key: str, lease: Callable[[], RemoteDevice], wait: float | None = None
) -> Iterator[Visit]:
    """As they come free. Only one is held at a time, so two callers cannot block each other.

    One that leaves before its turn has `wait` seconds to come back, once the others are done.
    """
    expected: set[str] = set()
    done: set[str] = set()
    stopped_by: VtaError | None = None
    busy_until, patience = time.monotonic(), max(wait or 0, _REGISTERING_SECONDS)
    while True:
        try:
            listed = {s.address: s.backend for s in status(tracker).servers if s.key == key}
        except VtaError:  # The lease waits for the tracker, and explains.
            listed = dict.fromkeys(expected)
        expected |= set(listed)
        for name, backend in listed.items():
            if backend not in (None, _BOARD) and name not in done:
                done.add(name)
                yield Visit(name, simulator=backend)
        if stopped_by:
            break
        if expected and done.issuperset(listed):
            if done >= expected or time.monotonic() - busy_until > patience:
                break
            time.sleep(_LOOK_SECONDS)
            continue
        device, roster = None, Roster(frozenset(done))
        try:
            with following(roster):
                device = lease()
        except VtaError as error:
            if not expected and not done and not roster.unfit:
                raise
            stopped_by = None if roster.exhausted else error
        done.update(roster.unfit)
        yield from (Visit(name, error=cause) for name, cause in roster.unfit.items())
        if device and roster.reached:
            done.add(roster.reached)
            with device:
                if device.backend == _BOARD:
                    yield Visit(roster.reached, device)
                else:
                    yield Visit(roster.reached, simulator=device.backend)
        busy_until = time.monotonic()
    gone = NoDevice(f"tracker {tracker}", "lease", "it left the tracker before its turn")
    for name in sorted(expected - done):
        yield Visit(name, error=stopped_by if name in listed else gone)
