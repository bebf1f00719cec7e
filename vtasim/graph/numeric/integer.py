"""Into and out of int8, with a scale that calibration has fixed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from vtasim.graph.errors import InputError
from vtasim.graph.ir import Array

INT8_MAX = 127
#: This many int8 products add up to at most 2**24, which float32 counts to exactly.
_MAX_FLOAT32_DEPTH = 1024


def require_finite(x: Array) -> None:
    if not np.isfinite(x).all():
        raise InputError(
            "its values include NaN or infinity, which VTA cannot hold; "
            "replace those, or pin the layer to the host"
        )


def to_int8(x: Array, scales: Array | float, zero: Array | int = 0) -> Array:
    steps: Array = np.multiply(x, np.float32(1) / scales, dtype=np.float32)
    if np.any(zero):
        steps = np.rint(steps) + np.float32(zero)
    # fmax turns a NaN into a number, which the cast would do differently on each processor.
    np.fmax(np.rint(steps, out=steps), -128, out=steps)
    return np.minimum(steps, INT8_MAX, out=steps).astype(np.int8)


def narrow(x: Array, shift: int, low: int = -128, high: int = INT8_MAX) -> Array:
    return (x >> shift).clip(low, high).astype(np.int8)


def requantise(sums: Array, multipliers: Array, zero_point: int, low: int, high: int) -> Array:
    """float64 holds a sum times a float32 multiplier exactly, unless the result is clipped."""
    rounded = np.rint(sums * multipliers.astype(np.float64))
    return np.asarray((rounded + zero_point).clip(low, high), np.int8)


def leak_of(slope: float) -> int:
    """A leaky ReLU's slope in 256ths."""
    return round(slope * 256)


def leaky(x: Array, leak: int, shift: int) -> Array:
    """The slope's product rounds to the nearest, unless a `shift` that rounds is still to come."""
    return np.asarray(np.maximum(x, (x * leak + (0 if shift else 128)) >> 8))


def exact_product(rows: Array, kernel: Array) -> Array:
    """`rows @ kernel.T` for int8. Floats hold every such sum exactly, and are far quicker."""
    exact = "float32" if rows.shape[-1] <= _MAX_FLOAT32_DEPTH else "float64"
    sums: Array = rows.astype(exact) @ kernel.astype(exact).swapaxes(-1, -2)
    return sums.astype(np.int32)


def narrow_product(attrs: Mapping[str, Any], buffers: Mapping[str, Array]) -> Array:
    """What a dense layer's program gives, with its own kernel or one that the host writes."""
    kernel = attrs["kernel"] if "kernel" in attrs else buffers["kernel"][..., 0, 0]
    sums = exact_product(buffers["data"], kernel).astype(np.int64)
    return narrow((sums + attrs["bias"]) >> attrs["shifts"], attrs["shift"])
