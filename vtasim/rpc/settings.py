"""Where a device server listens, whom it admits, and how much one client can take."""

from __future__ import annotations

import re
import socket
from dataclasses import dataclass, field, replace

from vtasim.errors import VtaError
from vtasim.rpc.address import LOOPBACK, SERVER_PORT, TRACKER_PORT, Address, is_loopback, listen
from vtasim.rpc.tvm import check_key

_EVERY_INTERFACE = ("", "0.0.0.0", "::")
_LONGEST_SECONDS = 1_000_000


@dataclass(frozen=True)
class ServerSettings:
    """Refuses, on construction, any combination that would be unreachable or unprotected."""

    host: str = LOOPBACK
    #: 0 takes a free port. So does None with a tracker; without one it means 9091.
    port: int | None = None
    tracker: str | tuple[str, int] | None = None
    key: str = ""
    #: The HOST or HOST:PORT that the tracker gives to clients, if not the one that it sees.
    advertise: str | None = None
    token: str | None = field(default=None, repr=False)
    #: Listen beyond loopback although there is no token.
    no_token: bool = False
    #: The longest that the device may take over one request.
    run_seconds: float = 600.0
    #: A client that sends nothing for this long has stalled. Live ones send heartbeats.
    idle_seconds: float = 30.0
    #: The time to connect after being leased the device, and again to complete the handshake.
    handshake_seconds: float = 5.0
    #: The device memory of one session.
    memory_bytes: int = 4 << 30
    #: The data and programs that are kept, so that they need not be sent again.
    cache_bytes: int = 256 << 20
    #: Open connections: the session, those who wait for it, and handshakes.
    connections: int = 128

    def __post_init__(self) -> None:
        check_key(self.key)
        for name in ("run_seconds", "idle_seconds", "handshake_seconds"):
            if not 0 < (limit := getattr(self, name)) <= _LONGEST_SECONDS:
                raise VtaError(f"a time limit of {limit} s is not within 0 to {_LONGEST_SECONDS:,}")
        if not is_loopback(self.host) and not (self.token or "").strip() and not self.no_token:
            raise VtaError(
                f"on {self.host or 'every interface'} anyone on the network could use the device. "
                "Give a shared token with --token or in VTASIM_TOKEN, or waive it with --no-token"
            )
        tracker, advertised = self.tracker_address, self._advertised
        if tracker and not self.key:
            raise VtaError("--tracker needs --key, the name under which clients ask for the device")
        if tracker and is_loopback(self.host) and not (is_loopback(tracker.host) or advertised):
            raise VtaError(
                f"the clients of tracker {tracker} cannot reach a server on {self.host}. Listen on "
                f"the network with --host 0.0.0.0, or name a tracker on this machine {LOOPBACK}"
            )

    @property
    def tracker_address(self) -> Address | None:
        return None if self.tracker is None else Address.parse(self.tracker, TRACKER_PORT)

    @property
    def _advertised(self) -> tuple[str, int | None] | None:
        if not self.advertise:
            return None
        # Only a port that is written out is the same under two defaults.
        first, second = (
            Address.parse(self.advertise, port) for port in (SERVER_PORT, TRACKER_PORT)
        )
        if re.fullmatch(r":?\d+", self.advertise.strip()) or first.host in _EVERY_INTERFACE:
            raise VtaError(
                f"--advertise {self.advertise} names no host that clients could reach; "
                "write HOST or HOST:PORT"
            )
        return first.host, first.port if first == second else None

    @property
    def advertised_host(self) -> str | None:
        """None leaves it to the tracker, which takes the address that the server called from."""
        if self._advertised:
            return self._advertised[0]
        return None if self.host in _EVERY_INTERFACE else self.host

    @property
    def advertised_port(self) -> int | None:
        """None means the port that the server listens on."""
        return self._advertised[1] if self._advertised else None

    def for_worker(self, worker: int) -> ServerSettings:
        """Workers take consecutive ports, and so do their forwarded ones."""
        if not self.advertised_port:
            return self
        address = Address(self.advertised_host or "", self.advertised_port + worker)
        return replace(self, advertise=str(address))

    def listen(self, worker: int = 0) -> socket.socket:
        port = self.port if self.port is not None else 0 if self.tracker else SERVER_PORT
        return listen(self.host, port and port + worker)
