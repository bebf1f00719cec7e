"""The kernel behind every convolution, transposed convolution and dense layer."""

from __future__ import annotations

from collections.abc import Callable

from vtasim.compiler.lang import Index, Span, Tracer
from vtasim.compiler.ops.epilogue import Epilogue, Finisher
from vtasim.compiler.ops.filters import Shape, blocks_of

#: Where in the output a tile goes, from its batch, channel, row and column.
Placement = Callable[[Span, Index, Span, Span], tuple[Index, ...]]


def convolution(
    k: Tracer,
    shape: Shape,
    epilogue: Epilogue,
    data_shape: tuple[int, ...],
    output_shape: tuple[int, ...],
    place: Placement = lambda *indices: indices,
) -> None:
    """A matrix is an image of one pixel, so `data_shape` and `output_shape` may have two axes."""
    blocks = blocks_of(shape, k.config)
    inputs_of_a_bundle = blocks.groups_in_bundle * shape.kernel_shape[1]
    data = k.input("data", data_shape)
    kernel = k.weights("kernel", (shape.out_filter, inputs_of_a_bundle, *shape.kernel_shape[2:]))
    finisher = Finisher(k, epilogue, shape.out_filter, shape.products, output_shape)
    output = k.output(output_shape)

    image = (
        k.split(blocks.batch, "tile_b"),
        k.split(shape.rows.outputs, "tile_h", threads="h_nthread"),
        k.split(shape.columns.outputs, "tile_w"),
    )
    channels = k.split(blocks.co, "tile_co", threads="oc_nthread")
    piece_rows, piece_columns = _kernel_piece(k, shape, epilogue)
    reduction = (
        k.split(blocks.ci, "tile_ci"),
        k.split(shape.hkernel, piece_rows),
        k.split(shape.wkernel, piece_columns),
    )

    for bundle in k.loop(k.split(blocks.bundles)):
        for b, h, w, co in k.loop(image, channels, order="co_outer"):
            channel = bundle * blocks.co + co
            total = finisher.start(channel, (b, bundle, co, h, w))
            for ci, kh, kw in k.loop(*reduction):
                row, column = shape.rows.position(h, kh), shape.columns.position(w, kw)
                pixels = data[(b, bundle * blocks.ci + ci, row, column)[: len(data_shape)]]
                x = k.inp(pixels, buffers="load_buffers", keep="keep_inp", gather="gather_w")
                taps = k.wgt(kernel[channel, ci, kh, kw], buffers="load_buffers", keep="keep_wgt")
                total += x @ taps.T
            where = place(b, channel, h, w)[: len(output_shape)]
            output[where] = finisher.finish(total, channel, where)


def _kernel_piece(k: Tracer, shape: Shape, epilogue: Epilogue) -> tuple[int, int]:
    """The whole kernel if a scratchpad can hold it, or else a part of which it can hold two."""
    room = min(k.inp.capacity, k.wgt.capacity) - epilogue.residual
    if shape.hkernel * shape.wkernel <= room:
        return shape.hkernel, shape.wkernel
    most = max(1, room // 2)
    columns = min(shape.wkernel, most)
    return most // columns, columns
