"""The server's end of one connection, shared by its own thread and the watchdog."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from typing import Iterator

from vtasim.errors import ConfigError, ProgramError, VtaError
from vtasim.rpc import errors
from vtasim.rpc.address import Address, hang_up, is_broken, is_ready
from vtasim.rpc.frames import HEARTBEAT_SECONDS, Header, Payload, send_frame


class Connection:
    def __init__(self, sock: socket.socket, peer: Address) -> None:
        self.sock, self.peer = sock, peer
        self.user = peer.host
        self.framed = False  # whether the handshake is over and the peer expects our frames
        self.ended = threading.Event()  # also stops the run that is under way
        self.working_since: float | None = None
        self._deadline: tuple[float, str] | None = None
        self._last_sent = 0.0
        self._sending = threading.Lock()

    def set_deadline(self, seconds: float | None, cause: str = "") -> None:
        self._deadline = None if seconds is None else (time.monotonic() + seconds, cause)

    def send(self, header: Header, payload: Payload = b"") -> None:
        with self._sending:
            send_frame(self.sock, header, payload)

    def report(self, error: Exception) -> None:
        """Tell the client that its request failed."""
        kind: type[errors.RemoteError] = errors.RemoteDeviceError
        if isinstance(error, ConfigError):
            kind = errors.DesignMismatch
        elif isinstance(error, ProgramError):
            kind = errors.RemoteProgramError
        cause = str(error) if isinstance(error, VtaError) else f"{type(error).__name__}: {error}"
        self.send({"error": kind.__name__, "cause": cause[:50_000]})

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """While the device works, the watchdog sends heartbeats and keeps the time."""
        self.working_since = self._last_sent = time.monotonic()
        try:
            yield
        finally:
            self.working_since = None

    def watch(self, now: float) -> None:
        deadline = self._deadline
        if self.ended.is_set():
            return
        if deadline and now > deadline[0]:
            self.end(errors.RemoteTimeout, deadline[1])
        elif self.working_since and self._client_is_gone():
            self.end(errors.ConnectionLost, "the client went away")
        elif self.working_since and now - self._last_sent > HEARTBEAT_SECONDS:
            self._last_sent = now
            self._send_if_possible({"heartbeat": True})

    def _client_is_gone(self) -> bool:
        try:
            return is_broken(self.sock)
        except ValueError:  # the connection's own thread has just closed the socket
            return True

    def end(self, kind: type[errors.RemoteError], cause: str) -> None:
        """Say why, if the client can still be told, and wake the connection's thread."""
        if self.framed and not self.ended.is_set():
            self._send_if_possible({"error": kind.__name__, "cause": cause, "final": True})
        self.ended.set()
        hang_up(self.sock)

    def _send_if_possible(self, header: Header) -> None:
        """Never blocks, so that a client that does not read cannot stall the watchdog."""
        if self._sending.acquire(blocking=False):
            try:
                with contextlib.suppress(OSError, ValueError):
                    if is_ready(self.sock, writing=True):
                        send_frame(self.sock, header)
            finally:
                self._sending.release()
