"""Running calls as workers come free: in this process, or in processes of their own."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import TypeVar

from vtasim.errors import TuningError

Item = TypeVar("Item")
Value = TypeVar("Value")

#: How often a worker looks whether its parent is still there.
_WATCH_SECONDS = 0.25


class WorkerDied(Exception):
    """The process that ran a call ended without an answer."""


class Runner(ABC):
    #: How many calls run at once.
    slots = 1

    @abstractmethod
    def _submit(self, function: Callable[[Item], Value], item: Item) -> futures.Future[Value]: ...

    @abstractmethod
    def close(self) -> None: ...

    def call(self, function: Callable[[Item], Value], item: Item) -> Value:
        """Run one call wherever it finds the devices that the workers will find."""
        return function(item)

    def _check_health(self) -> None:  # noqa: B027
        """Called during a long wait. Raises if the wait would never end."""

    def _result(self, future: futures.Future[Value]) -> Value | WorkerDied:
        return future.result()

    def each(
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Value | WorkerDied]]:
        """Each item with its result, as they finish. Items are taken only as they are needed."""
        waiting, suspects = iter(items), deque[Item]()
        running: dict[futures.Future[Value], Item] = {}
        # A second call for each worker saves it waiting for us between calls.
        most = 2 * self.slots if self.slots > 1 else 1
        while True:
            for item in islice(waiting, most - len(running)):
                running[self._submit(function, item)] = item
            if not running:
                break
            for future in self._finished(running):
                item = running.pop(future)
                if isinstance(future.exception(), BrokenProcessPool):
                    suspects.append(item)
                else:
                    yield item, self._result(future)
        for item in suspects:  # Alone this time, so that one call cannot take others with it.
            (future,) = self._finished([self._submit(function, item)])
            died = isinstance(future.exception(), BrokenProcessPool)
            yield item, WorkerDied("its worker process died twice") if died else future.result()

    def _finished(self, running: Iterable[futures.Future[Value]]) -> list[futures.Future[Value]]:
        while not (done := futures.wait(running, 1.0, futures.FIRST_COMPLETED).done):
            self._check_health()
        if any(future.cancelled() for future in done):
            raise TuningError("the cluster dropped the job; run it again to resume")
        # Results before errors, so that those are logged before one of these ends the job.
        return sorted(done, key=lambda future: future.exception() is not None)


class InProcess(Runner):
    def _submit(self, function: Callable[[Item], Value], item: Item) -> futures.Future[Value]:
        future = futures.Future[Value]()
        future.set_result(function(item))
        return future

    def close(self) -> None:
        pass


class Processes(Runner):
    """Workers are forked, so they start at once, and end when this process closes or dies."""

    def __init__(self, workers: int) -> None:
        self.slots = workers
        self._start()

    def call(self, function: Callable[[Item], Value], item: Item) -> Value:
        try:
            ForkingPickler.dumps(function)
        except Exception:
            raise TuningError(
                "workers cannot be sent this `device`; give a class, a module's function or a "
                "functools.partial of one, or workers=1"
            ) from None
        return function(item)

    def _start(self) -> None:
        self._hearing, self._telling = multiprocessing.Pipe(duplex=False)
        context, arguments = multiprocessing.get_context("fork"), (self._hearing, os.getpid())
        self._pool = futures.ProcessPoolExecutor(self.slots, context, _follow_parent, arguments)

    def _submit(self, function: Callable[[Item], Value], item: Item) -> futures.Future[Value]:
        try:
            with _forking:  # The first call forks the workers.
                return self._pool.submit(function, item)
        except BrokenProcessPool:
            self.close()
            self._start()
            return self._submit(function, item)

    def close(self) -> None:
        with self._hearing, self._telling:
            self._telling.send_bytes(b"")  # Nobody reads it, so every worker sees it.
            self._pool.shutdown()


#: Or one job's workers could inherit the pipe by which another's are seen to die.
_forking = threading.Lock()


def _follow_parent(hearing: Connection, parent: int) -> None:
    """The end of a pipe would not do: the workers of other threads' jobs hold it open too."""

    def exit_when_alone() -> None:
        while not hearing.poll(_WATCH_SECONDS) and os.getppid() == parent:
            pass
        os._exit(0)

    signal.set_wakeup_fd(-1)  # A Dask worker's event loop would take our signals for its own.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_when_alone, daemon=True).start()
