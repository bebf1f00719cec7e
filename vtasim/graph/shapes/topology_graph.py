"""A topology's layers as a quantised graph, in which each has an input and an output of its own.

Every weight is the same number, and takes no memory, so a language model costs no more to set up
than a small network.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vtasim.graph.frontend.geometry import NO_PADS
from vtasim.graph.ir import INT8, UNBOUNDED, Graph, Node, Shape, Value, require_size
from vtasim.graph.quantise.requantising import can_requantise, requantised_weights
from vtasim.graph.quantise.rescaling import integer_bounds, quantise_weights
from vtasim.graph.shapes.topology_file import Layer
from vtasim.isa import Config


def topology_graph(layers: Sequence[Layer], config: Config) -> Graph:
    graph = Graph()
    for number, layer in enumerate(layers):
        floats, data, output = (f"{role}.{number}" for role in ("floats", "data", "output"))
        data_shape, kernel_shape, output_shape = _shapes(layer)
        op, label = ("QConv", "Conv") if layer.window else ("QDense", "MatMul")
        try:
            for shape in (data_shape, kernel_shape, output_shape):
                require_size(shape)
        except OverflowError as error:
            attrs, reason = {"kernel_shape": kernel_shape}, str(error)
        else:
            attrs, reason = _attributes(layer, kernel_shape, config), ""
            writing = Node(layer.name, "Quantise", (floats,), (data,), {}, "quantise", "given")
            graph.nodes.append(writing)
        graph.nodes.append(Node(layer.name, op, (data,), (output,), attrs, label, reason, INT8))
        graph.values[floats] = Value(data_shape, "float32")
        graph.values[data] = Value(data_shape, "int8", packed=not reason)
        graph.values[output] = Value(output_shape, "int8", packed=not reason)
    return graph


def _shapes(layer: Layer) -> tuple[Shape, Shape, Shape]:
    """Those of the data, the kernel and the output."""
    window, groups = layer.window or (1, 1), _groups(layer)
    axes = list(zip(layer.size, window, layer.strides, strict=True))
    # SCALE-Sim counts a last window that hangs over the edge. The input grows to hold it.
    steps = [-((taps - size) // stride) for size, taps, stride in axes]
    size = [count * stride + taps for count, (_, taps, stride) in zip(steps, axes, strict=True)]
    outputs = groups * layer.filters
    return (
        (layer.batch, layer.channels, *size),
        (outputs, layer.channels // groups, *(layer.window or ())),
        (layer.batch, outputs, *(count + 1 for count in steps)),
    )


def _groups(layer: Layer) -> int:
    return layer.channels if layer.is_depthwise else 1


def _attributes(layer: Layer, kernel_shape: Shape, config: Config) -> dict[str, Any]:
    """What the quantiser gives a layer with a bias and no activation."""
    ones = np.ones(kernel_shape[0], np.float32)
    typical = ones[:, None, None] / np.float32(kernel_shape[1] + 1), 0 * ones, ones
    if can_requantise(config, has_residual=False):
        attrs = requantised_weights(*typical, None, None)
    else:
        attrs = quantise_weights(*typical, adjustable=False).attrs
    attrs |= integer_bounds(UNBOUNDED, 1)
    attrs["kernel"] = np.broadcast_to(np.int8(1), kernel_shape)
    if layer.window:
        sliding = {"strides": layer.strides, "pads": NO_PADS, "dilations": (1, 1)}
        attrs |= {**sliding, "groups": _groups(layer)}
    return attrs
