"""The life cycle that the tracker and the device server share."""

from __future__ import annotations

import abc
import contextlib
import socket
import threading
from typing import TypeVar

_Self = TypeVar("_Self", bound="Service")


class Service(abc.ABC):
    """Call `serve_forever()`, or use it in a `with` block to serve from a background thread."""

    def __init__(self) -> None:
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._stopping = False
        self._thread: threading.Thread | None = None

    @abc.abstractmethod
    def _serve(self) -> None:
        """Loop until `_stopping`; `_alarm` becomes readable when there is news."""

    @abc.abstractmethod
    def _release(self) -> None: ...

    def serve_forever(self) -> None:
        """Serve in this thread until `stop`. A `with` block serves in another."""
        try:
            self._serve()
        finally:
            self._stopping = True
            self._release()
            self._alarm.close()
            self._bell.close()

    def stop(self) -> None:
        """Make `serve_forever` return. Safe from any thread or a signal handler."""
        self._stopping = True
        self._wake()

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            self._bell.send(b".")

    def __enter__(self: _Self) -> _Self:
        self._thread = threading.Thread(target=self.serve_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if self._thread is not None:
            self._thread.join()
