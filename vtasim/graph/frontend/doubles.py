"""Double precision. The host computes in it, and only the work that VTA takes is narrowed."""

import dataclasses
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


def cast(b: Builder, name: str, dtype: str) -> str:
    return dataclasses.replace(b, label="Cast").part("Cast", name, to=types.CODES[dtype])


class Doubles:
    """A model's float64 tensors, and their float32 forms."""

    def __init__(self) -> None:
        self._narrowed: dict[str, str] = {}
        #: Those that were computed in float32, and so lose nothing by going back.
        self._widened: set[str] = set()

    def suits_float32(self, b: Builder, doubles: Collection[str]) -> bool:
        """Whether the node is a product, or work after one that VTA may fuse with it."""
        kind, constants = full_type(b.proto), b.graph.constants
        if kind in kernels.REGISTERED:
            return True
        computed = {name for name in doubles if name not in constants}
        keeps_type = kind in CONVERTERS and b.attrs.keys().isdisjoint(types.TYPE_ATTRIBUTES)
        follows_product = keeps_type and computed <= self._widened
        if not computed or not (kind in _PRODUCTS or follows_product):
            return False
        peaks = (np.abs(constants[name]).max(initial=0) for name in doubles if name in constants)
        return all(peak == 0 or _LEAST_PEAK < peak < _MOST_PEAK for peak in peaks)

    def narrowed(self, b: Builder, name: str) -> str:
        if name not in self._narrowed:
            self._narrowed[name] = cast(b, name, "float32")
        return self._narrowed[name]

    def widened(self, b: Builder, name: str) -> str:
        if not name or b.dtype(name) != "float32":
            return name
        wide = cast(b, name, "float64")
        self._narrowed[wide] = name
        self._widened.add(wide)
        return wide
