"""Spreading work over this machine's cores."""

from __future__ import annotations

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from vtasim.errors import VtaError
from vtasim.isa.stopping import stopped_by

Tool = TypeVar("Tool")
Item = TypeVar("Item")
Value = TypeVar("Value")

MAX_WORKERS = 256


def local_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return min(MAX_WORKERS, len(affinity(0)) if affinity else os.cpu_count() or 1)


def worker_count(asked: int | None, error: type[VtaError] = VtaError) -> int:
    """By default, one for each core."""
    workers = local_cores() if asked is None else asked
    if not 1 <= workers <= MAX_WORKERS:
        raise error(f"cannot use {workers} workers; give 1 to {MAX_WORKERS}")
    return workers


def in_threads(
    work: Callable[[Tool, Item], Value],
    items: Sequence[Item],
    open_tool: Callable[[], AbstractContextManager[Tool]],
    threads: int,
) -> Generator[tuple[Item, Value], None, None]:
    """Each item with its result, as they finish. Every thread opens a tool, such as a device.

    The first error ends the work, as closing the generator does, and stops the devices' runs.
    """
    waiting, stop = deque(items), threading.Event()
    finished = queue.SimpleQueue[tuple[Item, Value] | BaseException]()

    def serve() -> None:
        try:
            with stopped_by(stop), open_tool() as tool:
                while not stop.is_set():
                    try:
                        item = waiting.popleft()
                    except IndexError:
                        return
                    finished.put((item, work(tool, item)))
        except BaseException as error:
            finished.put(error)

    # As daemons they let a second Ctrl-C end the process, even while one waits for a lease.
    crew = [threading.Thread(target=serve, daemon=True) for _ in items[:threads]]
    for thread in crew:
        thread.start()
    try:
        for _ in items:
            if isinstance(result := finished.get(), BaseException):
                raise result
            yield result
    finally:
        stop.set()
        for thread in crew:
            thread.join()
