"""The tensors of `ir/rows.py`: from floats and back, and as the planes of bytes that VTA holds."""

from typing import Any

import numpy as np

from vtasim.compiler.ops.row_tensors import BYTE, ROW_PEAK
from vtasim.graph import ir
from vtasim.graph.ir import Array, Shape
from vtasim.graph.reference.integer import require_finite
from vtasim.graph.reference.layers import patches_of
from vtasim.isa.rows import LEAST_WIDE, MOST_WIDE, OCTAVE, join_bytes, split_bytes

#: By the bytes of a value.
LIMITS = {1: (ir.INT8_MIN, ir.INT8_MAX), 2: (LEAST_WIDE, MOST_WIDE)}


def rounded(steps: Any, byte_count: int) -> Array:
    integers: Array = np.rint(steps).clip(*LIMITS[byte_count]).astype(f"i{byte_count}")
    return integers


def least_of(how: ir.ToRows) -> np.float32:
    """What lower floats are raised to. A mask's only mean that a key counts for nothing."""
    least = how.scales[0] * (np.float32(LEAST_WIDE) - how.zeros[0]) if how.is_mask else -np.inf
    return np.float32(least)


def to_rows(how: ir.ToRows, x: Any, rounds: bool = True) -> Any:
    x = patches_of(x, how.patches) if how.patches else x
    if how.is_mask:
        x = np.maximum(x, least_of(how))
    if rounds:
        require_finite(x)
    steps = x * (np.float32(1) / how.scales) + how.zeros
    return rounded(steps, how.bytes) if rounds else steps


def from_rows(how: ir.FromRows, x: Any) -> Any:
    return (x.astype(np.float32) - how.zeros) * how.scales


def planes_of(x: Array) -> Array:
    """With a first axis for its bytes."""
    return x[None] if x.dtype == np.int8 else split_bytes(x)


def as_planes(x: Array, value: ir.Value) -> Array:
    """In the shape of its `ir.layout_for`."""
    count, heads, width, samples, tokens = ir.planes_shape(value)
    return planes_of(x).reshape(count, samples, tokens, heads, width).transpose(0, 3, 4, 1, 2)


def from_planes(planes: Array, shape: Shape) -> Array:
    by_token = planes.transpose(0, 3, 4, 1, 2).reshape(-1, *shape)
    return join_bytes(by_token).astype(np.int16) if len(planes) > 1 else by_token[0]


def _powers(logs: Array, value: ir.Value) -> Array:
    return np.exp2(logs / np.float32(OCTAVE)).repeat(value.shape[-1] // value.heads, -1)


def as_floats(value: ir.Value, x: Array, *logs: Array) -> Array:
    assert value.grid
    floats: Array = (x - value.grid.zero) * value.grid.scale
    return floats * _powers(logs[0], value) if logs else floats


@np.errstate(all="ignore")
def from_floats(value: ir.Value, floats: Array, is_scaled: bool) -> tuple[Array, ...]:
    """The integers that a node would give for these floats, and if it scales them, their logs."""
    assert value.grid
    count, steps = np.dtype(value.dtype).itemsize, floats / value.grid.scale + value.grid.zero
    if not is_scaled:
        return (rounded(steps, count),)
    peaks = np.abs(steps).reshape(*steps.shape[:-1], value.heads, -1).max(-1)
    logs = rounded(OCTAVE * np.log2(peaks / (ROW_PEAK * BYTE ** (count - 1))), 2)
    return rounded(steps / _powers(logs, value), count), logs
