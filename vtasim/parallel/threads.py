"""Spreading work over threads, each with a device of its own."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from vtasim.isa.stopping import stopped_by

Tool = TypeVar("Tool")
Item = TypeVar("Item")
Value = TypeVar("Value")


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
