"""A depthwise convolution on a design with the extension that sums three taps in a step."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import Tracer
from vtasim.compiler.ops.built_in import ceil_div
from vtasim.compiler.ops.conv2d_kernel import channel_split, image_splits
from vtasim.compiler.ops.epilogue import Epilogue
from vtasim.compiler.ops.filters import Shape
from vtasim.compiler.ops.finishers import finisher_for, tile_axes
from vtasim.isa.table import DEPTHWISE_GROUPS, DEPTHWISE_TAPS


def depthwise_convolution(k: Tracer, shape: Shape, epilogue: Epilogue | None) -> None:
    """With no `epilogue`, the sums are stored as they are."""
    triples, output_shape = ceil_div(shape.wkernel, DEPTHWISE_TAPS), shape.output_shape
    data = k.input("data", shape.data_shape)
    kernel = k.weights("kernel", (shape.out_filter, k.config.block, shape.hkernel, triples))
    finisher = epilogue and finisher_for(
        k, epilogue, shape.out_filter, shape.products, output_shape
    )
    output = k.output(output_shape)
    batch, channels, height, width = output.blocks
    image = image_splits(k, batch, height, width)
    kh, kw, tap = k.span(shape.hkernel, "kh"), k.span(triples, "kw"), k.span(DEPTHWISE_TAPS, "tap")

    for b, h, w, c in k.loop(image, channel_split(k, channels), order="co_outer"):
        spans = tile_axes(epilogue, b, (c,), (h, w))
        total = finisher.start(c, spans) if finisher else k.acc.zeros(*spans)
        column = w * shape.wstride - shape.wpad + kw * DEPTHWISE_TAPS + tap
        pixels = data[b, c, shape.rows.position(h, kh), column]
        x = k.inp(pixels, buffers="load_buffers", pad=shape.pad_value)
        taps = k.wgt(kernel[c, 0, kh, kw], buffers="load_buffers", keep="keep_wgt")
        total += x.depthwise(taps, tap)
        output[b, c, h, w] = finisher.finish(total, c, (b, c, h, w)) if finisher else total


def depthwise_kernel(kernel: NDArray[np.int8], block: int) -> NDArray[np.int8]:
    """An OIHW kernel as that takes it: three taps side by side in each element, zeros elsewhere."""
    channels, inputs, rows, columns = kernel.shape
    group, channel = block // DEPTHWISE_GROUPS, np.arange(channels)
    arranged = np.zeros((channels, block, rows, ceil_div(columns, DEPTHWISE_TAPS)), np.int8)
    first_input = channel % group // inputs * inputs
    for column, offset in np.ndindex(columns, inputs):
        triple, tap = divmod(column, DEPTHWISE_TAPS)
        lane = tap * group + first_input + offset
        arranged[channel, lane, :, triple] = kernel[:, offset, :, column]
    return arranged
