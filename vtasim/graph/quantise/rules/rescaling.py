"""Choosing a layer's integers.

A scale is the value of one int8 step. A sum of products has the scale of its weights, so giving
each channel's weights the output's scale over a power of two makes the rescale a shift. On a
design whose stores requantise it is a multiplier, so every channel's weights can use all of int8.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vtasim._native import rounding
from vtasim.compiler.lang import MAX_SHIFT
from vtasim.graph.ir import INT8_MAX, INT8_MIN, Array, Rescale
from vtasim.isa import Config

#: With this shift, an int8 factor gives a ratio of up to one to within half a step.
FACTOR_SHIFT = 7
_LARGEST_SUM = 2.0**30
#: A residual's factor stays well within 24 bits, and its product within the sum's 32.
_LARGEST_FACTOR = 1 << 22


class Weights(NamedTuple):
    """`kernel` is [outputs, inputs, taps] for each int8 step of the input, and `means` in steps."""

    kernel: Array
    bias: Array
    means: Array | None = None
    residual_scales: Array | None = None


class Integers(NamedTuple):
    """With the scales that the output turned out to have, which may be above those wanted."""

    kernel: Array
    rescale: Rescale
    scales: Array


def integers_for(
    config: Config, weights: Weights, scales: Array, uniform: bool, leak: int = 0
) -> Integers:
    # A residual must be scaled to the sums' fine steps, which takes more than an int8 factor.
    needed = {"requantise"} if weights.residual_scales is None else {"requantise", "scale"}
    if needed.issubset(config.extensions) and not leak:
        return _by_multipliers(weights, scales)
    return by_shifts(weights, scales, uniform, leak)


def _floor_log2(values: Array | float) -> Array:
    return np.asarray(np.floor(np.log2(values) + 1e-9).clip(-64, 64), np.int64)


def _round_filters(kernel: Array, steps: Array) -> tuple[Array, Array]:
    """As int8, and what that took from each filter. A filter's taps are rounded together."""
    if kernel.shape[2] == 1:
        exact = kernel / steps[:, None, None]
        rounded = np.rint(exact)
        exact -= rounded.clip(-INT8_MAX, INT8_MAX, out=rounded)
        return rounded.astype(np.int8), exact[..., 0]
    integers, leftovers = np.empty(kernel.shape, np.int8), np.empty(kernel.shape[:2], np.float32)
    rounding.round_filters(np.ascontiguousarray(kernel, np.float32), steps, integers, leftovers)
    return integers, leftovers


def _finest_steps(weights: Weights, scales: Array) -> Array:
    """For each channel, the least weight scale with which neither weights nor sums overflow."""
    magnitudes = np.abs(weights.kernel)
    largest_sums = magnitudes.sum((1, 2), np.float64) * 128 + np.abs(weights.bias)
    finest = np.maximum(magnitudes.max((1, 2)) / INT8_MAX, largest_sums / _LARGEST_SUM)
    return np.asarray(finest.clip(scales * 2.0**-40))


def _rounded(weights: Weights, steps: Array, half: Array | int = 0) -> tuple[Array, Rescale]:
    """The weights as int8, and the bias in the same steps, with `half` added to it."""
    rounded, leftovers = _round_filters(weights.kernel, steps.astype(np.float32))
    own = weights.bias / steps
    # Cancel the offset that rounding the weights leaves on average.
    offsets = 0 if weights.means is None else (leftovers * weights.means).sum(1)
    bias = np.rint(own + offsets + half)
    return rounded, Rescale(bias.astype(np.int32), (bias - own).astype(np.float32))


def _by_multipliers(weights: Weights, scales: Array) -> Integers:
    steps, factors = _finest_steps(weights, scales), None
    if weights.residual_scales is not None:  # The steps grow a little, to make the factors whole.
        ratios = np.minimum(weights.residual_scales / steps, _LARGEST_FACTOR)
        factors = np.where(ratios < 1, np.rint(ratios), np.floor(ratios)).astype(np.int32)
        steps = np.where(ratios < 1, steps, weights.residual_scales / factors.clip(1))
    kernel, rescale = _rounded(weights, steps)
    multipliers = (steps / scales).clip(max=_LARGEST_FACTOR).astype(np.float32)
    rescale = rescale._replace(multipliers=multipliers, residual_factors=factors)
    return Integers(kernel, rescale, scales)


def by_shifts(weights: Weights, scales: Array, uniform: bool, leak: int = 0) -> Integers:
    """Unless they are to be `uniform`, each of the `scales` may grow to make a factor exact."""
    finest, residual, factors = _finest_steps(weights, scales), weights.residual_scales, None
    needed = finest if residual is None else np.maximum(finest, residual / INT8_MAX)
    scales = np.maximum(scales, needed.max() if uniform else needed)
    if residual is None:
        shift = int((_floor_log2(scales / finest).min() - MAX_SHIFT).clip(0, MAX_SHIFT))
    else:
        shift = int(min(FACTOR_SHIFT, _floor_log2(scales / needed).min()))
        ratios = residual / scales * 2**shift
        if not uniform:
            exact = np.floor(ratios + 1e-9)
            usable = exact > 0.8 * ratios
            scales = scales * np.where(usable, ratios / exact.clip(1), 1)
            ratios = np.where(usable, exact, ratios)
        factors = np.rint(ratios).astype(np.int8)
    shifts = (_floor_log2(scales / finest) - shift).clip(0, MAX_SHIFT)
    # Past this, the half that rounds the result would itself crowd the accumulator.
    shifts = np.minimum(shifts, 29 - shift)
    # A leak rounds its own result, so the bias then rounds only the shift before it.
    half = (1 << (shifts + (0 if leak else shift))) // 2
    kernel, rescale = _rounded(weights, scales / 2.0 ** (shifts + shift), half)
    rescale = rescale._replace(shifts=shifts.astype(np.int32), shift=shift, leak=leak)
    return Integers(kernel, rescale._replace(residual_factors=factors), scales)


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


def clipped(rescale: Rescale, bounds: tuple[float, float], scale: float) -> Rescale:
    low, high = np.rint(np.divide(bounds, scale).clip(INT8_MIN, INT8_MAX))
    if bounds[0] > 0:  # Such a clip is there to keep zero from a logarithm or a division.
        low, high = max(low, 1), max(high, 1)
    return rescale._replace(low=int(low), high=int(high))
