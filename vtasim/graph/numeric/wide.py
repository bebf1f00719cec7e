"""Products that are more precise than int8, out of int8 products.

Both operands are stacks of matrices, [stack, rows, depth], and each row has a scale and a zero
point of its own. A 16-bit operand goes to VTA as twice the rows: the high bytes, then the low ones.
VTA gives back several bytes of each sum, and the host puts the pieces together. The bytes are
chosen for the largest sum that the operands could make, so nothing saturates or wraps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vtasim.graph.ir import Array
from vtasim.graph.numeric.integer import exact_product, require_finite

#: A sum of 2**17 int8 products can overflow 32 bits, so a longer row is cut into parts.
_MAX_DEPTH = 1 << 16
#: The integers of each width. Those of 16 bits must be 256 times one int8, plus another.
_RANGES = {8: (-128, 127), 16: (-128 * 256, 127 * 256)}


class Operand(NamedTuple):
    """Rows of `scale * (integer - zero)`, in the form that VTA multiplies.

    `pieces` is int8, [parts of the depth x stack, bytes x rows, depth of a part]. `totals` is the
    sum of each row's integers, and is [stack, rows, 1], as `zero` and `scale` are.
    """

    pieces: Array
    totals: Array
    zero: Array
    scale: Array
    depth: int


class ReadOut(NamedTuple):
    """VTA gives this many `bytes` of `sum >> shift`."""

    bytes: int
    shift: int


def pieces_shape(stack: int, rows: int, depth: int, bits: int) -> tuple[int, int, int]:
    parts = -(-depth // _MAX_DEPTH)
    return parts * stack, rows * bits // 8, -(-depth // parts)


def _operand(integers: Array, zero: Array, scale: Array, bits: int) -> Operand:
    """`integers` is whole numbers in floats."""
    stack, rows, depth = integers.shape
    totals = integers.sum(-1, np.float64, keepdims=True)
    if bits == 16:
        high = np.floor((integers + 128) / 256)
        integers = np.concatenate([high, integers - 256 * high], 1)
    pieces = integers.astype(np.int8)
    count, _, part = pieces_shape(stack, rows, depth, bits)
    if count > stack:
        padded = np.pad(pieces, [(0, 0), (0, 0), (0, count // stack * part - depth)])
        pieces = np.concatenate(np.split(padded, count // stack, axis=-1))
    return Operand(pieces, totals, zero, np.broadcast_to(scale, zero.shape), depth)


def quantise_rows(x: Array, bits: int) -> Operand:
    """Each row is spread over all the integers, and zero stays exact."""
    least, most = _RANGES[bits]
    low, high = x.min(-1, keepdims=True, initial=0), x.max(-1, keepdims=True, initial=0)
    span = high.astype(np.float64) - low
    require_finite(span)
    scale = np.maximum(span / (most - least), np.finfo(np.float32).tiny).astype(np.float32)
    zero = least - np.rint(low / scale)
    integers = np.rint(x / scale)
    integers += zero
    scale *= span > 0  # Or the read-out's own rounding would leave a trace in a row of zeros.
    return _operand(np.minimum(integers, most, out=integers), zero, scale, bits)


def own_rows(x: Array, scale: Array) -> Operand:
    """Rows that are multiples of `scale` already, and with zero span at most 255 steps."""
    integers = np.rint(x / np.where(scale == 0, 1, scale).astype(np.float32))
    highest = integers.max(-1, keepdims=True, initial=0)
    lowest = integers.min(-1, keepdims=True, initial=0)
    require_finite(highest - lowest)
    zero = np.minimum(127 - highest, 0) + np.maximum(-128 - lowest, 0)
    return _operand(integers + zero, zero, scale, 8)


def redrawn(operand: Operand) -> Array:
    """Rows that it might have been rounded from, [stack, rows, depth].

    Its own would hide what their rounding does, as to an input with a large offset. These differ
    from it by as much as the true ones did.
    """
    stack, rows, _ = operand.totals.shape
    parts = np.split(operand.pieces.astype(np.float32), len(operand.pieces) // stack)
    integers = _recombined(np.concatenate(parts, -1)[..., : operand.depth], 1, rows)
    steps = integers - operand.zero
    steps += (steps != 0) * (np.random.default_rng(0).random(steps.shape, np.float32) - 0.5)
    return np.asarray(steps * operand.scale)


def read_out(depth: int, kernel: Array | None, coarsest_step: float) -> ReadOut:
    """The fewest bytes that hold any sum, in steps of at most `coarsest_step` if four bytes can.

    `kernel` is the second operand's pieces, if they are known.
    """
    weights = 128 * depth if kernel is None else int(np.abs(kernel, dtype=np.int16).sum(-1).max())
    bits = (128 * weights).bit_length() + 1
    droppable = max(math.floor(math.log2(coarsest_step)), 0)
    count = max(-(-(bits - droppable) // 8), 1)
    return ReadOut(count, max(bits - 8 * count, 0))


def sum_bytes(attrs: Mapping[str, Any], buffers: Mapping[str, Array]) -> Array:
    """What VTA gives: [bytes, stack, rows, columns], the lowest byte first."""
    count, shift = attrs["read_out"]
    kernel = attrs["weights"][0] if "weights" in attrs else buffers["kernel"]
    sums = exact_product(buffers["data"], kernel)
    return np.stack([(sums >> shift + 8 * at).astype(np.int8) for at in range(count)])


def _joined(sum_bytes: Array) -> Array:
    sums: Array = sum_bytes[-1].astype(np.int32)
    for lower in sum_bytes[-2::-1]:
        sums <<= 8
        sums |= lower.view(np.uint8)
    return sums


def _recombined(sums: Array, axis: int, size: int) -> Array:
    """The products of an operand's high and low bytes, as the product of the whole."""
    if sums.shape[axis] == size:
        return sums
    high, low = np.split(sums, 2, axis)
    return np.asarray(256 * high + low)


def multiply(
    launch: Callable[[Mapping[str, Array]], Array],
    left: Operand,
    right: Operand,
    shift: int,
    *,
    resident: bool,
) -> Array:
    """`left @ right.T` in float64. A `resident` right operand is on the device already."""
    buffers = {"data": left.pieces} if resident else {"data": left.pieces, "kernel": right.pieces}
    step = 1 << shift
    sums = _joined(launch(buffers)) * float(step)
    sums += (step - 1) / 2  # The shift rounded down.
    (stack, rows, _), columns = left.totals.shape, right.totals.shape[1]
    if len(sums) > stack:
        sums = sums.reshape(-1, stack, *sums.shape[1:]).sum(0)
    sums = _recombined(_recombined(sums, 1, rows), 2, columns)
    # The sum of (a - p)(b - q) is that of ab, less p times that of (b - q), less q times that of a.
    centred = right.totals - right.depth * right.zero.astype(np.float64)
    by_row = np.concatenate([left.zero, left.totals], -1)
    sums -= by_row @ np.concatenate([centred, right.zero], -1).swapaxes(1, 2)
    sums *= left.scale
    sums *= right.scale.swapaxes(1, 2)
    return sums
