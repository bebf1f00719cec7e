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


def gates_by_head(gates: Any) -> Any:
    return by_head(gates, gates.shape[-1])


def mask_by_head(mask: Any, scores: Any) -> Any:
    return by_head(mask, mask.shape[-1] // scores.shape[-1])


@singledispatch
def shares_of(rows: Any) -> Any:
    """The softmax of each."""
    shares = np.exp(rows - np.max(rows, -1, keepdims=True))
    return shares / np.sum(shares, -1, keepdims=True)


def softmax(scores: Any, mask: Any = None, gates: Any = None, *, is_guarded: bool) -> Any:
    """From scores by head to shares side by side."""
    if gates is not None:
        scores = scores * gates_by_head(gates)
    if mask is not None:
        mask = mask_by_head(mask, scores)
        scores = scores + (np.maximum(mask, np.finfo(np.float32).min) if is_guarded else mask)
    shares = shares_of(scores.swapaxes(-2, -3))
    if is_guarded:
        shares = np.where(mask.swapaxes(-2, -3) > -np.inf, shares, np.float32(0))
    return shares.reshape(*shares.shape[:-2], -1)


def in_floats(node: ir.RowNode, x: Array, *others: Array) -> Any:
    match node:
        case ir.Norm(centres, epsilon, gain, bias):
            x = normalised(x, centres, epsilon)
            return x if gain is None else x * gain + bias
        case ir.Scores(heads, scale):
            keys = by_head(others[0], heads).swapaxes(-1, -2)
            scores = by_head(x * np.float32(scale), heads) @ keys
            return softmax(scores, *others[1:], is_guarded=node.is_guarded)
        case ir.Mix(heads):
            return side_by_side(by_head(x, heads) @ by_head(others[0], heads))
