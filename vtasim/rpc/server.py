"""Serves one device to one client at a time, on its own or through a tracker."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import secrets
import selectors
import socket
import threading
import time
from collections import deque
from typing import Callable, Iterator, Mapping

from vtasim import __version__
from vtasim.errors import VtaError
from vtasim.isa import Config, Device, traits_of
from vtasim.rpc import errors, tvm
from vtasim.rpc.address import (
    Address,
    bound_address,
    hang_up,
    limit_unacknowledged,
    reason,
    receive_exactly,
    tune,
)
from vtasim.rpc.cache import Cache
from vtasim.rpc.connection import Connection
from vtasim.rpc.frames import (
    HEARTBEAT_SECONDS,
    PROTOCOL_VERSION,
    Header,
    field,
    is_proof,
    proof_of,
    receive_frame,
    servers_proof_of,
)
from vtasim.rpc.registration import Registration
from vtasim.rpc.service import Service
from vtasim.rpc.session import Command, Session, contents_of, held_design
from vtasim.rpc.settings import ServerSettings
from vtasim.rpc.tracker_link import plain

_WATCH_SECONDS = 0.2
_STOCK_REFUSAL = (
    "This is a vtasim device server. It runs VTA programs sent by vtasim, and cannot load TVM's "
    "modules. Use `vtasim bench`, `run` or `tune` with --remote or --tracker."
)

log = logging.getLogger("vtasim.rpc")


class Server(Service):
    """Listens from construction on. The device stays the caller's to close.

    `backend` is the name that clients and `vtasim status` see. `commands` adds requests to those
    of the Device protocol. A run is stopped when its session ends, as when the client goes away.
    When one overruns its time limit, the client is told and `on_overrun` is called too. Nobody is
    served until the device returns, which one that is not built on ours may do only at the end.
    """

    def __init__(
        self,
        device: Device,
        backend: str,
        settings: ServerSettings | None = None,
        *,
        commands: Mapping[str, Command] | None = None,
        on_overrun: Callable[[], object] | None = None,
        listener: socket.socket | None = None,
    ) -> None:
        self._settings = settings = settings or ServerSettings()
        self._listener, self._owns_listener = listener or settings.listen(), not listener
        super().__init__()
        #: The host and the port that it listens on.
        self.address = bound_address(self._listener)
        self.device, self._backend, self._commands = device, backend, commands or {}
        self._on_overrun = on_overrun
        self._cache = Cache(settings.cache_bytes)
        self._connections: dict[Connection, threading.Thread] = {}
        self._line: deque[Connection] = deque()  # its head holds the device
        self._line_moved = threading.Condition()
        self._registration = None
        if tracker := settings.tracker_address:
            self._registration = Registration(tracker, settings, self.address.port, self._describe)

    @property
    def is_idle(self) -> bool:
        return not self._line

    def _describe(self) -> dict[str, object]:
        config, traits = held_design(self.device), traits_of(self.device)
        with self._line_moved:
            holder = self._line[0].user if self._line else None
        return {
            "vtasim": __version__,
            "backend": self._backend,
            "design": config and config.name,
            "holder": holder,
            "board": traits.board,
            "virtual": traits.virtual,
            "bitstream": traits.bitstream,
        }

    def _serve(self) -> None:
        if self._registration:
            self._registration.start()
        self._listener.setblocking(False)
        overrun = None
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._alarm, selectors.EVENT_READ)
            while not self._stopping:
                if selector.select(_WATCH_SECONDS):
                    self._accept()
                now = time.monotonic()
                for connection in self._connections.copy():
                    connection.watch(now)
                    since = connection.working_since
                    if since and since != overrun and now - since > self._settings.run_seconds:
                        overrun = since
                        self._abandon(connection)

    def _abandon(self, connection: Connection) -> None:
        cause = f"the device did not finish within {self._settings.run_seconds:g} s"
        log.warning("%s, for %s", cause, connection.user)
        advice = "If the program is that long, restart the server with a larger --run-timeout"
        connection.end(errors.RemoteTimeout, f"{cause}. {advice}")
        if self._on_overrun:
            self._on_overrun()

    def _release(self) -> None:
        if self._registration:
            self._registration.stop()
        if self._owns_listener:
            hang_up(self._listener)
        self._listener.close()
        threads = self._connections.copy()
        for connection in threads:
            connection.end(errors.ConnectionLost, "the server was shut down")
        for thread in threads.values():
            thread.join(HEARTBEAT_SECONDS)

    def _accept(self) -> None:
        try:
            sock, peer = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:  # out of descriptors, which sessions that end will give back
            log.warning("cannot accept a connection: %s", reason(error))
            time.sleep(_WATCH_SECONDS)
            return
        if len(self._connections) >= self._settings.connections:
            log.warning("refused %s: already %d connections", peer[0], len(self._connections))
            sock.close()
            return
        connection = Connection(sock, Address(*peer[:2]))
        connection.set_deadline(self._settings.handshake_seconds, "the handshake took too long")
        thread = threading.Thread(target=self._attend, args=[connection], daemon=True)
        self._connections[connection] = thread
        thread.start()

    def _attend(self, connection: Connection) -> None:
        try:
            with contextlib.ExitStack() as held:
                tune(connection.sock)
                limit_unacknowledged(connection.sock, self._settings.idle_seconds)
                connection.sock.settimeout(self._settings.idle_seconds)
                self._converse(connection, held)
        except socket.timeout:
            cause = f"the client sent or read nothing for {self._settings.idle_seconds:g} s"
            self._dismiss(connection, errors.RemoteTimeout, cause)
        except tvm.Garbled as error:
            self._dismiss(connection, errors.ProtocolMismatch, str(error))
        except MemoryError:
            self._dismiss(connection, errors.RemoteDeviceError, "the server is out of memory")
        except OSError as error:
            log.info("lost %s: %s", connection.user, reason(error))
        finally:
            hang_up(connection.sock)
            connection.sock.close()
            del self._connections[connection]

    def _dismiss(self, connection: Connection, kind: type[errors.RemoteError], cause: str) -> None:
        log.warning("dropped %s: %s", connection.user, cause)
        connection.end(kind, cause)

    def _converse(self, connection: Connection, held: contextlib.ExitStack) -> None:
        sock, key = connection.sock, self._settings.key
        if receive_exactly(sock, 4) != tvm.SERVER_MAGIC:
            raise tvm.Garbled("it does not speak the device servers' protocol")
        name, options = tvm.receive_greeting(sock)
        role, _, matchkey = name.partition(":")
        if role == "client" and self._registration and self._registration.claim(matchkey):
            held.callback(self._registration.release)
        elif self._registration or name != f"client:{key}":
            sock.sendall(tvm.KEY_MISMATCH)
            return
        if "vtasim" not in options:
            log.warning("refused %s: it is a client of TVM's", connection.user)
            sock.sendall(tvm.pack_greeting(f"server:{key}", {}))
            tvm.refuse_stock_client(sock, _STOCK_REFUSAL)
            return
        nonce = secrets.token_hex(16)
        greeting: dict[str, object] = {"vtasim": PROTOCOL_VERSION, "nonce": nonce}
        sock.sendall(tvm.pack_greeting(f"server:{key}", greeting))
        if options["vtasim"] == str(PROTOCOL_VERSION):  # otherwise the client names both versions
            connection.framed = True
            self._admit(connection, nonce, _session_seconds(options))

    def _admit(self, connection: Connection, nonce: str, session_seconds: float | None) -> None:
        request, _ = receive_frame(connection.sock, max_payload=0)
        if request.get("step") == "close":  # it took the lease only to give it back
            return
        token, challenge = self._settings.token, str(request.get("challenge"))
        if token and not is_proof(request.get("proof"), proof_of(token, nonce)):
            problem = "the token is wrong" if request.get("proof") else "this server needs a token"
            advice = "Give the server's with --token or in VTASIM_TOKEN"
            self._dismiss(connection, errors.AccessDenied, f"{problem}. {advice}")
            return
        connection.user = plain(field(request, "user", str)).replace("\n", " ")[:100]
        connection.set_deadline(None)
        session = Session(
            self.device,
            self._backend,
            self._commands,
            self._cache,
            self._settings.memory_bytes,
            connection.ended,
        )
        with self._turn(connection):
            try:
                if request.get("config") is not None:
                    session.require_design(Config.from_dict(field(request, "config", dict)))
            except VtaError as error:
                connection.report(error)
                return
            if session_seconds:
                cause = f"the session reached its limit of {session_seconds:g} s"
                connection.set_deadline(session_seconds, cause)
            proof = servers_proof_of(token, nonce, challenge) if token else None
            connection.send({**self._welcome(), "proof": proof})
            with contextlib.closing(session):
                self._answer_requests(connection, session)

    def _welcome(self) -> Header:
        traits = traits_of(self.device)
        return {
            "backend": self._backend,
            "timing": traits.timing and dataclasses.asdict(traits.timing),
            **contents_of(self.device),
            "idle_seconds": float(self._settings.idle_seconds),
        }

    @contextlib.contextmanager
    def _turn(self, connection: Connection) -> Iterator[None]:
        """Hold the device, after those who came first. A waiting client hears who holds it."""
        with self._line_moved:
            self._line.append(connection)
        try:
            while True:
                with self._line_moved:
                    if self._line_moved.wait_for(
                        lambda: self._line[0] is connection, HEARTBEAT_SECONDS / 2
                    ):
                        break
                    holder = self._line[0].user
                connection.send({"heartbeat": True, "holder": holder})
            yield
        finally:
            with self._line_moved:
                self._line.remove(connection)
                self._line_moved.notify_all()

    def _answer_requests(self, connection: Connection, session: Session) -> None:
        while not connection.ended.is_set():
            request, payload = receive_frame(connection.sock)
            step = field(request, "step", str)
            if step == "close":
                return
            if step == "heartbeat":
                continue
            try:
                with connection.working():
                    reply = session.answer(step, request, payload)
            except tvm.Garbled:
                raise
            except Exception as error:
                if not isinstance(error, (VtaError, MemoryError)):
                    log.exception("the device failed unexpectedly in step %s", ascii(step))
                connection.report(error)
            else:
                connection.send(*reply)


def _session_seconds(options: Mapping[str, str]) -> float | None:
    try:
        return float(options.get("timeout", 0)) or None
    except ValueError:
        raise tvm.Garbled("the session's timeout is not a number") from None
