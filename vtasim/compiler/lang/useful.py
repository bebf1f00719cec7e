"""How many of a kernel's products are useful, as opposed to those of the zeros that fill blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang.indices import Index, Span
from vtasim.compiler.lang.ir import Load, Loop, Product, Slice, Store, Tile, Trace, spans_of
from vtasim.compiler.operator import OUTPUT
from vtasim.isa import Opcode

#: The axes within an element: its rows, the lanes that are read, and those that are written.
_ROW, _READ, _WRITTEN = "row", "read", "written"
#: Some axes, and at which of their positions a value lies inside its tensor.
_Mask = tuple[list[Span | str], NDArray[np.bool_]]


def useful_multiplies(trace: Trace) -> int:
    """Those whose input, weight and result all lie inside their tensors.

    A window that slides over an image's border counts whole, as is usual for a convolution.
    """
    sites = trace.sites()
    sources = {load.target.tile: load for load, _ in sites if isinstance(load, Load)}
    stores = (store for store, _ in sites if isinstance(store, Store) and store.byte != 1)
    stored = [store.destination for store in stores if store.destination.array.name == OUTPUT]
    return sum(
        _of_product(trace, product, loops, sources, stored)
        for product, loops in sites
        if isinstance(product, Product)
    )


def _of_product(
    trace: Trace,
    product: Product,
    loops: tuple[Loop, ...],
    sources: dict[Tile, Load],
    stored: list[Slice],
) -> int:
    data, weights = sources[product.inp.tile].source, sources[product.wgt.tile].source
    is_matrix, block = product.opcode == Opcode.GEMM, trace.config.block
    if (constants := weights.array.data) is not None:
        matrix = constants.reshape(-1, block, block)[weights.indices[0].constant]
        if not is_matrix or np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
            return 0  # It only carries values to the accumulator.

    written, own = _WRITTEN if is_matrix else _READ, set(product.target.spans)
    masks = [*_masks(data, (_ROW, _READ), lambda _, is_blocked: is_blocked)]
    if is_matrix:  # Other weights are rearranged within their elements.
        within = (_READ, written) if sources[product.wgt.tile].transposed else (written, _READ)
        masks += _masks(weights, within, lambda *_: True)
    results = [place for place in stored if own.intersection(place.spans)]
    if len(results) == 1:
        masks += _masks(results[0], (_ROW, written), lambda index, _: _is_of(index, own))

    spans = {span for ref in product.refs for span in ref.spans}
    covered = {moving for span in spans for moving in span.loop_spans}
    spans.update(span for span in spans_of(loops) if span not in covered)
    sizes: dict[Span | str, int] = {span: span.extent for span in spans}
    return _count(masks, sizes | {_ROW: trace.config.batch, _READ: block, written: block})


def _is_of(index: Index, spans: set[Span]) -> bool:
    return bool(index.spans) and spans.issuperset(index.spans)


def _masks(
    part: Slice, within: tuple[str, str], counts: Callable[[Index, bool], bool]
) -> Iterator[_Mask]:
    """One for each axis on which the slice leaves its tensor. `within` names the blocked two.

    `counts` says whether an axis matters, from its index and whether it is blocked.
    """
    tensor = part.array.tensor
    cuts = dict(zip(tensor.cuts(), part.array.packed_shape[-2:], strict=True))
    names = dict(zip(cuts, within, strict=True))
    for axis, (index, size) in enumerate(zip(part.indices, tensor.shape, strict=True)):
        block = cuts.get(axis, 1)
        if (index.lowest < 0 or (index.highest + 1) * block > size) and counts(index, axis in cuts):
            places = _positions(index)[..., None] * block + np.arange(block)
            inside, axes = (places >= 0) & (places < size), list[Span | str](index.spans)
            yield ([*axes, names[axis]], inside) if axis in cuts else (axes, inside[..., 0])


def _positions(index: Index) -> NDArray[np.int64]:
    """With an axis for each of its spans."""
    ranges = np.ix_(*(np.arange(span.first, span.last + 1) for span in index.spans))
    return np.asarray(index.start(dict(zip(index.spans, ranges, strict=True)).__getitem__))


def _count(masks: list[_Mask], sizes: dict[Span | str, int]) -> int:
    """The positions on all these axes at which every mask holds."""
    labels = {axis: at for at, axis in enumerate({axis for axes, _ in masks for axis in axes})}
    operands: list[Any] = []
    for axes, inside in masks:
        operands += inside.astype(np.int64), [labels[axis] for axis in axes]
    masked = int(np.einsum(*operands, [], optimize=True)) if masks else 1
    return masked * math.prod(size for axis, size in sizes.items() if axis not in labels)
