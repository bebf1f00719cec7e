"""Getting a fit device from a tracker, ours or TVM's, and explaining the wait."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from typing import Any, Callable, Sequence

from vtasim.errors import VtaError
from vtasim.isa import Config
from vtasim.rpc import errors
from vtasim.rpc.address import SERVER_PORT, TRACKER_PORT, Address, dial, is_loopback, reason
from vtasim.rpc.channel import CONNECT_SECONDS, Channel, KeyRefused, this_user
from vtasim.rpc.client import RemoteDevice, Wanted, open_device
from vtasim.rpc.queues import Offer
from vtasim.rpc.roster import Roster, roster_in_force
from vtasim.rpc.tracker_link import (
    ServerStatus,
    Status,
    TrackerLink,
    plain,
    result_of,
    tracker_failure,
)
from vtasim.rpc.tvm import Code, Garbled, check_key
from vtasim.rpc.waiting import Wait

ATTEMPTS = 5  # at one server, whose offer is stale if it has just been restarted
_FIRST_LOOK_SECONDS, _LOOK_SECONDS, _RETRY_SECONDS = 0.25, 1.0, 0.2
_MAX_LISTED = 8

#: The trackers and keys that are known to have been served, which are therefore not mistyped.
_served: set[tuple[Address, str]] = set()


def lease(
    tracker: str | tuple[str, int],
    key: str,
    config: Config | None = None,
    *,
    backend: str | None = None,
    token: str | None = None,
    priority: int = 1,
    timeout: float | None = None,
    patience: float = 6.0,
    session_seconds: float | None = None,
    on_wait: Callable[[str], None] | None = None,
) -> RemoteDevice:
    """The next free device under `key` that holds `config` and runs `backend`, if those are given.

    Others are passed over, as are those that cannot be reached or refuse the token. Larger
    priorities go first. Busy devices are awaited for up to `timeout` seconds. A tracker that is
    down, or a key that nobody serves, is awaited for `patience` seconds, or for `timeout` if the
    key has worked before. `on_wait` hears each reason to wait, and of each device passed over.
    """
    check_key(key)
    address, given = Address.parse(tracker, TRACKER_PORT), roster_in_force(timeout)
    wait = Wait(timeout, on_wait, in_job=bool(given))
    search = _Search(address, key, priority, patience, wait, given or Roster())
    device = search.device(Wanted(config, backend, token, session_seconds))
    if on_wait and not given:
        for name, error in search.roster.unfit.items():
            on_wait(f"passed over {name}: {error.cause}")
    return device


class _Search:
    def __init__(
        self, tracker: Address, key: str, priority: int, patience: float, wait: Wait, roster: Roster
    ) -> None:
        self.roster = roster
        self._tracker, self._key, self._priority, self._wait = tracker, key, priority, wait
        self._patience = 0.0 if roster.waits_itself else patience
        self._name = f"tracker {tracker}"
        self._failures: Counter[str] = Counter()
        self._looks_unheld: Counter[str] = Counter()
        self._served_at = time.monotonic()
        self._unreached_at = -_LOOK_SECONDS

    @property
    def _shunned(self) -> set[str]:
        return {*self.roster.avoid, *self.roster.unfit}

    def device(self, wanted: Wanted) -> RemoteDevice:
        look_first = bool(self._shunned)
        while True:
            offer = self._await_offer(look_first)
            name, look_first = str(Address(offer.host, offer.port)), True
            _served.add((self._tracker, self._key))
            if name in self._shunned:  # TVM's tracker hands out whatever is free.
                with contextlib.suppress(errors.RemoteError):
                    Channel(self._route(name), offer.matchkey, None).close()
                time.sleep(_RETRY_SECONDS)
                self._wait.because(self._name, f"no fit device of '{self._key}' is free")
                continue
            try:
                device = open_device(self._route(name), offer.matchkey, wanted, self._wait)
            except errors.WaitedOut:
                raise
            except errors.RemoteError as error:
                self._note_failure(name, error)
            else:
                self.roster.reached, device.key = name, self._key
                return device

    def _route(self, name: str) -> Address:
        """A server on the tracker's own machine is registered under a loopback address."""
        server = Address.parse(name, SERVER_PORT)
        beside_tracker = is_loopback(server.host) and not is_loopback(self._tracker.host)
        return Address(self._tracker.host, server.port) if beside_tracker else server

    def _note_failure(self, name: str, error: errors.RemoteError) -> None:
        self._failures[name] += 1
        may_be_stale = type(error) in (errors.ConnectionLost, KeyRefused)
        if isinstance(error, errors.ConnectionLost) and error.step == "connect":
            self._note_unreachable(name, error.cause.partition(". ")[0])
        elif self._failures[name] >= ATTEMPTS or not may_be_stale:
            self.roster.unfit[name] = error

    def _note_unreachable(self, name: str, why: str) -> None:
        cause = (
            f"cannot reach the address that the tracker gave ({why}). "
            "Check the server's --host and --advertise, and any firewall"
        )
        self.roster.unfit[name] = errors.ConnectionLost(f"server {name}", "connect", cause)
        self._unreached_at = time.monotonic()

    def _await_offer(self, look_first: bool) -> Offer:
        down_since = None
        while True:
            try:
                with contextlib.closing(TrackerLink(self._tracker)) as link:
                    down_since, self._served_at = None, time.monotonic()
                    if look_first:
                        self._servers_left(Status.from_summary(result_of(link.call(Code.SUMMARY))))
                    if offer := self._queue_up(link):
                        return offer
            except OSError as error:
                down_since = down_since or time.monotonic()
                if isinstance(error, Garbled) or self._has_lost_patience(down_since):
                    raise tracker_failure(self._tracker, "lease", error) from None
                self._wait.because(self._name, reason(error))
                time.sleep(_RETRY_SECONDS)

    def _queue_up(self, link: TrackerLink) -> Offer | None:
        """Ask for summaries until the offer comes between them. None means to ask anew."""
        shunned, pause = self._shunned, _FIRST_LOOK_SECONDS
        wishes = [{"avoid": sorted(shunned)}] if shunned else []
        link.send(Code.REQUEST, self._key, this_user(), self._priority, *wishes)
        while shunned == self._shunned:
            if not link.has_reply(pause):
                link.send(Code.SUMMARY)
            result = result_of(link.receive())
            if not isinstance(result, dict):
                return _offer(result)
            self._look(Status.from_summary(result))
            pause = _LOOK_SECONDS
        return None

    def _servers_left(self, status: Status) -> list[ServerStatus]:
        """Raises if the key has servers, and all are passed over."""
        servers = [server for server in status.servers if server.key == self._key]
        left = [server for server in servers if server.address not in self._shunned]
        # One that refused a connection may have died, which the tracker is about to notice.
        if servers and not left and time.monotonic() - self._unreached_at > _LOOK_SECONDS:
            self.roster.exhausted = True
            raise self._none_fit()
        return left

    def _look(self, status: Status) -> None:
        left = self._servers_left(status)
        if any(server.key == self._key for server in status.servers):
            _served.add((self._tracker, self._key))
            self._served_at = time.monotonic()
            self._try_the_unheld(left)
            if left := [server for server in left if server.address not in self._shunned]:
                self._wait.because(self._name, _who_holds(left, self._key))
            return
        if self._key in status.departed:
            _served.add((self._tracker, self._key))
        keys = _listed([f"'{other.key}'" for other in status.keys if other.total], 50)
        others = f"the keys there are {keys}" if keys else "there are no servers at all"
        why = f"nobody serves the key '{self._key}'; {others}"
        advice = "Correct --key, or start `vtasim server` with this --tracker and --key"
        if (self._tracker, self._key) in _served:
            why = f"the servers of '{self._key}' have left the tracker"
            advice = "Start them again"
            advice += "; --wait SECONDS waits for them" if self._wait.timeout is None else ""
        if self._has_lost_patience(self._served_at):
            raise errors.NoDevice(self._name, "lease", f"{why}. {advice}")
        self._wait.because(self._name, why)

    def _try_the_unheld(self, servers: Sequence[ServerStatus]) -> None:
        """One that stays neither free nor held was given to a client that never arrived."""
        unheld = [server.address for server in servers if server.backend and not server.holder]
        self._looks_unheld.update(unheld)
        for name in unheld:
            if self._looks_unheld[name] == 2:
                try:
                    dial(self._route(name), CONNECT_SECONDS).close()
                except (OSError, VtaError) as error:
                    self._note_unreachable(name, reason(error))

    def _has_lost_patience(self, since: float) -> bool:
        may_return = (self._tracker, self._key) in _served and self._wait.timeout is not None
        if may_return and not self.roster.waits_itself:
            return False
        return time.monotonic() - since >= self._patience

    def _none_fit(self) -> errors.RemoteError:
        """If all failed in one way, the error is of that kind."""
        unfit = list(self.roster.unfit.values())
        if len(unfit) == 1:
            return unfit[0]
        kind = type(unfit[0]) if len(set(map(type, unfit))) == 1 else errors.NoDevice
        causes = [f"\n  {error.server}: {error.cause}" for error in unfit[:_MAX_LISTED]]
        return kind(self._name, "lease", f"no device of '{self._key}' is fit{''.join(causes)}")


def _offer(result: Any) -> Offer:
    try:
        host, port, matchkey = result
        server = Address.parse(str(Address(plain(host), int(port))), SERVER_PORT)
        return Offer(*server, plain(matchkey))
    except (TypeError, ValueError, OverflowError, VtaError):
        raise Garbled("its offer has the wrong shape") from None


def _who_holds(servers: Sequence[ServerStatus], key: str) -> str:
    holders = [
        f"{server.address} is held by {server.holder}"
        if server.holder
        else f"{server.address} has been handed to a client, or has frozen"
        for server in servers
    ]
    return f"no device of '{key}' is free: {_listed(holders, _MAX_LISTED)}"


def _listed(items: list[str], limit: int) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
