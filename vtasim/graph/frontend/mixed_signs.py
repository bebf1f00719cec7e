"""Keeping onnxruntime's products of uint8 by int8 from saturating.

On an x86 processor without VNNI it adds pairs of them in 16 bits, which moves a result by a tenth
or more. Its own cure is a graph optimisation, and those are off. Products of two uint8 are exact,
so int8 weights and their zero point are both raised by 128.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vtasim.graph.frontend import types
from vtasim.graph.reference import walk

_OFFSET = 128


class _Operands(NamedTuple):
    """Places among a node's inputs."""

    #: Of the first operand's zero point. None if the node makes that operand uint8 itself.
    zero: int | None
    #: Of each tensor of weights, and its zero point.
    weights: Sequence[tuple[int, int]]


_PRODUCTS = {
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), _Operands(2, [(3, 5)])),
    "DynamicQuantizeLSTM": _Operands(None, [(1, 9), (2, 11)]),
    "DynamicQuantizeMatMul": _Operands(None, [(1, 3)]),
    "MatMulInteger": _Operands(2, [(1, 3)]),
    "MatMulIntegerToFloat": _Operands(4, [(1, 5)]),
    "QAttention": _Operands(6, [(1, 7)]),
}


def with_unsigned_weights(node: onnx.NodeProto, dtypes: Sequence[str]) -> list[onnx.NodeProto]:
    """The node, after those that raise its weights. `dtypes` are its inputs', where known."""
    if node.op_type not in _PRODUCTS:
        return [node]
    (zero, weights), known = _PRODUCTS[node.op_type], dict(enumerate(dtypes))
    if zero is not None and "uint8" not in (known.get(0), known.get(zero)):
        return [node]
    product, before = copy.deepcopy(node), list[onnx.NodeProto]()
    stem = next(filter(None, node.output), "")
    for places in weights:
        for at in places if "int8" in map(known.get, places) else ():
            product.input.extend([""] * (at + 1 - len(product.input)))
            before += _raised(product.input[at], f"{stem}.unsigned{at}")
            product.input[at] = before[-1].output[0]
    return [*before, product]


def _raised(signed: str, result: str) -> list[onnx.NodeProto]:
    """A zero point that is left out is zero."""

    def offset(name: str, dtype: str) -> onnx.NodeProto:
        value = numpy_helper.from_array(np.array(_OFFSET, dtype))
        return helper.make_node("Constant", [], [name], value=value)

    if not signed:
        return [offset(result, "uint8")]
    wide, added, total = (f"{result}.{step}" for step in ("wide", "offset", "total"))
    return [
        helper.make_node("Cast", [signed], [wide], to=TensorProto.INT32),
        offset(added, "int32"),
        helper.make_node("Add", [wide, added], [total]),
        helper.make_node("Cast", [total], [result], to=TensorProto.UINT8),
    ]


def make_weights_unsigned(graph: onnx.GraphProto, outer: Mapping[str, int] | None = None) -> None:
    """In a whole graph. A tensor's type shows in its zero point, which is seldom computed."""
    codes = {**(outer or {}), **{one.name: one.type.tensor_type.elem_type for one in graph.input}}
    codes |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "Constant":
            codes |= dict(zip(node.output, (a.t.data_type for a in node.attribute), strict=False))
        elif node.op_type == "DynamicQuantizeLinear":
            codes |= dict.fromkeys(node.output[::2], TensorProto.UINT8)
        for inner in walk.subgraphs(node):
            make_weights_unsigned(inner, codes)
        dtypes = [types.DTYPES.get(codes.get(name, 0), "") for name in node.input]
        nodes += with_unsigned_weights(node, dtypes)
    if len(nodes) > len(graph.node):
        del graph.node[:]
        graph.node.extend(nodes)
