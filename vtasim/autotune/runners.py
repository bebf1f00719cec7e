"""Where trials run: in this process, on this machine's cores, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeVar

from vtasim.autotune.errors import TuningError
from vtasim.autotune.objective import Profile
from vtasim.autotune.trial import DeviceFactory, probe, release_device
from vtasim.isa import Config
from vtasim.schedules.records import Objective
from vtasim.workers import worker_count

Item = TypeVar("Item")
Value = TypeVar("Value")

_CLUSTER_SECONDS = 10.0
_NO_WORKERS_SECONDS = 30.0


class WorkerDied(Exception):
    """The process that ran a call ended without an answer."""


class Runner(ABC):
    #: How many calls run at once.
    slots = 1
    #: What a future raises when its worker died.
    _deaths: tuple[type[BaseException], ...] = ()

    @abstractmethod
    def _submit(self, function: Callable[[Item], Value], item: Item) -> futures.Future[Value]: ...

    @abstractmethod
    def close(self) -> None: ...

    def objective(
        self, open_device: DeviceFactory, asked: Profile | None, config: Config
    ) -> tuple[Objective, Profile]:
        """What the workers will find that their device measures."""
        return probe(open_device, asked, config)

    def _check_health(self) -> None:  # noqa: B027
        """Called during a long wait. Raises if the wait would never end."""

    def each(
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Value | WorkerDied]]:
        """Each item with its result, as they finish."""
        waiting, suspects = deque(items), deque[Item]()
        running: dict[futures.Future[Value], Item] = {}
        # A second call for each worker saves it waiting for us between calls.
        most = 2 * self.slots if self.slots > 1 else 1
        while waiting or running:
            while waiting and len(running) < most:
                item = waiting.popleft()
                running[self._submit(function, item)] = item
            for future in self._finished(running):
                item = running.pop(future)
                if isinstance(future.exception(), self._deaths):
                    suspects.append(item)
                else:
                    yield item, future.result()
        for item in suspects:  # Alone this time, so that one call cannot take others with it.
            (future,) = self._finished([self._submit(function, item)])
            died = isinstance(future.exception(), self._deaths)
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
        release_device()


class Processes(Runner):
    """Workers are forked, so they start at once, and end when this process closes or dies."""

    _deaths = (BrokenProcessPool,)

    def __init__(self, workers: int) -> None:
        self.slots = workers
        self._start()

    def objective(
        self, open_device: DeviceFactory, asked: Profile | None, config: Config
    ) -> tuple[Objective, Profile]:
        try:
            ForkingPickler.dumps(open_device)
        except Exception:
            raise TuningError(
                "workers cannot be sent this `device`; give a class, a module's function or a "
                "functools.partial of one, or workers=1"
            ) from None
        return super().objective(open_device, asked, config)

    def _start(self) -> None:
        self._lifeline = multiprocessing.Pipe(duplex=False)
        self._pool = futures.ProcessPoolExecutor(
            self.slots, multiprocessing.get_context("fork"), _follow_parent, self._lifeline
        )

    def _submit(self, function: Callable[[Item], Value], item: Item) -> futures.Future[Value]:
        try:
            return self._pool.submit(function, item)
        except BrokenProcessPool:
            self.close()
            self._start()
            return self._pool.submit(function, item)

    def close(self) -> None:
        for end in self._lifeline:
            end.close()
        self._pool.shutdown()


def _follow_parent(listening: Connection, parents_end: Connection) -> None:
    def exit_when_cut() -> None:
        with contextlib.suppress(EOFError):
            listening.recv_bytes()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parents_end.close()
    threading.Thread(target=exit_when_cut, daemon=True).start()


class Cluster(Runner):
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise TuningError(
                "a cluster needs Dask; install it with `uv sync --extra cluster` "
                "or `pip install 'vtasim[cluster]'`"
            ) from None
        dask: Any = distributed
        self._address, self._deaths = address, (dask.KilledWorker,)
        try:
            self._client = dask.Client(address, timeout=_CLUSTER_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise TuningError(
                f"cannot reach a Dask scheduler at {address}: {error}. "
                "Check the address, or start one with `dask scheduler`"
            ) from None
        self._executor = self._client.get_executor(pure=False)
        self._staffed_at = time.monotonic()
        try:
            while not self._count_threads():
                self._check_health()
                time.sleep(0.2)
        except BaseException:
            self.close()
            raise

    def objective(
        self, open_device: DeviceFactory, asked: Profile | None, config: Config
    ) -> tuple[Objective, Profile]:
        ((_, found),) = self.each(functools.partial(probe, open_device, asked), [config])
        if isinstance(found, WorkerDied):
            raise TuningError(
                "Dask's workers die on opening the device; check that they have this vtasim"
            )
        return found

    def _count_threads(self) -> int:
        try:
            threads = sum(self._client.nthreads().values())
        except Exception:  # Dask has several kinds for a scheduler that has gone.
            raise TuningError(
                f"lost the Dask scheduler at {self._address}; run the job again to resume"
            ) from None
        if threads:
            self.slots, self._staffed_at = threads, time.monotonic()
        return int(threads)

    def _check_health(self) -> None:
        if not self._count_threads() and time.monotonic() - self._staffed_at > _NO_WORKERS_SECONDS:
            raise TuningError(
                f"the cluster at {self._address} has no workers; "
                f"start some with `dask worker {self._address} --nthreads 1 --nworkers auto`"
            )

    def _submit(self, function: Callable[[Item], Value], item: Item) -> futures.Future[Value]:
        self._staffed_at = time.monotonic()
        try:
            future: futures.Future[Value] = self._executor.submit(function, item)
        except Exception:
            self._count_threads()
            raise
        return future

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._client.close(timeout=_CLUSTER_SECONDS)


def open_runner(workers: int | None, cluster: str | None) -> Runner:
    if cluster is not None:
        if workers is not None:
            raise TuningError("a cluster has its own workers; give --workers or --cluster")
        return Cluster(cluster)
    workers = worker_count(workers, TuningError)
    return InProcess() if workers == 1 else Processes(workers)
