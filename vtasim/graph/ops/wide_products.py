"""What the operators share at every precision above int8. `numeric.wide` has the arithmetic."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from vtasim.compiler import WideMatMul
from vtasim.graph.ir import EXACT, INT16, WIDE, Array, Graph, Grid, Node
from vtasim.graph.numeric import wide
from vtasim.graph.ops.op import Function, Launch, Lowered, Op, driven
from vtasim.isa import Config

#: The bits of the first operand and of the second.
BITS = {WIDE: (8, 8), INT16: (16, 8), EXACT: (16, 16)}
#: A channel that was quiet in calibration may not stay so: it counts as this share of the median.
_QUIETEST = 0.25
_USUAL_SHIFT = 6


def has_own_integers(grid: Grid | None) -> bool:
    """Whether a tensor is int8 or uint8 on one scale, or their difference from a zero point."""
    return bool(grid and grid.scale.size == 1 and max(-grid.least, grid.most) <= 255)


def program_attrs(
    precision: str, bits: tuple[int, int], sizes: tuple[int, ...], kernel: Array | None = None
) -> dict[str, Any]:
    """The product that VTA runs for `sizes`, which are the stack, rows, depth and columns."""
    stack, rows, depth, columns = sizes
    _, columns, _ = wide.pieces_shape(stack, columns, depth, bits[1])
    stack, rows, depth = wide.pieces_shape(stack, rows, depth, bits[0])
    # The steps of the read-out stay well below the noise of rounding the operands.
    coarsest_step = {WIDE: 8 * math.sqrt(depth), INT16: 16, EXACT: 1}[precision]
    return {
        "bits": bits,
        "sizes": (stack, rows, depth, columns),
        "read_out": wide.read_out(depth, kernel, coarsest_step),
    }


def own_operand(x: Array, grid: tuple[float, float, float]) -> wide.Operand:
    """`grid` is a scale and two bounds."""
    return wide.own_rows(x.clip(*grid[1:]), np.asarray(grid[0], np.float32))


def grid_attr(grid: Grid | None) -> tuple[float, float, float]:
    assert grid
    return grid.scale.item(), *grid.bounds


def own_weights(matrices: Array, steps: Array, rows: int, grid: Grid | None) -> dict[str, Any]:
    """The attributes of a product that keeps a pre-quantised model's integers.

    `matrices` is [stack, columns, depth], in multiples of `steps`; the input is on `grid`.
    """
    weights, (stack, columns, depth) = wide.own_rows(matrices, steps), matrices.shape
    program = program_attrs(EXACT, (8, 8), (stack, rows, depth, columns), weights.pieces)
    return {**program, "weights": weights, "grid": grid_attr(grid)}


def balanced_weights(
    matrices: Array, precision: str, rows: int, centres: Array, spreads: Array
) -> dict[str, Any]:
    """The attributes of a product of floats by constant `matrices`, [stack, columns, depth].

    The input's channels have these `centres` and `spreads`, [stack, 1, depth]. The centres are
    taken out, and their product is added in floats. The input and the weights share each channel's
    size evenly, so that an outlier in either does not take all the steps of its row.
    """
    peaks = np.abs(matrices).max(-1, keepdims=True)
    sizes = np.sqrt(np.mean((matrices / np.where(peaks, peaks, 1)) ** 2, 1, keepdims=True))
    typical = np.median(spreads[spreads > 0]) if spreads.any() else 1.0
    # Weights that are large where the input is quiet say that it is meant to be.
    expected = typical * np.minimum(np.median(sizes) / sizes.clip(1e-6), 1)
    spreads = np.maximum(spreads, _QUIETEST * expected).clip(1e-6 * typical)
    balance = np.sqrt(spreads / typical / sizes.clip(1e-3)).astype(np.float32)

    bits, (stack, columns, depth) = BITS[precision], matrices.shape
    weights = wide.quantise_rows(matrices * balance, bits[1])
    return {
        **program_attrs(precision, bits, (stack, rows, depth, columns), weights.pieces),
        "weights": weights,
        "balance": balance,
        "spares_quiet_rows": True,  # Models saved before `vta-model-3` keep their outputs.
        "centres": centres.astype(np.float32),
        "offsets": centres.astype(np.float32).astype(float) @ matrices.swapaxes(1, 2),
    }


def times_weights(launch: Launch, rows: Array, attrs: Mapping[str, Any]) -> Array:
    """`rows` of [stack, rows, depth], times the weights in `attrs`."""
    weights, (_, shift) = wide.Operand(*attrs["weights"]), attrs["read_out"]
    if "grid" in attrs:
        return wide.multiply(
            launch, own_operand(rows, attrs["grid"]), weights, shift, resident=True
        )
    centres, offsets = attrs["centres"], attrs["offsets"]
    if "spares_quiet_rows" in attrs or "unrounded" in attrs:
        # A row that lies nearer to zero than to the centres would only be swamped by them.
        towards = (centres / attrs["balance"] ** 2).swapaxes(1, 2)
        is_centred = 2 * (rows @ towards) >= centres @ towards
        if not is_centred.all():
            centres, offsets = centres * is_centred, offsets * is_centred
    balanced = (rows - centres) / attrs["balance"]
    if "unrounded" in attrs:
        return np.asarray(balanced @ wide.redrawn(weights).swapaxes(1, 2) + offsets)
    left = wide.quantise_rows(balanced, attrs["bits"][0])
    sums = wide.multiply(launch, left, weights, shift, resident=True)
    sums += offsets
    return sums


def typed(sums: Array, dtype: str) -> Array:
    """As float32, or as int32 that wraps as ONNX's does."""
    return np.ascontiguousarray(sums if dtype == "float32" else sums.astype(np.int64), dtype)


def _lower(node: Node, graph: Graph, config: Config) -> Lowered:
    (stack, rows, depth, columns), (count, shift) = node.attrs["sizes"], node.attrs["read_out"]
    operator = WideMatMul(
        stack=stack, rows=rows, depth=depth, columns=columns, bytes=count, shift=shift
    )
    constants = {"kernel": node.attrs["weights"][0]} if "weights" in node.attrs else {}
    task = dataclasses.replace(operator, shift=_USUAL_SHIFT)
    return Lowered(operator, task, constants=lambda: constants)


def wide_op(
    drive: Function, note: str = "the host scales each row, and joins the sums' bytes"
) -> Op:
    op = driven(drive, wide.sum_bytes, _lower, note)
    return dataclasses.replace(op, unrounded=functools.partial(op.compute, unrounded=True))
