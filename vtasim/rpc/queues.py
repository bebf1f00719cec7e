"""The tracker's scheduling for one key, free of any I/O."""

from __future__ import annotations

import bisect
import itertools
from typing import AbstractSet, Generic, Iterator, NamedTuple, TypeVar

from vtasim.rpc.address import Address

Peer = TypeVar("Peer")


class Offer(NamedTuple):
    """Where a free device listens, and the one-time word that opens it."""

    host: str
    port: int
    matchkey: str


class KeyQueue(Generic[Peer]):
    """Devices go out longest-idle first, to the highest priority, ties in order of arrival.

    A client is given none of the addresses that it avoids, and holds up nobody who would take one.
    """

    def __init__(self) -> None:
        self._free: list[tuple[Peer, Offer, str]] = []
        self._waiting: list[tuple[float, int, Peer, AbstractSet[str]]] = []
        self._arrivals = itertools.count()
        self.was_served = False

    def offer(self, server: Peer, offer: Offer) -> None:
        self.was_served = True
        self._free.append((server, offer, str(Address(offer.host, offer.port))))

    def request(self, client: Peer, priority: float, avoid: AbstractSet[str] = frozenset()) -> None:
        bisect.insort(self._waiting, (-priority, next(self._arrivals), client, avoid))

    def matches(self) -> Iterator[tuple[Peer, Peer, Offer]]:
        """Remove and yield each (client, server, offer) that can be paired now."""
        while places := self._next_pair():
            client = self._waiting.pop(places[0])[2]
            server, offer, _ = self._free.pop(places[1])
            yield client, server, offer

    def _next_pair(self) -> tuple[int, int] | None:
        for waiter, (*_, avoid) in enumerate(self._waiting if self._free else ()):
            for device, (*_, address) in enumerate(self._free):
                if address not in avoid:
                    return waiter, device
        return None

    def drop(self, peer: Peer) -> None:
        self._free = [entry for entry in self._free if entry[0] is not peer]
        self._waiting = [entry for entry in self._waiting if entry[2] is not peer]

    def summary(self) -> dict[str, int]:
        return {"free": len(self._free), "pending": len(self._waiting)}

    def __len__(self) -> int:
        return len(self._free) + len(self._waiting)
