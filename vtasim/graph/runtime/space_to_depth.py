"""Space to depth: filling the lanes of a strided convolution that has few input channels.

The host moves each stride-by-stride patch of pixels into the channels. The convolution then has
a stride of one and a kernel that many times smaller, and the input is no larger than it was.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter

import numpy as np

from vtasim.graph.ir import Array, Graph, Node, Shape, Value


def fold_narrow_convolutions(graph: Graph, lanes: int) -> Graph:
    """Wherever the host writes a tensor for one convolution alone, and folding saves steps."""
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    nodes, values = {node.output: node for node in graph.nodes}, dict(graph.values)
    for conv in graph.nodes:
        source = nodes.get(conv.inputs[0])
        if conv.op != "QConv" or not source or source.op != "Quantise":
            continue
        kernel, strides, pads = (conv.attrs[key] for key in ("kernel", "strides", "pads"))
        if readers[source.output] > 1 or conv.attrs["groups"] > 1:
            continue
        # Zero taps in front make the pads whole patches.
        before = [-(-pads[at] // strides[at]) for at in (0, 1)]
        lead = [(before[at] * strides[at] - pads[at], 0) for at in (0, 1)]
        kernel = np.pad(_undilated(kernel, conv.attrs["dilations"]), [(0, 0), (0, 0), *lead])
        window = tuple(-(-kernel.shape[at + 2] // strides[at]) for at in (0, 1))
        kernel = space_to_depth(kernel, strides, window)
        if _steps(kernel, lanes) >= _steps(conv.attrs["kernel"], lanes):
            continue

        old, outputs = graph.shape(source.output), graph.shape(conv.output)[2:]
        reach = [outputs[at] + window[at] - 1 - before[at] for at in (0, 1)]
        size = tuple(min(reach[at], -(-old[at + 2] // strides[at])) for at in (0, 1))
        if min(reach) < 1:
            continue
        values[source.output] = Value((old[0], kernel.shape[1], *size), "int8", packed=True)
        nodes[source.output] = dataclasses.replace(
            source,
            attrs={**source.attrs, "patch": strides},
            label="quantise+fold",
            reason=f"{source.reason}; {old[1]} channels become {kernel.shape[1]} to fill its lanes",
        )
        pads = (*before, reach[0] - size[0], reach[1] - size[1])
        changes = {"kernel": kernel, "strides": (1, 1), "dilations": (1, 1), "pads": pads}
        nodes[conv.output] = dataclasses.replace(conv, attrs={**conv.attrs, **changes})
    return dataclasses.replace(graph, nodes=list(nodes.values()), values=values)


def _steps(kernel: Array, lanes: int) -> int:
    return int(-(-kernel.shape[1] // lanes) * math.prod(kernel.shape[2:]))


def _undilated(kernel: Array, dilations: Shape) -> Array:
    spans = [(kernel.shape[at + 2] - 1) * dilations[at] + 1 for at in (0, 1)]
    spread = np.zeros((*kernel.shape[:2], *spans), kernel.dtype)
    spread[..., :: dilations[0], :: dilations[1]] = kernel
    return spread


def space_to_depth(x: Array, patch: Shape, size: Shape) -> Array:
    """NCHW as `size` patches, cut short or filled out with zeros."""
    result = np.zeros((len(x), *patch, x.shape[1], *size), x.dtype)
    for row, column in np.ndindex(*patch):
        part = x[..., row :: patch[0], column :: patch[1]][..., : size[0], : size[1]]
        result[:, row, column, :, : part.shape[2], : part.shape[3]] = part
    return result.reshape(len(x), -1, *size)


def folded_input(node: Node, quantised: Array, shape: Shape) -> Array:
    """What a Quantise node must write, given the result that it has before any folding."""
    patch = node.attrs.get("patch")
    return space_to_depth(quantised, patch, shape[2:]) if patch else quantised
