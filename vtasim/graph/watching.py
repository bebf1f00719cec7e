"""Seeing what a pass has made."""

import contextlib
from collections.abc import Callable, Iterator

from vtasim.errors import InputError
from vtasim.graph.ir.passes import WATCHER
from vtasim.graph.plan import passes as planning
from vtasim.graph.quantise import passes as quantising

PASS_NAMES = tuple(each.__name__ for each in (*quantising.PASSES, *planning.PASSES))
_ALL = "all"


@contextlib.contextmanager
def print_after(name: str, show: Callable[[str], object] = print) -> Iterator[None]:
    """While it is open, each run of the pass of this name, or of "all", shows its result as text.

    The last pass, "link", shows the executable.
    """
    wanted, shown = name.strip().lower().replace("-", "_"), []
    if wanted not in (*PASS_NAMES, _ALL):
        names = ", ".join(PASS_NAMES)
        raise InputError(f"there is no pass {name!r}; choose {_ALL}, or one of {names}")

    def watch(finished: str, result: object) -> None:
        if wanted in (finished, _ALL):
            show(f"# after {finished}\n{result}\n")
            shown.append(finished)

    token = WATCHER.set(watch)
    try:
        yield
    finally:
        WATCHER.reset(token)
    if not shown:
        raise InputError(
            f"the pass {wanted} never ran. A saved model or a topology is quantised already, and "
            f"a topology is not linked; try {_ALL}"
        )
