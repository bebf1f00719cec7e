"""Double precision. The host computes in it, and only the work that VTA takes is narrowed."""

from collections.abc import Collection

import numpy as np

from vtasim.graph.frontend import types
from vtasim.graph.frontend.builder import CONVERTERS, Builder
from vtasim.graph.frontend.support import full_type
from vtasim.graph.reference import kernels

_PRODUCTS = {
    *("Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul"),
    *(f"com.microsoft.Fused{op}" for op in ("Conv", "Gemm", "MatMul")),
}
#: The peaks of constants that may be narrowed. Beside a larger offset, float32 keeps under 8 bits
#: of a value near one, and products of smaller factors underflow.
_LEAST_PEAK, _MOST_PEAK = 2.0**-60, 2.0**16


def suits_float32(b: Builder, doubles: Collection[str]) -> bool:
    """Whether the node is a product, or work after one that VTA may fuse with it."""
    kind, constants = full_type(b.proto), b.graph.constants
    if kind in kernels.REGISTERED:
        return True
    computed = {name for name in doubles if name not in constants}
    keeps_type = kind in CONVERTERS and b.attrs.keys().isdisjoint(types.TYPE_ATTRIBUTES)
    follows_product = keeps_type and computed <= b.draft.widened
    if not computed or not (kind in _PRODUCTS or follows_product):
        return False
    peaks = (np.abs(constants[name]).max(initial=0) for name in doubles if name in constants)
    return all(peak == 0 or _LEAST_PEAK < peak < _MOST_PEAK for peak in peaks)


def narrowed(b: Builder, name: str) -> str:
    if name not in b.draft.narrowed:
        b.draft.narrowed[name] = b.cast(name, "float32")
    return b.draft.narrowed[name]


def widened(b: Builder, name: str) -> str:
    if not name or b.dtype(name) != "float32":
        return name
    wide = b.cast(name, "float64")
    b.draft.narrowed[wide] = name
    b.draft.widened.add(wide)
    return wide
