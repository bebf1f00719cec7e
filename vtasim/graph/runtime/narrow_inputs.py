"""Filling the lanes of a convolution that has few input channels, such as a network's first.

The host moves neighbouring pixels into the channels. On each axis it takes either a stride's worth
of pixels, which leaves the input no larger and the kernel that many times smaller, or every pixel
under the kernel, which leaves one tap but repeats pixels.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np

from vtasim.graph.ir import Array, Graph, Node, Value
from vtasim.isa import Tensor

#: The price, in GEMM steps, of the square of a pixel's blocks. A second block is almost free, since
#: its load is hidden; ten would keep the host and the bus busier than the multipliers.
_STEPS_FOR_BLOCKS = 0.25


class Fold(NamedTuple):
    """One axis. Position `p` of `size` holds the `pixels` from `p * stride - lead` on."""

    pixels: int
    stride: int
    lead: int
    size: int
    #: What is left of the convolution: its taps, and its pads.
    taps: int
    before: int = 0
    after: int = 0


def fold_narrow_convolutions(graph: Graph, lanes: int) -> Graph:
    """Wherever the host writes a tensor for one convolution alone, and folding saves steps."""
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    nodes, values = {node.output: node for node in graph.nodes}, dict(graph.values)
    for conv in graph.nodes:
        source = nodes.get(conv.inputs[0]) if conv.op == "QConv" else None
        if not source or source.op != "Quantise" or readers[source.output] > 1:
            continue
        if conv.attrs["groups"] > 1 or not (folds := _best_folds(conv, graph, lanes)):
            continue
        (batch, channels, *_), (rows, columns) = graph.shape(source.output), folds
        kernel = _folded_kernel(conv, folds)
        shape = (batch, kernel.shape[1], rows.size, columns.size)
        values[source.output] = Value(shape, "int8", packed=True)
        nodes[source.output] = dataclasses.replace(
            source.changed(folds=folds),
            label="quantise+fold",
            reason=f"{source.reason}; {channels} channels become {shape[1]} to fill its lanes",
        )
        pads = (rows.before, columns.before, rows.after, columns.after)
        nodes[conv.output] = conv.changed(
            kernel=kernel, strides=(1, 1), dilations=(1, 1), pads=pads
        )
    return dataclasses.replace(graph, nodes=list(nodes.values()), values=values)


def _best_folds(conv: Node, graph: Graph, lanes: int) -> tuple[Fold, ...] | None:
    outputs, inputs, height, width = conv.attrs["kernel"].shape
    if inputs >= lanes and inputs % lanes == 0:
        return None

    def cost(channels: int, taps: int) -> float:
        blocks = -(-channels // lanes)
        return float(blocks * taps * -(-outputs // lanes) + _STEPS_FOR_BLOCKS * blocks**2)

    def folded_cost(folds: tuple[Fold, ...]) -> float:
        rows, columns = folds
        return cost(inputs * rows.pixels * columns.pixels, rows.taps * columns.taps)

    best = min(itertools.product(*(_ways(conv, graph, axis) for axis in (0, 1))), key=folded_cost)
    return best if folded_cost(best) < cost(inputs, height * width) else None


def _ways(conv: Node, graph: Graph, axis: int) -> list[Fold]:
    stride, pad, dilation = (conv.attrs[key][axis] for key in ("strides", "pads", "dilations"))
    span = (conv.attrs["kernel"].shape[2 + axis] - 1) * dilation + 1
    size, outputs = (graph.shape(name)[2 + axis] for name in (conv.inputs[0], conv.output))
    taps = -(-span // stride)
    every_tap = Fold(span, stride, pad, outputs, taps=1)
    # Whole strides of padding are left to the device, which pads for nothing.
    before, lead = divmod(pad, stride)
    reach = outputs + taps - 1 - before
    held = min(reach, -(-(size + lead) // stride))
    by_stride = Fold(stride, stride, lead, held, taps, before, reach - held)
    return [by_stride, every_tap] if held > 0 else [every_tap]


def _folded_kernel(conv: Node, folds: tuple[Fold, ...]) -> Array:
    kernel, (down, across), (rows, columns) = conv.attrs["kernel"], conv.attrs["dilations"], folds
    outputs, inputs, height, width = kernel.shape
    size = rows.taps * rows.pixels, columns.taps * columns.pixels
    spread = np.zeros((outputs, inputs, *size), kernel.dtype)
    spread[..., : height * down : down, : width * across : across][..., :height, :width] = kernel
    split = spread.reshape(outputs, inputs, rows.taps, rows.pixels, columns.taps, columns.pixels)
    return split.transpose(0, 5, 3, 1, 2, 4).reshape(outputs, -1, rows.taps, columns.taps)


def packed_input(
    image: Array, layout: Tensor, folds: tuple[Fold, ...], zero: int = 0, **others: object
) -> Array:
    """The bytes of an int8 NCHW image, folded, and padded with its zero point.

    Once the rows that go together are interleaved, a pixel's lanes are one run of bytes, which
    NumPy copies a block at a time. That is many times quicker than moving single values. Lanes
    past the last channel get the next pixel's values, and their weights are zero.
    """
    (batch, channels, height, width), (rows, columns) = image.shape, folds
    batch_blocks, blocks, _, _, block_rows, lanes = layout.packed_shape
    pixel = rows.pixels * channels
    reach = (columns.size - 1) * columns.stride + -(-blocks * lanes // pixel)
    shape = (batch_blocks * block_rows, rows.size, max(reach, columns.lead + width))
    interleaved = np.full((*shape, rows.pixels, channels), zero, np.int8)
    inside = interleaved[:batch, :, columns.lead : columns.lead + width]
    for row, channel in np.ndindex(rows.pixels, channels):
        first = max(0, -((row - rows.lead) // rows.stride))
        top = first * rows.stride + row - rows.lead
        taken = image[:, channel, top : height : rows.stride][:, : max(0, rows.size - first)]
        inside[:, first : first + taken.shape[1], :, row, channel] = taken

    image_step, row_step = interleaved.strides[:2]
    steps = (image_step * block_rows, lanes, row_step, pixel * columns.stride, image_step)
    elements = np.ndarray(layout.packed_shape[:-1], f"V{lanes}", interleaved, strides=steps)
    return np.ascontiguousarray(elements).reshape(-1).view(np.uint8)
