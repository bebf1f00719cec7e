"""The client's end of a connection: the handshake, requests, and failures as typed errors."""

from __future__ import annotations

import contextlib
import getpass
import os
import secrets
import socket
import threading
import weakref
from typing import Callable, TypeVar

from vtasim.rpc import errors, tvm
from vtasim.rpc.address import Address, dial, hang_up, is_ready, reason, receive_exactly
from vtasim.rpc.frames import (
    PROTOCOL_VERSION,
    Bytes,
    Header,
    Payload,
    field,
    is_proof,
    proof_of,
    receive_frame,
    send_frame,
    servers_proof_of,
)
from vtasim.rpc.tracker_link import plain

_T = TypeVar("_T")

CONNECT_SECONDS = 5.0
SILENCE_SECONDS = 20.0  # a working server sends a heartbeat every second


class KeyRefused(errors.AccessDenied):
    """The server expects another key or matchkey."""


def this_user() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        name = "someone"
    return f"{name}@{socket.gethostname()} (process {os.getpid()})"


class Channel:
    """Once a failure has ended the session, every request raises at once."""

    def __init__(self, address: Address, matchkey: str, session_seconds: float | None) -> None:
        self.server = f"server {address}"
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._ended_by = "this session is closed; connect again"
        try:
            self._sock = dial(address, CONNECT_SECONDS)
        except OSError as error:
            cause = f"{reason(error)}. Check the address, and that the server or agent is running"
            raise errors.ConnectionLost(self.server, "connect", cause) from None
        self._finalizer = weakref.finalize(self, _release, os.getpid(), self._sock, self._closed)
        try:
            self._nonce = self._shake_hands(matchkey, session_seconds)
        except BaseException as error:
            raise self._end("handshake", error) from None

    def _shake_hands(self, matchkey: str, session_seconds: float | None) -> str:
        options: dict[str, object] = {"vtasim": PROTOCOL_VERSION}
        if session_seconds:
            options["timeout"] = session_seconds
        self._sock.settimeout(SILENCE_SECONDS)
        self._sock.sendall(tvm.pack_greeting(f"client:{matchkey}", options))
        magic = receive_exactly(self._sock, 4)
        if magic == tvm.KEY_MISMATCH:
            cause = (
                "the server refused the key. One that is registered with a tracker is reached only "
                "with --tracker and --key; one on its own needs the --key that it was started with"
            )
            raise KeyRefused(self.server, "handshake", cause)
        if magic != tvm.SERVER_MAGIC:
            raise tvm.Garbled("what listens there is not a device server")
        _, theirs = tvm.receive_greeting(self._sock)
        if "vtasim" not in theirs:
            raise tvm.Garbled(
                "this is a server of TVM's, which takes compiled modules and not programs. "
                "Start `vtasim server` or the vtasim agent there"
            )
        if theirs["vtasim"] != str(PROTOCOL_VERSION):
            raise tvm.Garbled(
                f"the protocol version is {PROTOCOL_VERSION} here and {plain(theirs['vtasim'])} "
                "there. Use one vtasim on both sides; for a board, run `vtasim agent` again"
            )
        return theirs.get("nonce", "")

    def open(
        self, config: Header | None, token: str | None, on_held: Callable[[str], None]
    ) -> Header:
        proof = proof_of(token, self._nonce) if token else None
        challenge = secrets.token_hex(16)
        request = {"user": this_user(), "config": config, "proof": proof, "challenge": challenge}
        welcome, _ = self.request("open", request, on_held=on_held)
        if token and not is_proof(
            welcome.get("proof"), servers_proof_of(token, self._nonce, challenge)
        ):
            cause = (
                "the server cannot show that it knows the token. Start it with the same token and "
                "with vtasim 0.3.0 or later; or, if you trust it without one, leave out --token "
                "and unset VTASIM_TOKEN"
            )
            raise errors.AccessDenied(self.server, "open", cause)
        period = max(0.02, self.field("open", welcome, "idle_seconds", float) / 4)
        arguments = weakref.ref(self), self._closed, period
        threading.Thread(target=_keep_alive, args=arguments, daemon=True).start()
        return welcome

    def request(
        self,
        step: str,
        fields: Header,
        payload: Payload = b"",
        *,
        progress: Callable[[int], None] | None = None,
        on_held: Callable[[str], None] | None = None,
    ) -> tuple[Header, Bytes]:
        with self._lock:
            if self._closed.is_set():
                raise errors.ConnectionLost(self.server, step, self._ended_by)
            try:
                try:
                    send_frame(self._sock, {**fields, "step": step}, payload, progress)
                except ConnectionError:
                    if not is_ready(self._sock):  # else the server may have left word of why
                        raise
                reply, data = receive_frame(self._sock)
                while "heartbeat" in reply:
                    if on_held and "holder" in reply:
                        on_held(plain(reply["holder"]))
                    reply, data = receive_frame(self._sock)
            except BaseException as error:  # Ctrl-C too: the next reply would be this one's
                raise self._end(step, error) from None
            if "error" not in reply:
                return reply, data
            kind = errors.REPORTED.get(str(reply["error"]), errors.RemoteDeviceError)
            failure = kind(self.server, step, plain(reply.get("cause")))
            raise self._end(step, failure) if reply.get("final") else failure

    def field(self, step: str, reply: Header, name: str, kind: type[_T]) -> _T:
        try:
            return field(reply, name, kind)
        except tvm.Garbled as error:
            raise self._end(step, error) from None

    def _end(self, step: str, error: BaseException) -> BaseException:
        """Close the connection, and return the error to raise."""
        was_closed = self._closed.is_set()
        self._finalizer()
        if was_closed and isinstance(error, OSError):
            error = errors.ConnectionLost(self.server, step, "the device was closed meanwhile")
        elif isinstance(error, tvm.Garbled):
            error = errors.ProtocolMismatch(self.server, step, str(error))
        elif isinstance(error, socket.timeout):
            cause = f"no sign of life for {SILENCE_SECONDS:g} s: it is frozen, or the link is down"
            error = errors.FellSilent(self.server, step, cause)
        elif isinstance(error, OSError):
            causes = (
                "it is not a device server, or it has too many connections"
                if step == "handshake"
                else "the server died or the link was cut; its console or log may say why"
            )
            error = errors.ConnectionLost(self.server, step, f"{reason(error)}: {causes}")
        why = error.cause if isinstance(error, errors.RemoteError) else "it was interrupted"
        self._ended_by = f"this session ended at step '{step}': {why}"
        return error

    def _tell(self, step: str) -> None:
        """Send a frame that has no reply, unless a request is under way."""
        if self._lock.acquire(blocking=False):
            try:
                with contextlib.suppress(OSError):
                    send_frame(self._sock, {"step": step})
            finally:
                self._lock.release()

    def close(self) -> None:
        """A request that another thread has under way fails at once."""
        self._tell("close")
        self._closed.set()
        hang_up(self._sock)
        if self._lock.acquire(blocking=False):  # else that thread releases the socket
            try:
                self._finalizer()
            finally:
                self._lock.release()


def _release(opener: int, sock: socket.socket, closed: threading.Event) -> None:
    if os.getpid() == opener:  # a forked child leaves the session to its parent
        closed.set()
        hang_up(sock)
    sock.close()


def _keep_alive(reference: weakref.ref[Channel], closed: threading.Event, period: float) -> None:
    """Holds the channel only weakly, so that a forgotten device is given back."""
    while not closed.wait(period):
        if channel := reference():
            channel._tell("heartbeat")
        del channel
