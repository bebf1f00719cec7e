"""Telling from its statements whether a kernel treats every value alike."""

from __future__ import annotations

from collections.abc import Container, Iterable

from vtasim.compiler.lang.indices import Index
from vtasim.compiler.lang.ir import Alu, Assign, Clear, Load, Store, Trace
from vtasim.isa import Memory


def is_pointwise(trace: Trace, inputs: Container[str]) -> bool:
    """Whether each value that it stores is one function of the `inputs`' values at that place.

    Then the order in which its tensors lie does not matter, so long as they all lie alike.
    """
    # A table is the same for every place, so it may be loaded anywhere.
    sites = [site for site in trace.sites() if site.statement.target.tile.memory != Memory.TABLE]
    store, loops = sites[-1]
    if not isinstance(store, Store) or store.records:
        return False
    output, place = store.destination.array.tensor, _spelt(store.destination.indices)
    for statement, around in sites:
        is_known = isinstance(statement, Alu | Assign | Clear) or statement is store
        if isinstance(statement, Load):
            array, indices, _ = statement.source
            is_known = array.name in inputs and array.tensor == output and _spelt(indices) == place
        refs = (ref for ref in statement.refs if ref.tile.memory != Memory.TABLE)
        if (
            not is_known
            or around != loops
            or any(_spelt(ref.indices) != place or _spelt(ref.tile.dims) != place for ref in refs)
        ):
            return False
    return True


def _spelt(indices: Iterable[Index]) -> list[object]:
    return [(index.terms, index.constant) for index in indices]
