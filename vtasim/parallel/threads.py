"""Spreading work over threads, each with a device of its own."""

from __future__ import annotations

import contextlib
import itertools
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

from vtasim.isa.stopping import stopped_by

Tool = TypeVar("Tool")
Item = TypeVar("Item")
Value = TypeVar("Value")

#: Each thread may have this many items waiting for it, or for their turn to be given back.
_AHEAD = 3


def in_threads(
    work: Callable[[Tool, Item], Value],
    items: Iterable[Item],
    open_tool: Callable[[], AbstractContextManager[Tool]],
    threads: int,
) -> Generator[tuple[Item, Value], None, None]:
    """Each item with its result, as a loop would give them: in order, up to the first error.

    Every thread opens a tool, such as a device. The first item goes alone, in the caller's thread,
    and fills the caches that the rest share. An error ends the work, as closing the generator
    does, and stops the devices' runs.
    """
    rest = iter(items)
    for first in itertools.islice(rest, 1):
        crew = _Crew(work, [open_tool] * (threads - 1))
        # The first tool closes before the crew does, since a thread may be waiting for its device.
        with contextlib.closing(crew), open_tool() as tool:
            for item in itertools.chain([first], rest if threads == 1 else ()):
                yield item, work(tool, item)
            with crew.borrowing(tool):
                yield from crew.results(rest, _AHEAD * threads)


def mapped(
    work: Callable[[Item], Value], items: Iterable[Item], threads: int
) -> Generator[Value, None, None]:
    """The results of `in_threads`, for work that needs no tool."""
    pairs = in_threads(lambda _, item: work(item), items, contextlib.nullcontext, threads)
    with contextlib.closing(pairs):
        yield from (value for _, value in pairs)


class _Crew(Generic[Tool, Item, Value]):
    """It gains a thread for each item, until it has one for each way to open a tool."""

    def __init__(
        self,
        work: Callable[[Tool, Item], Value],
        openers: Iterable[Callable[[], AbstractContextManager[Tool]]],
    ) -> None:
        self._work, self._openers, self._stop = work, deque(openers), threading.Event()
        self._threads: list[threading.Thread] = []
        self._waiting = queue.SimpleQueue[tuple[int, Item] | None]()
        #: An item's place, its result and its error. A tool that fails has no place.
        self._finished = queue.SimpleQueue[tuple[int | None, Any, BaseException | None]]()
        self._early: dict[int | None, tuple[Any, BaseException | None]] = {}

    @contextlib.contextmanager
    def borrowing(self, tool: Tool) -> Iterator[None]:
        """Its first thread uses a tool that is open already. The work ends with the block."""
        self._openers.appendleft(lambda: contextlib.nullcontext(tool))
        try:
            yield
        finally:
            self._dismiss(self._threads[:1])

    def results(self, items: Iterator[Item], ahead: int) -> Iterator[tuple[Item, Value]]:
        started, failure = deque[tuple[int, Item]](), None
        for place in itertools.count():
            try:
                started.append((place, next(items)))
            except StopIteration:
                break
            except Exception as error:  # The items before it come first.
                failure = error
                break
            self._start(started[-1])
            if len(started) == ahead:
                yield self._result(*started.popleft())
        while started:
            yield self._result(*started.popleft())
        if failure:
            raise failure

    def _start(self, job: tuple[int, Item]) -> None:
        self._waiting.put(job)
        if self._openers:
            open_tool = self._openers.popleft()
            # As daemons they let a second Ctrl-C end the process, even while one waits for a lease.
            thread = threading.Thread(target=self._serve, args=[open_tool], daemon=True)
            thread.start()
            self._threads.append(thread)

    def _serve(self, open_tool: Callable[[], AbstractContextManager[Tool]]) -> None:
        try:
            with stopped_by(self._stop), open_tool() as tool:
                while (job := self._waiting.get()) and not self._stop.is_set():
                    try:
                        self._finished.put((job[0], self._work(tool, job[1]), None))
                    except Exception as error:
                        self._finished.put((job[0], None, error))
                        return
        except BaseException as error:
            self._finished.put((None, None, error))

    def _result(self, place: int, item: Item) -> tuple[Item, Value]:
        while place not in self._early and None not in self._early:
            at, value, error = self._finished.get()
            self._early[at] = value, error
        value, error = self._early.pop(place if place in self._early else None)
        if error:
            raise error
        return item, value

    def close(self) -> None:
        self._dismiss(self._threads)

    def _dismiss(self, awaited: list[threading.Thread]) -> None:
        """Tells every thread to end, and waits for these."""
        self._stop.set()
        for _ in self._threads:
            self._waiting.put(None)
        for thread in () if sys.is_finalizing() else awaited:  # Then none can run.
            thread.join()
