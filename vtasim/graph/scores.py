"""What a model's first output means, as far as its last operators tell."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from onnx import GraphProto, TensorProto

_KEY = "vtasim.scores"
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
_MOVING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}


class ScoreMeaning(NamedTuple):
    """The scores stand for `(score - zero_point) * scale`."""

    are_probabilities: bool = False
    scale: float = 1.0
    zero_point: int = 0

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> ScoreMeaning:
        try:
            are_probabilities, scale, zero_point = json.loads(metadata[_KEY])
            return cls(bool(are_probabilities), float(scale), int(zero_point))
        except (KeyError, ValueError, TypeError, OverflowError, RecursionError):
            return cls()


def scores_metadata(graph: GraphProto) -> dict[str, str]:
    """An entry for the model's metadata, so that a saved model keeps it. Plain logits need none."""
    meaning = ScoreMeaning(_gives_probabilities(graph), *_output_grid(graph))
    return {} if meaning == ScoreMeaning() else {_KEY: json.dumps(meaning)}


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
        if node.op_type in _MOVING and node.input:
            name = node.input[0]
            continue
        if node.op_type in _SCALE_AT:
            at, inputs = _SCALE_AT[node.op_type], dict(enumerate(node.input))
            scale, zero_point = (_number(graph, inputs.get(place, "")) for place in (at, at + 1))
            return scale or 1.0, int(zero_point or 0)
        break
    return 1.0, 0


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
