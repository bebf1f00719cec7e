"""What a conversion does besides its arithmetic: packing, and noticing saturation."""

import numpy as np

from vtasim.graph import ir
from vtasim.graph.ir import Array
from vtasim.graph.runtime.executable import Slot
from vtasim.isa import Tensor

#: A value is said to saturate if clipping takes over a tenth off it.
_SATURATING_STEPS = 1.1 * ir.INT8_MAX


def saturated_share(x: Array, scale: float) -> float:
    """How many of the values are well beyond int8 at this scale."""
    limit = scale * _SATURATING_STEPS
    if max(x.max(), -x.min()) <= limit:
        return 0.0
    return float(np.count_nonzero(np.abs(x) > limit) / x.size)


def packed(integers: Array, slot: Slot, how: ir.Quantise | None) -> Array:
    assert slot.layout
    if how and how.folds:
        return _folded(integers, slot.layout, how.folds, how.zero)
    return slot.layout.pack(slot.terms.admit(integers).reshape(slot.layout.shape))


def _folded(image: Array, layout: Tensor, folds: tuple[ir.Fold, ...], zero: int) -> Array:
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
