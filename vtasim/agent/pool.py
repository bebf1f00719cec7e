"""Visiting every board under a tracker's key once, as flashing a pool does."""

from __future__ import annotations

from typing import Callable, Iterator, NamedTuple

from vtasim.errors import VtaError
from vtasim.rpc import NoDevice, RemoteDevice, status
from vtasim.rpc.errors import WaitedOut
from vtasim.rpc.roster import Roster, following


class Visit(NamedTuple):
    """One server: a board that is leased until the next visit, an error, or else a simulator."""

    server: str
    device: RemoteDevice | None = None
    error: VtaError | None = None
    simulator: str | None = None


def each_server(tracker: str, key: str, lease: Callable[[], RemoteDevice]) -> Iterator[Visit]:
    """As they come free. Only one is held at a time, so two callers cannot block each other."""
    expected: set[str] = set()
    done: set[str] = set()
    while True:
        error: VtaError = NoDevice(f"tracker {tracker}", "lease", "it left before its turn")
        try:
            servers = [server for server in status(tracker).servers if server.key == key]
        except VtaError:  # The lease waits for the tracker, and explains.
            servers = None
        for server in servers or ():
            if server.backend not in (None, "pynq") and server.address not in done:
                done.add(server.address)
                yield Visit(server.address, simulator=server.backend)
            expected.add(server.address)
        if expected and servers is not None and all(s.address in done for s in servers):
            break
        with following(Roster(frozenset(done))) as roster:
            try:
                device = lease()
            except VtaError as failure:
                device, error = None, failure
        for name, cause in roster.unfit.items():
            done.add(name)
            yield Visit(name, error=cause)
        if device:
            done.add(roster.reached or "")
            with device:
                is_board = device.backend == "pynq"
                yield Visit(
                    roster.reached or "",
                    device if is_board else None,
                    simulator=None if is_board else device.backend,
                )
        elif not expected and not done:
            raise error
        elif isinstance(error, WaitedOut) or not roster.unfit:
            break
    for name in sorted(expected - done):
        yield Visit(name, error=error)
