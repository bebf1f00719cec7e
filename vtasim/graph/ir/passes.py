"""Running a list of passes. A pass is a function from one state to the next, known by its name."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Protocol, TypeVar

from vtasim.errors import ModelError
from vtasim.graph.ir import Graph
from vtasim.graph.ir.verifier import verify


class HasGraph(Protocol):
    @property
    def graph(self) -> Graph: ...


State = TypeVar("State", bound=HasGraph)
#: It is given each pass's name and result, whose text is its `str`.
WATCHER = ContextVar[Callable[[str, object], None] | None]("watcher", default=None)


def run_passes(passes: Iterable[Callable[[State], State]], state: State) -> State:
    """Each graph that a pass makes is verified, so a fault is found where it was made."""
    for each in passes:
        before, state = state.graph, each(state)
        if watcher := WATCHER.get():
            watcher(each.__name__, state)
        try:
            if state.graph is not before:
                verify(state.graph)
        except ValueError as error:
            raise ModelError(
                f"the pass {each.__name__} left the graph malformed, at {error}. That is a fault "
                f"in vtasim; please report it, with what --print-after {each.__name__} shows"
            ) from None
    return state
