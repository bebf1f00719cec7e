"""The quantised nodes of `ir/rows.py`, in the integers that a design with `rows` gives."""

from typing import Any

import numpy as np

from vtasim.compiler.ops import row_map, row_softmax
from vtasim.compiler.ops.row_product import byte_factors, growth
from vtasim.compiler.ops.row_tensors import BYTE, peak_log
from vtasim.graph import ir
from vtasim.graph.ir import Array
from vtasim.graph.reference.attention import by_head, gates_by_head, mask_by_head, side_by_side
from vtasim.graph.reference.integer import exact_product
from vtasim.graph.reference.row_tensors import planes_of, rounded
from vtasim.isa import rows


def in_integers(node: ir.RowNode, *inputs: Array) -> Any:
    match node:
        case ir.RowProduct(kernel, _, is_scaled, ir.RowRescale() as rescale):
            sums = _sums(inputs[0], kernel)
            is_wide = max(node.operand_bytes) > 1
            sums = rows.grow(sums, inputs[1].astype(np.int64) if is_scaled else growth(is_wide))
            if rescale.residual_factors is not None:
                factors = byte_factors(rescale.residual_factors.astype(np.int64))
                sums += sum(map(np.multiply, planes_of(inputs[-1]), factors))
            return _stored(sums + rescale.bias, rescale.multipliers, node.out_bytes)
        case ir.Mix(heads, ir.RowRescale(multipliers, bias)):
            shares, logs, values = (by_head(x, heads) for x in inputs)
            sums = rows.grow(_sums(shares, values.swapaxes(-1, -2)), logs.astype(np.int64))
            return _stored(side_by_side(sums) + bias, multipliers, node.out_bytes)
        case ir.Scores():
            return _softmax(node, *inputs)
        case ir.RowMap(steps=ir.RowSteps() as steps):
            return _mapped(node, steps, [x.astype(np.int64) for x in inputs])
    raise ValueError("it has no integers")


def _sums(left: Array, right: Array) -> Array:
    """`left @ right.T`, in units of their high bytes and without the product of two low ones."""
    (*left_low, left_high), (*right_low, right_high) = planes_of(left), planes_of(right)
    pairs = [(low, right_high) for low in left_low] + [(left_high, low) for low in right_low]
    sums: Array = exact_product(left_high, right_high).astype(np.int64)
    if pairs:
        low = np.sum([exact_product(*pair) for pair in pairs], 0, np.int64)
        sums = sums + rows.multiply(np.asarray(low), 1, 8)
    return sums


def _stored(sums: Array, multipliers: Array | float, byte_count: int) -> Array:
    """float64 holds these products exactly, since a multiplier has at most 22 bits."""
    return rounded(rows.wrapped(sums) * np.asarray(multipliers, np.float64), byte_count)


def _softmax(
    node: ir.Scores, queries: Array, keys: Array, mask: Any = None, gates: Any = None
) -> tuple[Array, Array]:
    assert node.factors is not None
    sums = _sums(by_head(queries, node.heads), by_head(keys, node.heads))
    factors = node.factors[:, None, None] * (1 if gates is None else gates_by_head(gates))
    scores = rows.multiply(sums, factors, row_softmax.FACTOR_BITS)
    if mask is not None:
        steps = mask.astype(np.int64) * row_softmax.MASK_STEPS
        scores = rows.wrapped(scores + mask_by_head(steps, scores))
    tops = scores.max(-1, keepdims=True)
    tops = tops if gates is None else tops.clip(row_softmax.LEAST_TOP)
    places = rows.wrapped(scores - tops + row_softmax.TOP)
    bits = row_softmax.SEGMENT_BITS
    shares = rows.curve(places, row_softmax.EXPONENTIALS, bits, bits)
    logs = row_softmax.LOG_BIAS - rows.logarithm(shares.sum(-1, keepdims=True))
    stored = _stored(side_by_side(shares), BYTE ** (node.out_bytes - 2.0), node.out_bytes)
    return stored, _stored(side_by_side(logs), 1, 2)


def _mapped(node: ir.RowMap, steps: ir.RowSteps, inputs: list[Array]) -> Any:
    x: Any = (
        inputs[0] * inputs[1]
        if steps.factors is None
        else sum(map(np.multiply, inputs, steps.factors))
    )
    if steps.table is not None:
        x = rows.curve(x + row_map.MIDDLE, steps.table, row_map.SEGMENT_BITS, row_map.SEGMENT_BITS)
    if node.function == "layer norm":
        sums = rows.wrapped(x.sum(-1, keepdims=True))
        x = x - rows.multiply(sums, *row_map.reciprocal(x.shape[-1]))
    lengths: Any = rows.log_length(x, steps.epsilon)[..., None] if node.is_norm else 0
    if node.is_norm and not node.is_scaled:
        x = rows.grow(x, row_map.LENGTH_BITS * rows.OCTAVE - lengths)
    if steps.gains is not None:
        x = rows.multiply(x, steps.gains, row_map.gain_bits(node.is_norm))
    if not node.is_scaled:
        return _stored(x + steps.bias, steps.multiplier, node.out_bytes)
    peaks = rows.log_peak(x)[..., None]
    x = rows.grow(x, peak_log(node.out_bytes) - peaks)
    return _stored(x, 1, node.out_bytes), _stored(peaks - lengths + steps.log_bias, 1, 2)
