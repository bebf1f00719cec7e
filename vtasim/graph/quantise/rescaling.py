"""Choosing integers so that every rescale is a shift.

A scale is the value of one int8 step. A sum of products has the scale of its weights, so giving
each channel's weights the output's scale over a power of two makes the rescale exact.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vtasim.compiler.lang import MAX_SHIFT
from vtasim.graph.ir import UNBOUNDED, Array
from vtasim.graph.numeric.integer import INT8_MAX

#: Clips that mean the same whatever each channel's scale.
SCALE_FREE = (UNBOUNDED, (0, math.inf))
#: With this shift, an int8 factor gives a ratio of up to one to within half a step.
FACTOR_SHIFT = 7
_LARGEST_SUM = 2.0**30


class Weights(NamedTuple):
    """A layer's integer attributes, and the scales that its output turned out to have."""

    attrs: dict[str, Any]
    scales: Array


def _floor_log2(values: Array | float) -> Array:
    return np.asarray(np.floor(np.log2(values) + 1e-9).clip(-64, 64), np.int64)


def _round_together(steps: Array) -> Array:
    """Round so that the errors along the last axis, a filter's taps, add up to under half a step.

    Neighbouring pixels are alike, so that sum is most of what an output sees. The taps that
    were nearest to rounding the other way are the ones that do.
    """
    rounded: Array = np.rint(steps)
    errors = steps - rounded
    for _ in range(steps.shape[-1] // 2):
        excess = errors.sum(-1)
        filters = np.nonzero(np.abs(excess) > 0.5)
        if not len(filters[0]):
            break
        sign = np.sign(excess[filters])
        taps = (*filters, (errors[filters] * sign[:, None]).argmax(-1))
        rounded[taps] += sign
        errors[taps] -= sign
    return rounded


def finest_steps(kernel: Array, bias: Array, scales: Array) -> Array:
    """For each channel, the least weight scale with which neither weights nor sums overflow."""
    magnitudes = np.abs(kernel)
    largest_sums = magnitudes.sum((1, 2), np.float64) * 128 + np.abs(bias)
    finest = np.maximum(magnitudes.max((1, 2)) / INT8_MAX, largest_sums / _LARGEST_SUM)
    return np.asarray(finest.clip(scales * 2.0**-40))


def rounded_weights(
    kernel: Array, bias: Array, steps: Array, input_means: Array | None
) -> tuple[Array, Array]:
    """The weights as int8, and the bias in the same steps, not yet rounded."""
    exact = kernel / steps.astype(np.float32)[:, None, None]
    rounded, offsets = _round_together(exact).clip(-INT8_MAX, INT8_MAX), bias / steps
    if input_means is not None:  # Cancel the offset that rounding the weights leaves on average.
        offsets += ((exact - rounded).sum(2) * input_means).sum(1)
    return rounded.astype(np.int8), offsets


def rounded_bias(offsets: Array, own: Array) -> dict[str, Array]:
    """The bias as int32, and how much of that is there for the sake of `rounding`."""
    bias = np.rint(offsets)
    return {"bias": bias.astype(np.int32), "rounding": (bias - own).astype(np.float32)}


def quantise_weights(
    kernel: Array,
    bias: Array,
    scales: Array,
    *,
    adjustable: bool,
    input_means: Array | None = None,
    residual_scales: Array | None = None,
    leak: int = 0,
) -> Weights:
    """`kernel` is [outputs, inputs, taps], per int8 step of the input; the means are in steps.

    If `adjustable`, each of the output's `scales` may grow a little to make a factor exact.
    """
    finest = finest_steps(kernel, bias, scales)
    needed = finest if residual_scales is None else np.maximum(finest, residual_scales / INT8_MAX)
    scales = np.maximum(scales, needed if adjustable else needed.max())

    attrs: dict[str, Any] = {"leak": leak} if leak else {}
    if residual_scales is None:
        shift = int((_floor_log2(scales / finest).min() - MAX_SHIFT).clip(0, MAX_SHIFT))
    else:
        shift = int(min(FACTOR_SHIFT, _floor_log2(scales / needed).min()))
        factors = residual_scales / scales * 2**shift
        if adjustable:
            exact = np.floor(factors + 1e-9)
            usable = exact > 0.8 * factors
            scales = scales * np.where(usable, factors / exact.clip(1), 1)
            factors = np.where(usable, exact, factors)
        attrs["residual_factors"] = np.rint(factors).astype(np.int8)
    shifts = (_floor_log2(scales / finest) - shift).clip(0, MAX_SHIFT)
    # Past this, the half that rounds the result would itself crowd the accumulator.
    shifts = np.minimum(shifts, 29 - shift)
    step = scales / 2.0 ** (shifts + shift)

    rounded, offsets = rounded_weights(kernel, bias, step, input_means)
    # A leak rounds its own result, so the bias then rounds only the shift before it.
    half = (1 << (shifts + (0 if leak else shift))) // 2
    attrs |= {
        "kernel": rounded,
        **rounded_bias(offsets + half, bias / step),
        "shifts": shifts.astype(np.int32),
        "shift": shift,
    }
    return Weights(attrs, scales)


def quantise_ratios(
    ratios: Sequence[float], max_shift: int = MAX_SHIFT, max_factor: int = INT8_MAX
) -> tuple[tuple[int, ...], int, float]:
    """Factors and a shift for these ratios of input to output scales, and the output's growth.

    The growth is chosen to make the largest ratio exact. It is never below one, which would make
    the output saturate: a ratio too small for `max_shift` gets no factor, and the sum is zero.
    """
    largest = max(ratios)
    shift = int(_floor_log2(max_factor / largest).clip(0, max_shift))
    factor = min(max_factor, math.floor(largest * 2**shift + 1e-9))
    growth = largest * 2**shift / factor if factor else 1.0
    return tuple(round(ratio * 2**shift / growth) for ratio in ratios), shift, growth


def integer_bounds(bounds: tuple[float, float], scale: float) -> dict[str, int]:
    low, high = np.rint(np.divide(bounds, scale).clip(-128, INT8_MAX))
    if bounds[0] > 0:  # Such a clip is there to keep zero from a logarithm or a division.
        low, high = max(low, 1), max(high, 1)
    return {"low": int(low), "high": int(high)}
