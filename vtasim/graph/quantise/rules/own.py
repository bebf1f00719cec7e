"""The nodes that `keep_integers` has found, in a pre-quantised model's own integers."""

import math
from dataclasses import replace

import numpy as np

from vtasim.graph import ir
from vtasim.graph.ir import Array
from vtasim.graph.quantise.keep_integers import LARGEST_TERM
from vtasim.graph.quantise.rules.glue import ON_HOST
from vtasim.graph.quantise.rules.quantiser import Quantiser, Stored

#: The factors of a sum have up to this many bits, so that two terms and their zeros fit in 32.
_FACTOR_BITS = 21


def keep(q: Quantiser, node: ir.Node) -> None:
    if ir.moves(node, ir.Concat, ir.Reshape) and q.own.keys().isdisjoint(node.inputs):
        return q.add_on_floats(node.on_host(ON_HOST))
    if ir.moves(node, ir.Reshape):
        q.own[node.output] = q.own[node.inputs[0]]
        return None
    if isinstance(node, ir.Product) and node.form == "dense":
        inputs = [q.rows_on_device(node.inputs[0], is_own=True)]
        out = q.store_own(node.output, (inputs[0].shape[0], len(node.kernel), 1, 1))
    else:
        inputs = [q.to_device(name, is_own=True) for name in node.inputs]
        out = q.store_own(node.output, q.image(node.output))
    ratios, zero = [float(x.scales[0]) / float(out.scales[0]) for x in inputs], inputs[0].zero
    bias: Array | int
    match node:
        case ir.Product():
            kernel, bias, steps = _integers(node, inputs[0])
            multipliers = steps / out.scales[0]
            node = replace(node, kernel=kernel, pad_value=zero)
        case ir.Elementwise():
            multipliers = np.array(2.0 ** (math.frexp(max(ratios))[1] - _FACTOR_BITS))
            node = replace(node, factors=tuple(round(r / float(multipliers)) for r in ratios))
            bias = -sum(factor * x.zero for factor, x in zip(node.factors, inputs, strict=True))
        case ir.Pool("average"):
            multipliers = np.array(ratios[0] / node.divisor)
            bias = -math.prod(node.window.size) * zero
            node = replace(node, pad_value=zero)
        case _:
            return q.emit(node, inputs, out)
    ends = np.rint(np.divide(node.bounds, out.scales[0])) + out.zero
    low, high = map(int, ends.clip(ir.INT8_MIN, ir.INT8_MAX))
    rescale = ir.Rescale(bias, zero_point=out.zero, low=low, high=high)
    return q.emit(node, inputs, out, rescale._replace(multipliers=multipliers.astype(np.float32)))


def _integers(node: ir.Product, x: Stored) -> tuple[Array, Array, Array]:
    """The weights, a bias that also cancels the input's zero point, and one step of each sum.

    A dead channel's weights are so small that its bias can fill 32 bits. Coarser steps make room,
    and what they round away is far below a step of the output.
    """
    assert node.steps is not None
    steps = node.steps.astype(float)
    bias = node.bias / (steps * x.scales[0])
    coarser = 2 ** np.ceil(np.log2(np.maximum(np.abs(bias) / LARGEST_TERM, 1)))
    weights = np.rint(node.kernel / ir.along(steps * coarser, 0, node.kernel.ndim)).astype(np.int8)
    bias = np.rint(bias / coarser) - x.zero * weights.reshape(len(weights), -1).sum(1, np.int64)
    return weights, bias.astype(np.int32), steps * coarser * x.scales[0]
