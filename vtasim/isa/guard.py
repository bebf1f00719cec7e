"""What makes a device safe to share between threads, to fork, and to close at any moment."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import weakref
from typing import ContextManager, Iterator

from vtasim.errors import DeviceError
from vtasim.isa.stopping import stopped_by

#: The start of a process's handles is random, and leaves room to count within a float's 53 bits.
_HANDLE_BYTES = 6

_guards: weakref.WeakSet[Guard] = weakref.WeakSet()


def _fresh_handles() -> Iterator[int]:
    return itertools.count(int.from_bytes(os.urandom(_HANDLE_BYTES), "little"))


_handles = _fresh_handles()


def new_handle() -> int:
    """A name for an allocation that no other device has, so that none takes it for its own."""
    return next(_handles)


class Guard:
    """`with guard:` takes the device for one call. Other threads wait their turn.

    A forked child may use its copy only if the device is `copyable`, which means that all its
    state is in this process's memory, and only if no call was under way at the fork.
    """

    def __init__(self, copyable: bool = False) -> None:
        #: Whether this is a forked child's copy of what still belongs to the parent.
        self.inherited = False
        self._copyable = copyable
        self._closed = False
        self._calls = 0
        self._lock, self._closing = threading.RLock(), threading.Event()
        _guards.add(self)

    def __enter__(self) -> None:
        if self.inherited:
            raise DeviceError(
                "the device is in use by the process that this one was forked from; "
                "open or connect to it again in this process"
            )
        self._lock.acquire()
        if self._closed:
            self._lock.release()
            raise DeviceError("the device is closed; open another")
        self._calls += 1

    def __exit__(self, *_: object) -> None:
        self._calls -= 1
        self._lock.release()

    def stoppable(self) -> ContextManager[None]:
        """For a long call, within the guard: it is stopped if the device is closed meanwhile."""
        return stopped_by(self._closing)

    @contextlib.contextmanager
    def closing(self, for_good: bool = True) -> Iterator[bool]:
        """Stops any run and waits for it. Gives whether there is anything for us to release."""
        if self.inherited:
            yield False
            return
        self._closing.set()
        with self._lock:
            self._closing = threading.Event()
            try:
                yield not self._closed
            finally:
                self._closed |= for_good

    def _after_fork(self) -> None:
        if self._copyable and not self._calls:
            self._lock, self._closing = threading.RLock(), threading.Event()
        else:
            self.inherited = True


def _after_fork() -> None:
    global _handles
    _handles = _fresh_handles()
    for guard in _guards:
        guard._after_fork()


os.register_at_fork(after_in_child=_after_fork)
