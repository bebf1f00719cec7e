"""A leaky ReLU from shifts, adds and a maximum, since the published ALU cannot multiply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

#: A leak is the slope for negative values, in 256ths.
LEAK_BITS = 8
MAX_LEAK = (1 << LEAK_BITS) - 1


def leaky(x: Any, leak: int, maximum: Callable[[Any, Any], Any]) -> Any:
    """`maximum(x, x * leak / 256)` for a tile or an array. Each shift rounds down.

    It works from the lowest bit of `leak` up, so that nothing grows past twice `x`.
    """
    lowest, *others = (bit for bit in range(LEAK_BITS) if leak >> bit & 1)
    scaled, place = x, lowest
    for bit in others:
        scaled, place = (scaled >> (bit - place)) + x, bit
    return maximum(x, scaled >> (LEAK_BITS - place))
