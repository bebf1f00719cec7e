"""A leaky ReLU from shifts, adds and a maximum, since the published ALU cannot multiply."""

from __future__ import annotations

from typing import Any

import numpy as np

from vtasim.compiler.lang import AccTile, maximum

#: A leak is the slope for negative values, in 256ths.
LEAK_BITS = 8
MAX_LEAK = (1 << LEAK_BITS) - 1


def leaky(x: AccTile, leak: int, rounding: bool) -> AccTile:
    """It works from the lowest bit of `leak` up, so that nothing grows past twice `x`.

    The bits that its shifts drop could never have carried, so it equals `leaky_reference`.
    """
    lowest, *others = (bit for bit in range(LEAK_BITS) if leak >> bit & 1)
    scaled, place = x, lowest
    for bit in others:
        scaled, place = (scaled >> (bit - place)) + x, bit
    last_shift = LEAK_BITS - place
    return maximum(x, (scaled + (rounding << last_shift) // 2) >> last_shift)


def leaky_reference(x: Any, leak: int, rounding: bool) -> Any:
    return np.maximum(x, (x * leak + (rounding << LEAK_BITS) // 2) >> LEAK_BITS)


def leaky_peak(x: Any, leak: int) -> Any:
    """A bound on what `leaky` holds on its way, with the sign of `x`."""
    growth = max(leak % (2 << bit) << LEAK_BITS - bit for bit in range(LEAK_BITS))
    return (x * growth >> LEAK_BITS) + np.sign(x) * (1 << LEAK_BITS)
