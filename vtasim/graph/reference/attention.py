"""Norms and attention in floats."""

from functools import singledispatch
from typing import Any

import numpy as np

from vtasim.graph import ir
from vtasim.graph.ir import Array


def by_head(x: Array, heads: int) -> Array:
    """From `[..., tokens, heads x width]` to `[..., heads, tokens, width]`."""
    return x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)


def side_by_side(x: Array) -> Array:
    """The reverse."""
    return x.swapaxes(-2, -3).reshape(*x.shape[:-3], x.shape[-2], -1)


@singledispatch
def normalised(x: Any, centres: bool, epsilon: float) -> Any:
    width = np.float32(x.shape[-1])
    if centres:
        x = x - np.sum(x, -1, keepdims=True) / width
    return x / np.sqrt(np.sum(x * x, -1, keepdims=True) / width + np.float32(epsilon))


def masked(scores: Any, mask: Any) -> Any:
    """`scores` are by head, and the mask's heads are side by side."""
    return scores + by_head(mask, mask.shape[-1] // scores.shape[-1])


@singledispatch
def shares_of(rows: Any) -> Any:
    """The softmax of each."""
    shares = np.exp(rows - np.max(rows, -1, keepdims=True))
    return shares / np.sum(shares, -1, keepdims=True)


def softmax(scores: Any) -> Any:
    """From scores by head to shares side by side."""
    shares = shares_of(scores.swapaxes(-2, -3))
    return shares.reshape(*shares.shape[:-2], -1)


def in_floats(node: ir.RowNode, x: Array, *others: Array) -> Any:
    match node:
        case ir.Norm(centres, epsilon, gain, bias):
            x = normalised(x, centres, epsilon)
            return x if gain is None else x * gain + bias
        case ir.Scores(heads, scale):
            keys = by_head(others[0], heads).swapaxes(-1, -2)
            scores = by_head(x * np.float32(scale), heads) @ keys
            return softmax(masked(scores, others[1]) if others[1:] else scores)
        case ir.Mix(heads):
            return side_by_side(by_head(x, heads) @ by_head(others[0], heads))
