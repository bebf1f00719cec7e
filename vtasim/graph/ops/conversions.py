"""Where a tensor changes sides: from the host's floats to VTA's int8, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vtasim.graph.ir import Array, Shape, along
from vtasim.graph.numeric.integer import INT8_MAX, require_finite, to_int8
from vtasim.graph.numeric.unrounded import Recipe, follow
from vtasim.graph.ops.op import Converter, Op

#: A value is said to saturate if clipping takes over a tenth off it.
_SATURATING_STEPS = 1.1 * INT8_MAX


def quantise(x: Array, shape: Shape, scales: Array, zero: int = 0, lenient: bool = False) -> Array:
    """Only `vta-model-1` files are `lenient` with infinities and NaN."""
    if not lenient:
        require_finite(x)
    return to_int8(x.reshape(shape), along(scales, 1, 4), zero)


def dequantise(
    x: Array,
    *others: Array,
    recipes: Sequence[Recipe] = (),
    sources: Sequence[str] = (),
    **attrs: Any,
) -> Array:
    """With `recipes`, values at the ends of int8 are made again from the `others`, unclipped."""
    if recipes and (x.max() == INT8_MAX or x.min() == -128):
        unclipped = follow(recipes, dict(zip(sources, others, strict=True)))
        was_clipped = ((x == INT8_MAX) | (x == -128)) & (np.abs(unclipped - x) > 1)
        x = np.where(was_clipped, unclipped, x)
    return _scaled(x, **attrs)


def _scaled(x: Array, *_: Array, shape: Shape, scales: Array, zero: int = 0, **__: Any) -> Array:
    result: Array = (x - np.float32(zero) if zero else x) * along(scales, 1, 4)
    return result.reshape(shape)


def saturated_share(x: Array, scale: float) -> float:
    """How many of the values are well beyond int8 at this scale."""
    limit = scale * _SATURATING_STEPS
    if max(x.max(), -x.min()) <= limit:
        return 0.0
    return float(np.count_nonzero(np.abs(x) > limit) / x.size)


OPS = {"Dequantise": Op(dequantise, unrounded=_scaled), "Quantise": Op(quantise)}
IMPORTS: dict[str, Converter] = {}
