"""A topology's layers as a quantised graph, in which each has an input and an output of its own.

Every weight is the same number, and takes no memory, so a language model costs no more to set up
than a small network.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vtasim.graph import ir
from vtasim.graph.frontend.shapes.topology_file import Layer
from vtasim.graph.quantise.rules.rescaling import Weights, integers_for
from vtasim.isa import Config


def topology_graph(layers: Sequence[Layer], config: Config) -> ir.Graph:
    graph = ir.Graph(tuple(f"floats.{number}" for number in range(len(layers))))
    for floats, layer in zip(graph.inputs, layers, strict=True):
        data, output = (floats.replace("floats", role) for role in ("data", "output"))
        node, data_shape, output_shape = _product(layer)
        node = replace(node, name=layer.name, inputs=(data,), outputs=(output,), precision=ir.INT8)
        how = ir.Quantise(data_shape, np.ones(1, np.float32))
        writing = ir.Convert(how, name=f"{layer.name}.fold", inputs=(floats,), outputs=(data,))
        try:
            for shape in (data_shape, node.kernel.shape, output_shape):
                ir.require_size(shape)
        except OverflowError as error:
            rescale = ir.Rescale(np.broadcast_to(0, len(node.kernel)))
            node = replace(node, rescale=rescale, place=ir.Place.HOST, reason=str(error))
        else:  # What the quantiser gives a layer with a bias and no activation.
            ones = np.ones(len(node.kernel), np.float32)
            typical = Weights(ones[:, None, None] / np.float32(node.kernel.shape[1] + 1), 0 * ones)
            node = replace(node, rescale=integers_for(config, typical, ones, True).rescale)
        graph.nodes += [writing.on_host("its pixels become channels"), node]
        graph.values[floats] = ir.Value(data_shape, "float32")
        for name, shape in ((data, data_shape), (output, output_shape)):
            graph.values[name] = ir.Value(shape, "int8", place=ir.Place.DEVICE)
    return graph


def _product(layer: Layer) -> tuple[ir.Product, ir.Shape, ir.Shape]:
    """With the shapes of its data and of its output."""
    groups = layer.channels if layer.is_depthwise else 1
    window = ir.Window(layer.window or (1, 1), layer.strides)
    # SCALE-Sim counts a last window that hangs over the edge. The input grows to hold it.
    axes = zip(layer.size, window.size, layer.strides, strict=True)
    positions = tuple(1 - (taps - size) // stride for size, taps, stride in axes)
    shape = (groups * layer.filters, layer.channels // groups, *(layer.window or ()))
    node = ir.Product("dense", np.broadcast_to(np.int8(1), shape), label="MatMul")
    if layer.window:
        node = replace(node, form="conv", window=window, groups=groups, label="Conv")
    data = (layer.batch, layer.channels, *window.covered(positions))
    return node, data, (layer.batch, shape[0], *positions)
