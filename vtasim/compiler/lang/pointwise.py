"""Telling from its statements whether a kernel treats every value alike."""

from collections.abc import Container, Iterable

import numpy as np

from vtasim.compiler.lang.indices import Cover, Index
from vtasim.compiler.lang.ir import (
    Alu,
    Array,
    Load,
    MapLines,
    Pad,
    Product,
    ReduceLines,
    Ref,
    Store,
    Trace,
)
from vtasim.isa import Memory, Opcode
from vtasim.isa.table import RowMap


def is_pointwise(trace: Trace, inputs: Container[str]) -> bool:
    """Whether each value that it stores is one function of the `inputs`' values at that place.

    Then the order in which its tensors lie does not matter, so long as they all lie alike.
    """
    sites = trace.sites()
    loads = [site.statement for site in sites if isinstance(site.statement, Load)]
    uniform = {load.target.tile for load in loads if _is_uniform(load.source.array)}
    store, loops = sites[-1]
    if not isinstance(store, Store):
        return False
    output, place = store.destination.array.tensor, _spelt(store.destination.indices)

    def is_in_place(ref: Ref) -> bool:
        if ref.tile in uniform:
            return not ref.spans
        return _spelt(ref.indices) == _spelt(ref.tile.dims) == place

    for statement, around in sites:
        match statement:
            case Load(target=ref) if ref.tile in uniform:
                if statement.source.spans:
                    return False
                continue
            case Load(source=(array, indices, _)):
                is_alike = array.name in inputs and array.tensor == output
                is_alike &= not statement.transposed and _spelt(indices) == place
            case Product():
                is_alike = statement.opcode == Opcode.GEMM
            case Alu(op=op):
                is_alike = not op.row.mixes_lanes
            case MapLines(shape=shape, operand=operand):
                is_alike = not (shape.lanes or (operand and statement.map == RowMap.GROW))
            case Store():
                is_alike = statement is store
            case _:
                is_alike = not isinstance(statement, Pad | ReduceLines)
        if not (is_alike and around == loops and all(map(is_in_place, statement.refs))):
            return False
    return True


def _is_uniform(array: Array) -> bool:
    """Whether it is a table, or the language's own numbers: the same for every lane and row."""
    if array.data is None:
        return array.memory == Memory.TABLE
    elements = array.data.reshape(-1, *array.tensor.packed_shape[-2:])
    pattern = np.eye(elements.shape[-1]) if array.memory == Memory.WGT else 1
    return bool((elements == elements[:, :1, :1] * pattern).all())


def _spelt(indices: Iterable[Index]) -> list[object]:
    plain = (index.index if isinstance(index, Cover) else index for index in indices)
    return [(index.terms, index.constant) for index in plain]
