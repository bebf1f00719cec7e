"""Placing each node, and fusing residual adds and activations into the int8 layers before them."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from vtasim.graph.ir import INT8, UNBOUNDED, Graph, Node
from vtasim.graph.ops import linear
from vtasim.graph.ops.arithmetic import finite_bounds
from vtasim.graph.ops.op import Role
from vtasim.graph.quantise.calibration import Calibration
from vtasim.graph.quantise.curves import find_curves
from vtasim.graph.quantise.folding import Rewriter
from vtasim.graph.quantise.placement import Placement
from vtasim.graph.registry import OPS
from vtasim.isa import Config

_KEEPS_BOUNDS = ("MaxPool", "Upsample", "Reshape")
#: A range that only bounds a tensor keeps at least this share of its squares.
_KEPT_BY_A_RANGE = 0.9
#: A range is lopsided if one side is shorter than this share of the other.
_LOPSIDED = 0.9


def fuse(graph: Graph, calibration: Calibration, config: Config) -> Graph:
    """Each node of the result has a `reason` if it is on the host."""
    if "lookup" in config.extensions:
        graph = _with_curves(graph, calibration)
    fusion = _Fusion(graph, calibration)
    for node in graph.nodes:
        fusion.add(node)
    outputs = {public: fusion.same.get(name, name) for public, name in graph.outputs.items()}
    fusion.graph = dataclasses.replace(graph, outputs=outputs)
    return fusion.result()


def _with_curves(graph: Graph, calibration: Calibration) -> Graph:
    """With one node in place of each activation that a table could give."""
    replaced: dict[Node, Node | None] = {}
    for curve in find_curves(graph, OPS):
        last = curve.nodes[-1]
        seen = all(calibration.has(name) for name in (curve.source, last.output))
        peak = calibration.of(curve.source).peak if seen else np.inf
        if np.isfinite(peak) and np.isfinite(curve(np.linspace(-peak, peak, 257))).all():
            label = "+".join(dict.fromkeys(node.label for node in curve.nodes))
            whole = Node(last.name, "Curve", (curve.source,), last.outputs, {"curve": curve}, label)
            replaced |= dict.fromkeys(curve.nodes)
            replaced[last] = dataclasses.replace(whole, precision=INT8)
    nodes = (replaced.get(node, node) for node in graph.nodes)
    return dataclasses.replace(graph, nodes=[node for node in nodes if node])


class _Fusion(Rewriter):
    def __init__(self, graph: Graph, calibration: Calibration) -> None:
        super().__init__(graph)
        self.calibration, self.placement = calibration, Placement(graph, calibration)
        #: For the output of a clip that changes nothing, its input.
        self.same: dict[str, str] = {}
        #: The tensors that are made in device memory.
        self.on_vta: set[str] = set()
        #: For each of those, what its values lie between.
        self.known_bounds: dict[str, tuple[float, float]] = {}

    def add(self, node: Node) -> None:
        node = dataclasses.replace(node, inputs=tuple(self.same.get(n, n) for n in node.inputs))
        reason = self.placement.reason(node, self.on_vta)
        if node.op == "Curve" and not reason and node.output not in self.placement.for_layer:
            reason = "" if node.attrs["curve"].is_scale_free else "the host reads it, in floats"
        if node.op == "Curve" and reason:
            for part in node.attrs["curve"].nodes:
                inputs = tuple(self.same.get(name, name) for name in part.inputs)
                self.made[part.output] = dataclasses.replace(part, inputs=inputs).on_host(reason)
            return
        if affine := self._affine(node):
            node = dataclasses.replace(affine, precision=INT8)
        elif reason:
            node = node.on_host(reason)
        elif node.op == "Add":
            node = self._residual(node) or node
        elif node.op in ("Curve", "Leak"):
            source = self.without_activation(node.inputs[0], (*linear.SUMS, "Add"))
            node = self.merged(source, node, **node.attrs) if source else node
        elif node.op == "Clip":
            if not (clipping := self._clip(node)):
                self.same[node.output] = node.inputs[0]
                self.readers[node.inputs[0]] += self.readers[node.output] - 1
                return
            node = clipping
        self.made[node.output] = node
        if node.precision == INT8 and OPS[node.op].role is not Role.DRIVEN:
            self.on_vta.add(node.output)
            self.known_bounds[node.output] = self._bounds(node)

    def _bounds(self, node: Node) -> tuple[float, float]:
        least, most = self.known_bounds.get(node.inputs[0], UNBOUNDED)
        if node.op == "AveragePool":  # Its pads may count as zeros.
            return min(least, 0), max(most, 0)
        return (least, most) if node.op in _KEEPS_BOUNDS else node.bounds

    def _affine(self, node: Node) -> Node | None:
        """On a tensor in device memory, it is a convolution of each channel on its own."""

        def layer_for(x: str) -> Node | None:
            shape = self.graph.shape(x)
            if x not in self.on_vta:
                return None
            if layer := self.unfinished(x, linear.SUMS):
                return layer
            if node.output in self.placement.for_host or not 2 <= len(shape) <= 4:
                return None
            attrs = linear.identity(shape[1])
            return dataclasses.replace(node, op="Conv", inputs=(x,), attrs=attrs)

        if node.reason or not self.calibration.is_finite(node.output):
            return None
        return self.absorb_affine(node, layer_for)

    def _residual(self, node: Node) -> Node | None:
        names = filter(self.on_vta.__contains__, node.inputs)
        sources = filter(None, (self.unfinished(name, ("Conv", "Dense")) for name in names))
        # The layer with more to multiply has more time to hide the loading of the other's result.
        source = max(sources, key=lambda layer: layer.attrs["kernel"].size, default=None)
        if not source:
            return None
        (other,) = set(node.inputs) - {source.output}
        return dataclasses.replace(self.merged(source, node), inputs=(*source.inputs, other))

    def _is_an_activation(self, clip: Node) -> bool:
        """Whether a pre-quantised model's range cuts off values on purpose.

        A quantiser drops a `Clip` and leaves its work to the range, which int8's scale only keeps
        on its wider side.
        """
        before, after = (self.calibration.of(n).squares.sum() for n in (*clip.inputs, clip.output))
        shorter, longer = sorted(map(abs, clip.bounds))
        is_lopsided = clip.bounds[0] != 0 and shorter < _LOPSIDED * longer
        return bool(is_lopsided and after < _KEPT_BY_A_RANGE * before)

    def _clip(self, node: Node) -> Node | None:
        """None if it has nothing to do."""
        low, high = finite_bounds(node)
        if self.graph.values[node.output].grid and not self._is_an_activation(node):
            # The tensor's scale will keep it to a pre-quantised model's range, but not above zero.
            low, high = (0.0, math.inf) if low == 0 else UNBOUNDED
        if source := self.sole_source(node.inputs[0], (*linear.SUMS, "Add", "Clip")):
            low, high = np.clip(source.bounds, low, high).tolist()
            return self.merged(source, node, low=low, high=high)
        least, most = self.known_bounds[node.inputs[0]]
        if low > least or most > high:
            return node.changed(low=low, high=high)
        if self.graph.values[node.output].grid:  # The node before takes on the range.
            source = self.sole_source(node.inputs[0], ("AveragePool",))
            return self.merged(source, node) if source else None
        return None
