"""What a model's integer inputs and its first output mean, by the operators next to them.

The importer keeps this in the model's metadata, so that a saved model has it too.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto, TensorProto

_SCORES, _INPUTS = "vtasim.scores", "vtasim.inputs"
_SQUASHING = {"Sigmoid", "HardSigmoid", "Softmax", "QLinearSigmoid", "QLinearSoftmax"}
#: These give probabilities if their first input holds some.
_KEEPING = {
    *("Identity", "Dropout", "Cast", "Clip", "Relu", "QuantizeLinear", "DequantizeLinear"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Gather"),
    *("ReduceMean", "ReduceMax", "ReduceMin", "AveragePool", "MaxPool"),
    *("GlobalAveragePool", "GlobalMaxPool"),
}
#: And these if all of their inputs do.
_COMBINING = {"Concat", "Mul", "Mean", "Min", "Max"}
#: Where the scale is among the inputs of each operator that gives integers. The zero point is next.
_SCALE_AT = {
    "QuantizeLinear": 1,
    "QLinearSigmoid": 3,
    "QLinearSoftmax": 3,
    "QLinearConv": 6,
    "QLinearMatMul": 6,
    "QLinearAdd": 6,
    "QGemm": 7,
}
#: These leave the scale and zero point of their first input as they are.
_SAME_GRID = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"),
    *("Pad", "Resize", "MaxPool", "SpaceToDepth"),
}
#: Besides the QLinear ones, these take integers, their scale and their zero point, in that order.
_DEQUANTISING = ("DequantizeLinear", "QGemm")


class ScoreMeaning(NamedTuple):
    """The scores stand for `(score - zero_point) * scale`."""

    are_probabilities: bool = False
    scale: float = 1.0
    zero_point: int = 0

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> ScoreMeaning:
        try:
            are_probabilities, scale, zero_point = json.loads(metadata[_SCORES])
            return cls(bool(are_probabilities), float(scale), int(zero_point))
        except (KeyError, ValueError, TypeError, OverflowError, RecursionError):
            return cls()


def input_grids(metadata: Mapping[str, str]) -> dict[str, tuple[float, int]]:
    """The scale and zero point of each input that the model dequantises, by name."""
    try:
        grids = json.loads(metadata[_INPUTS])
        return {name: (float(scale), int(zero)) for name, (scale, zero) in grids.items()}
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return {}


def ends_metadata(graph: GraphProto) -> dict[str, str]:
    """The entries for a model's metadata. One from floats to plain logits needs none."""
    entries = {}
    meaning = ScoreMeaning(_gives_probabilities(graph), *_output_grid(graph))
    if meaning != ScoreMeaning():
        entries[_SCORES] = json.dumps(meaning)
    if grids := _input_grids(graph):
        entries[_INPUTS] = json.dumps(grids)
    return entries


def _input_grids(graph: GraphProto) -> dict[str, tuple[float, int]]:
    weights = {tensor.name for tensor in graph.initializer}
    origin = {one.name: one.name for one in graph.input if one.name not in weights}
    grids = {}
    for node in graph.node:
        if not node.input or node.input[0] not in origin:
            continue
        if node.op_type in _SAME_GRID:
            origin |= dict.fromkeys(node.output, origin[node.input[0]])
        dequantises = node.op_type in _DEQUANTISING or node.op_type.startswith("QLinear")
        if dequantises and (grid := _grid(graph, node, scale_at=1)):
            grids[origin[node.input[0]]] = grid
    return grids


def _gives_probabilities(graph: GraphProto) -> bool:
    bounded: set[str] = set()
    for node in graph.node:
        kept = node.op_type in _KEEPING and bounded.intersection(node.input[:1])
        combined = node.op_type in _COMBINING and bounded.issuperset(node.input)
        if node.op_type in _SQUASHING or kept or combined:
            bounded.update(node.output)
    return any(output.name in bounded for output in graph.output[:1])


def _output_grid(graph: GraphProto) -> tuple[float, int]:
    """The scale and zero point of a first output that is left as integers."""
    name = graph.output[0].name if graph.output else ""
    for node in reversed(graph.node):
        if name not in node.output:
            continue
        if node.op_type in _SCALE_AT:
            return _grid(graph, node, _SCALE_AT[node.op_type]) or (1.0, 0)
        if node.op_type not in _SAME_GRID or not node.input:
            break
        name = node.input[0]
    return 1.0, 0


def _grid(graph: GraphProto, node: NodeProto, scale_at: int) -> tuple[float, int] | None:
    """None unless the node has one constant scale and zero point for the whole tensor."""
    names = dict(enumerate(node.input))
    scale = _number(graph, names.get(scale_at, ""))
    zero_point = _number(graph, names[scale_at + 1]) if names.get(scale_at + 1) else 0
    if scale is None or zero_point is None or not 0 < scale < math.inf:
        return None
    return (scale, int(zero_point)) if math.isfinite(zero_point) else None


def _number(graph: GraphProto, name: str) -> float | None:
    """The value of a constant that is one number."""
    from onnx import numpy_helper

    tensors: list[TensorProto] = [one for one in graph.initializer if one.name == name]
    for node in graph.node:
        if node.op_type == "Constant" and name in node.output:
            tensors += [attribute.t for attribute in node.attribute if attribute.HasField("t")]
    try:
        return float(numpy_helper.to_array(tensors[0]).item())
    except (IndexError, ValueError, TypeError):
        return None
