"""Folding pads, batch norms and biases into layers. It changes no result, wherever they run."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from vtasim.graph.ir import UNBOUNDED, Array, Graph, Node, Shape, along
from vtasim.graph.ops.linear import SUMS
from vtasim.graph.quantise.layers import channel_axis


class Rewriter:
    """Goes through a graph's nodes in order, merging some into the nodes that feed them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.readers = Counter(name for node in graph.nodes for name in node.inputs)
        self.readers.update(graph.outputs.values())
        #: Each node so far, in order, by its first output.
        self.made: dict[str, Node] = {}

    def sole_source(self, name: str, ops: Container[str]) -> Node | None:
        """The node of one of these kinds that makes a tensor, if nothing else reads the tensor."""
        source = self.made.get(name)
        return source if source and source.op in ops and self.readers[name] == 1 else None

    def unfinished(self, name: str, ops: Container[str]) -> Node | None:
        """The same, if it has neither a residual nor an activation yet."""
        source = self.without_activation(name, ops)
        return source if source and len(source.inputs) == 1 else None

    def without_activation(self, name: str, ops: Container[str]) -> Node | None:
        source = self.sole_source(name, ops)
        is_plain = (
            source and source.bounds == UNBOUNDED and not {"slope", "curve"} & {*source.attrs}
        )
        return source if is_plain else None

    def merged(self, source: Node, node: Node, **attrs: Any) -> Node:
        """`source` moved to where `node` is, and giving its output."""
        self.made.pop(source.output, None)
        labels = source.label.split("+")
        if node.label not in (labels[-1], "DequantizeLinear"):
            labels.append(node.label)
        merged = source.changed(**attrs)
        return dataclasses.replace(merged, outputs=node.outputs, label="+".join(labels))

    def absorb_affine(self, node: Node, layer_for: Callable[[str], Node | None]) -> Node | None:
        """Arithmetic with a constant for each channel, in the layer that gives its other input."""
        constants = self.graph.constants
        if node.op not in ("Add", "Sub", "Mul", "Div"):
            return None
        x, other = node.inputs
        if node.op in ("Add", "Mul") and x in constants:
            x, other = other, x
        shape = self.graph.shape(node.output)
        if other not in constants or self.graph.shape(x) != shape or not (layer := layer_for(x)):
            return None
        vector = _vector(constants[other], shape, channel_axis(layer.op, len(shape)))
        if vector is None or (node.op == "Div" and not vector.all()):
            return None
        kernel, bias = layer.attrs["kernel"], layer.attrs["bias"]
        if node.op in ("Add", "Sub"):
            return self.merged(layer, node, bias=bias + (vector if node.op == "Add" else -vector))
        gain = vector if node.op == "Mul" else 1 / vector
        steps = {"steps": layer.attrs["steps"] * gain} if "steps" in layer.attrs else {}
        kernel = kernel * along(gain, 0, kernel.ndim)
        return self.merged(layer, node, kernel=kernel, bias=bias * gain, **steps)

    def result(self) -> Graph:
        return dataclasses.replace(self.graph, nodes=[*self.made.values()]).pruned()


#: A larger constant is a mask, which must stay in floats.
_LARGEST_CONSTANT = 1e8


def _vector(constant: Array, shape: Shape, axis: int) -> Array | None:
    """A constant as one value per channel, unless it varies along another axis."""
    sizes = (1,) * (len(shape) - constant.ndim) + constant.shape
    if sizes[axis] != constant.size or not np.abs(constant).max() < _LARGEST_CONSTANT:
        return None
    return np.broadcast_to(constant.ravel(), shape[axis])


def _padded(rewriter: Rewriter, node: Node) -> Node | None:
    pad = rewriter.made.get(node.inputs[0]) if node.op == "Conv" else None
    if not pad or pad.op != "Pad" or node.attrs.get("whole"):
        return None
    pads = tuple(a + b for a, b in zip(node.attrs["pads"], pad.attrs["pads"], strict=True))
    rewriter.readers[pad.inputs[0]] += 1
    padded = node.changed(pads=pads)
    return dataclasses.replace(padded, inputs=pad.inputs[:1], label=f"Pad+{node.label}")


def fold(graph: Graph) -> Graph:
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        folded = rewriter.absorb_affine(node, lambda name: rewriter.unfinished(name, SUMS))
        rewriter.made[node.output] = folded or _padded(rewriter, node) or node
    return rewriter.result()
