"""Choosing a layer's integers for a design whose stores requantise.

The rescale is then a multiplier, not a shift, so every channel's weights can use all of int8.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from vtasim.graph.ir import Array
from vtasim.graph.quantise.rescaling import finest_steps, rounded_bias, rounded_weights
from vtasim.isa import Config

#: A residual's factor stays well within 24 bits, and its product within the sum's 32.
_LARGEST_FACTOR = 1 << 22


def can_requantise(config: Config, has_residual: bool) -> bool:
    """A residual must be scaled to the sums' fine steps, which takes more than an int8 factor."""
    return "requantise" in config.extensions and ("scale" in config.extensions or not has_residual)


def requantised_weights(
    kernel: Array, bias: Array, scales: Array, means: Array | None, residual_scales: Array | None
) -> dict[str, Any]:
    """The arguments are those of `rescaling.quantise_weights`. The output gets just `scales`."""
    steps, attrs = finest_steps(kernel, bias, scales), dict[str, Any]()
    if residual_scales is not None:  # The weights' steps grow a little, to make the factors whole.
        ratios = np.minimum(residual_scales / steps, _LARGEST_FACTOR)
        factors = np.where(ratios < 1, np.rint(ratios), np.floor(ratios))
        steps = np.where(ratios < 1, steps, residual_scales / factors.clip(1))
        attrs["residual_factors"] = factors.astype(np.int32)
    rounded, offsets = rounded_weights(kernel, bias, steps, means)
    multipliers = (steps / scales).clip(max=_LARGEST_FACTOR).astype(np.float32)
    integers = {"kernel": rounded, **rounded_bias(offsets, bias / steps)}
    return attrs | integers | {"multipliers": multipliers}
