"""Network addresses as people type them, and the sockets behind them."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import select
import socket
from typing import NamedTuple

from vtasim.errors import VtaError

LOOPBACK = "127.0.0.1"
TRACKER_PORT = 9190
SERVER_PORT = 9091
MAX_PORT = 65535


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, value: str | tuple[str, int], default_port: int) -> Address:
        """Read `HOST:PORT`, `HOST`, `:PORT`, `PORT` or `[IPv6]:PORT`."""
        if not isinstance(value, str):
            return cls(*value)
        text = value.strip()
        if text.isdigit():
            host, port = "", text
        elif text.endswith("]") or ":" not in text or (text.count(":") > 1 and "]" not in text):
            host, port = text, str(default_port)
        else:
            host, _, port = text.rpartition(":")
        host = host.strip("[]")
        good_port = (
            port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) <= MAX_PORT
        )
        if not text or not good_port or any(mark in host for mark in "/ @"):
            raise VtaError(
                f"{value!r} is not an address: write HOST:PORT with a port from 1 to 65535, "
                f"such as {LOOPBACK}:{default_port}"
            )
        return cls(host or LOOPBACK, int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach `host`. Other names are not resolved, so count as no."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(host: str, port: int) -> socket.socket:
    """A listening socket; port 0 takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if not 0 <= port <= MAX_PORT:
        raise VtaError(f"cannot listen on port {port}: ports run from 0 to 65535")
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            cause = "the port is in use. Stop what holds it, or choose another with --port"
        else:
            cause = f"{reason(error)}. --host takes an address of this machine"
        raise VtaError(f"cannot listen on {Address(host, port)}: {cause}") from None


def bound_address(sock: socket.socket) -> Address:
    return Address(*sock.getsockname()[:2])


def dial(address: Address, timeout: float) -> socket.socket:
    try:
        sock = socket.create_connection(address, timeout)
    except UnicodeError:
        raise OSError("the host name is malformed") from None
    tune(sock)
    return sock


def tune(sock: socket.socket) -> None:
    """Send small messages at once, and notice within about 15 s a peer that lost its power."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 6), ("TCP_KEEPINTVL", 3), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def limit_unacknowledged(sock: socket.socket, seconds: float) -> None:
    """Break off if what is sent gets nowhere for so long. Keep-alives cover only a quiet link."""
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * seconds))


def hang_up(sock: socket.socket) -> None:
    """End a connection or a listener for good. Closing does not, if a forked child has it too."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def is_ready(sock: socket.socket, seconds: float = 0.0, *, writing: bool = False) -> bool:
    poll = select.poll()  # select() fails on descriptors above 1023
    poll.register(sock, select.POLLOUT if writing else select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def is_broken(sock: socket.socket) -> bool:
    """Whether what was last sent has shown the peer to be gone. Reads nothing."""
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return any(events & (select.POLLHUP | select.POLLERR) for _, events in poll.poll(0))


def receive_into(sock: socket.socket, view: memoryview) -> None:
    """Fill `view`, or raise ConnectionError if the peer closes first."""
    while len(view):
        count = sock.recv_into(view)
        if not count:
            raise ConnectionError("the connection was closed")
        view = view[count:]


def receive_exactly(sock: socket.socket, nbytes: int) -> bytearray:
    data = bytearray(nbytes)
    receive_into(sock, memoryview(data))
    return data


def reason(error: BaseException) -> str:
    """An exception as the end of a sentence, without errno numbers."""
    text = str(getattr(error, "strerror", None) or error).partition(" (while attempting")[0]
    return text[:1].lower() + text[1:] if text else type(error).__name__
