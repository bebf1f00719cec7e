"""Which nodes go to VTA, and for the others, why not.

Products go there. Other work follows only where that saves a trip through the host: it would
otherwise cost cycles, and round floats that the host has whole.
"""

from __future__ import annotations

from collections.abc import Container

from vtasim.graph.ir import INT8, Graph, Node
from vtasim.graph.ops import unfolded
from vtasim.graph.ops.arithmetic import finite_bounds
from vtasim.graph.ops.op import Role
from vtasim.graph.quantise.calibration import Calibration
from vtasim.graph.quantise.rescaling import SCALE_FREE
from vtasim.graph.registry import OPS


def _is_affine(node: Node, graph: Graph) -> bool:
    return node.op in ("Add", "Sub", "Mul", "Div") and any(
        n in graph.constants for n in node.inputs
    )


class Placement:
    """For a graph whose nodes have their precisions, and a `reason` if they are pinned."""

    def __init__(self, graph: Graph, calibration: Calibration) -> None:
        self._graph, self._calibration = graph, calibration
        #: The tensors that an int8 layer reads.
        self.layer_inputs: set[str] = set()
        #: Those, and the tensors that lead to them through work that VTA can do.
        self.for_layer: set[str] = set()
        verdicts: dict[str, bool] = {}
        for node in reversed(graph.nodes):
            role, possible = OPS[node.op].role, not self._obstacle(node)
            passes = (possible and role is Role.GLUE) or _is_affine(node, graph)
            is_layer = possible and role is Role.LAYER and node.precision == INT8
            is_window = possible and role is Role.WINDOW
            if is_layer:
                self.layer_inputs.update(node.inputs)
            if is_layer or ((passes or is_window) and node.output in self.for_layer):
                self.for_layer.update(node.inputs)
            verdict = verdicts.get(node.output, False) if passes else not (is_layer or is_window)
            for name in node.inputs:
                verdicts[name] = verdict and verdicts.get(name, True)
        #: The tensors that only the host computes with. The model's outputs are not among them.
        self.for_host = {name for name, verdict in verdicts.items() if verdict}

    def _obstacle(self, node: Node) -> str:
        op, graph = OPS[node.op], self._graph
        if node.reason or op.role is Role.HOST:
            return node.reason or op.note
        if (dtype := graph.values[node.inputs[0]].dtype) != "float32":
            return f"its values are {dtype}, and only floats are quantised"
        if not all(map(self._calibration.is_finite, (*node.inputs, *node.outputs))):
            return "its values include infinities or NaN, which VTA cannot hold"
        if op.role is Role.LAYER and node.precision != INT8 and unfolded.is_too_large(node, graph):
            return "its input is too large to unfold for a wide product"
        return op.obstacle(node, graph) if op.obstacle else ""

    def reason(self, node: Node, on_vta: Container[str]) -> str:
        """Empty if VTA runs the node. `on_vta` holds the tensors that it has made so far."""
        role = OPS[node.op].role
        if (obstacle := self._obstacle(node)) or role in (Role.LAYER, Role.DRIVEN):
            return obstacle
        if role is Role.WINDOW:
            beside_layer = node.inputs[0] in on_vta or node.output in self.for_layer
            return "" if beside_layer else "its input and its readers are on the host"
        from_host = [name for name in node.inputs if name not in on_vta]
        if len(from_host) == len(node.inputs):
            return "its input is on the host already"
        if from_host and node.output not in self.for_layer:
            sent_anyway = self.layer_inputs.issuperset(from_host)
            if node.output in self.for_host or not sent_anyway:
                return "an input and all its readers are on the host"
        if node.op == "Clip" and node.output in self.for_host:
            is_range = self._graph.values[node.output].grid
            if not is_range and finite_bounds(node) not in SCALE_FREE:
                return "the host reads it, and int8 would round its bounds"
        return ""
