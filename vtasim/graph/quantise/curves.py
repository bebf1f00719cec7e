"""Activations as curves: any function of one value, which a design with `lookup` runs from a table.

Exporters spell SiLU, GELU and HardSwish as several nodes, so a curve is found as a chain of nodes
that depend on one tensor, value by value.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vtasim.graph.ir import INT8, Array, Graph, Node, along
from vtasim.graph.numeric.integer import INT8_MAX
from vtasim.graph.numeric.unrounded import CURVE_POINTS
from vtasim.graph.ops.op import Op

_ARITHMETIC = ("Add", "Clip", "Div", "Leak", "Mul", "Sub")
#: The host's operators whose result at each place depends only on their inputs at that place.
POINTWISE = {
    *("Abs", "Celu", "Elu", "Erf", "Exp", "FastGelu", "Gelu", "HardSigmoid", "HardSwish"),
    *("LeakyRelu", "Max", "Min", "Mish", "Neg", "Pow", "QuickGelu", "Selu", "Sigmoid", "Softplus"),
    *("Softsign", "Swish", "Tanh"),
}
_BYTES = 256
#: No exporter spells an activation in more nodes, and a limit keeps the search linear.
_LONGEST = 32
#: The points at which a curve is tried, to find where it lies flat.
_TRIED_POINTS = 1024
#: So many steps that a sampled curve may as well stop there.
_FAR = 1e9


@dataclass(frozen=True, eq=False)
class Curve:
    """`nodes` make the last one's output from `source` and scalar `constants`."""

    source: str
    rank: int
    nodes: list[Node]
    constants: Mapping[str, Array]
    ops: Mapping[str, Op]

    def __call__(self, points: Array) -> Array:
        values = {**self.constants, self.source: along(points.astype(np.float32), 0, self.rank)}
        for node in self.nodes:
            with np.errstate(all="ignore"):
                result = self.ops[node.op].compute(*map(values.get, node.inputs), **node.attrs)
            values[node.output] = result[0] if isinstance(result, tuple) else result
        return np.asarray(values[self.nodes[-1].output]).ravel()

    @property
    def is_scale_free(self) -> bool:
        """Whether scaling its input scales its output alike, so one table serves every scale."""
        return [node.op for node in self.nodes] == ["Leak"]

    def grid(self, peak: float, output_step: float) -> tuple[float, int]:
        """The scale and zero point of its input, which spend no step where it is flat."""
        points = np.linspace(-peak, peak, _TRIED_POINTS)
        values = self(points)
        moving_from_left, moving_from_right = (
            np.flatnonzero(np.abs(values - end) > output_step / 2) for end in values[[0, -1]]
        )
        low = min(0, points[moving_from_left[0] - 1]) if len(moving_from_left) else -peak
        high = max(0, points[moving_from_right[-1] + 1]) if len(moving_from_right) else peak
        scale = float(high - low) / (_BYTES - 1)
        return scale, round(-low / scale) - _BYTES // 2

    def tables(
        self, scale: float, zero: float, output_step: float, low: int, high: int
    ) -> dict[str, Any]:
        """The `table` has the output for each byte, read as unsigned. The curve is also `sampled`
        as it is, to tell later what the table has lost."""
        inputs = (np.arange(_BYTES).astype(np.int8).astype(int) - zero) * scale
        table = np.asarray(np.rint(self(inputs) / output_step).clip(low, high), np.int8)
        values = np.nan_to_num(self(CURVE_POINTS * scale)).astype(float) / output_step
        values = values.clip(low if low > -128 else -_FAR, high if high < INT8_MAX else _FAR)
        return {"table": table, "sampled": (float(zero), values.astype(np.float32))}


def find_curves(graph: Graph, ops: Mapping[str, Op]) -> list[Curve]:
    """The longest chains that do more than scale and clip, and that nothing else reads into."""
    readers, outputs = graph.readers(), set(graph.outputs.values())
    chains: dict[str, tuple[str, list[Node]]] = {}
    for node in graph.nodes:
        tensors = [name for name in node.inputs if name not in graph.constants]
        parts = [chains.get(name, (name, [])) for name in tensors]
        if _is_pointwise(node, graph) and len({source for source, _ in parts}) == 1:
            earlier = dict.fromkeys(inner for _, nodes in parts for inner in nodes)
            if len(earlier) < _LONGEST:
                chains[node.output] = parts[0][0], [*earlier, node]

    curves, taken = [], set[Node]()
    for source, nodes in reversed(chains.values()):
        inner, own = [node.output for node in nodes[:-1]], set(nodes)
        closed = all(name not in outputs and own.issuperset(readers[name]) for name in inner)
        bends = any(node.op in ("Onnx", "Leak") or _squares(node, graph) for node in nodes)
        if closed and bends and taken.isdisjoint(nodes):
            used = {name for node in nodes for name in node.inputs} & graph.constants.keys()
            constants = {name: graph.constants[name] for name in used}
            curves.append(Curve(source, len(graph.shape(source)), nodes, constants, ops))
            taken.update(nodes)
    return curves


def _is_pointwise(node: Node, graph: Graph) -> bool:
    is_known = node.op in _ARITHMETIC or (node.op == "Onnx" and node.label in POINTWISE)
    if (
        not is_known
        or not graph.shape(node.output)
        or node.precision != INT8
        or graph.values[node.output].dtype != "float32"
    ):
        return False
    return all(
        graph.constants[name].size == 1
        if name in graph.constants
        else graph.shape(name) == graph.shape(node.output)
        for name in node.inputs
    )


def _squares(node: Node, graph: Graph) -> bool:
    return node.op == "Mul" and not any(name in graph.constants for name in node.inputs)
