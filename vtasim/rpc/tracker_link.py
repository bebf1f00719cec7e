"""A connection to a tracker, ours or TVM's, and what its summary says."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from vtasim.display import escaped
from vtasim.rpc import tvm
from vtasim.rpc.address import (
    TRACKER_PORT,
    Address,
    dial,
    hang_up,
    is_ready,
    reason,
    receive_exactly,
)
from vtasim.rpc.errors import ConnectionLost, ProtocolMismatch
from vtasim.rpc.tvm import Code, Garbled

REPLY_SECONDS = 10.0
MAX_REPLY_BYTES = 32 << 20


class TrackerLink:
    """Its methods raise OSError when the tracker is gone, and Garbled when it talks nonsense."""

    def __init__(self, address: Address) -> None:
        self._sock = dial(address, REPLY_SECONDS)
        try:
            self._sock.sendall(tvm.TRACKER_MAGIC)
            if receive_exactly(self._sock, 4) != tvm.TRACKER_MAGIC:
                raise Garbled("what listens there is not a tracker")
        except BaseException:
            self._sock.close()
            raise

    def send(self, *message: object) -> None:
        self._sock.sendall(tvm.pack_message(message))

    def receive(self) -> Any:
        return tvm.parse_json(tvm.receive_sized(self._sock, MAX_REPLY_BYTES))

    def call(self, *message: object) -> Any:
        self.send(*message)
        return self.receive()

    def has_reply(self, seconds: float) -> bool:
        return is_ready(self._sock, seconds)

    def close(self) -> None:
        hang_up(self._sock)
        self._sock.close()


@dataclass(frozen=True)
class ServerStatus:
    """All but `key` and `address` are None where the server does not tell, as TVM's do not."""

    key: str
    address: str
    backend: str | None
    design: str | None
    holder: str | None
    board: str | None = None
    virtual: str | None = None
    bitstream: str | None = None


@dataclass(frozen=True)
class KeyStatus:
    key: str
    total: int
    free: int
    pending: int


@dataclass(frozen=True)
class Status:
    """A tracker's servers, and the keys that have a server or a waiter."""

    #: Each has a `key`, `address`, `backend`, `design` and `holder`.
    servers: tuple[ServerStatus, ...]
    #: Each has a `key`, its `total` and `free` devices, and its `pending` requests.
    keys: tuple[KeyStatus, ...]
    #: The keys whose servers have all left. TVM's tracker does not say.
    departed: tuple[str, ...] = ()

    @classmethod
    def from_summary(cls, summary: Any) -> Status:
        try:
            servers = sorted(map(_server, summary["server_info"]), key=lambda s: (s.key, s.address))
            totals = Counter(server.key for server in servers)
            queues = {plain(key): queue for key, queue in summary["queue_info"].items()}
            keys, departed = [], tuple(map(plain, summary.get("departed", ())))
            for key in sorted({*totals, *queues}):
                queue = queues.get(key, {})
                free, pending = int(queue.get("free", 0)), int(queue.get("pending", 0))
                if totals[key] or free or pending:
                    keys.append(KeyStatus(key, max(totals[key], free), free, pending))
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
            raise Garbled("its summary has the wrong shape") from None
        return cls(tuple(servers), tuple(keys), departed)


def _server(info: Any) -> ServerStatus:
    host, port = info.get("addr") or ("?", 0)
    names = ("backend", "design", "holder", "board", "virtual", "bitstream")
    key = info["key"].partition(":")[2]
    return ServerStatus(plain(key), plain(Address(str(host), int(port))), *texts_in(info, *names))


def texts_in(fields: dict[str, Any], *names: str) -> list[str | None]:
    """What a peer says under each name, or None where it says nothing."""
    return [plain(fields[name]) if fields.get(name) else None for name in names]


def plain(value: object) -> str:
    """A peer's text, with whatever a terminal would act on made visible."""
    return escaped(str(value), "\n")


def tracker_failure(
    address: Address, step: str, error: OSError
) -> ConnectionLost | ProtocolMismatch:
    if isinstance(error, Garbled):
        return ProtocolMismatch(f"tracker {address}", step, str(error))
    cause = f"{reason(error)}. Check the address, or start one there with `vtasim tracker`"
    return ConnectionLost(f"tracker {address}", step, cause)


def status(tracker: str | tuple[str, int]) -> Status:
    """Ask the tracker at `HOST:PORT` which servers it has and who waits."""
    address = Address.parse(tracker, TRACKER_PORT)
    try:
        link = TrackerLink(address)
        try:
            return Status.from_summary(result_of(link.call(Code.SUMMARY)))
        finally:
            link.close()
    except OSError as error:
        raise tracker_failure(address, "status", error) from None


def result_of(reply: Any) -> Any:
    if not isinstance(reply, list) or len(reply) != 2 or reply[0] != tvm.SUCCESS:
        raise Garbled(f"it answered {plain(reply)[:80]}")
    return reply[1]
