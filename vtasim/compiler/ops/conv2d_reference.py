"""Convolution in plain NumPy. It shares nothing with the compiler but the shape."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.ops.filters import Shape
from vtasim.compiler.ops.window import Window

#: float32 holds every sum of this many int8 products exactly, and BLAS makes it fast.
_EXACT_TERMS = (1 << 24) >> 14


def convolve(shape: Shape, data: NDArray[np.int8], kernel: NDArray[np.int8]) -> NDArray[np.int32]:
    """Exact sums, wrapped to 32 bits."""
    if shape.pad_value:
        pads = (shape.hpad, shape.hpad_end), (shape.wpad, shape.wpad_end)
        padded = np.pad(data, ((0, 0), (0, 0), *pads), constant_values=shape.pad_value)
        settings = {name: getattr(shape, name) for name in Shape.__dataclass_fields__}
        settings |= dict.fromkeys(("hpad", "wpad", "hpad_end", "wpad_end", "pad_value"), 0)
        settings["height"], settings["width"] = padded.shape[2:]
        return convolve(Shape(**settings), padded, kernel)
    groups, inputs = shape.groups, shape.kernel_shape[1]
    sums = np.zeros(shape.output_shape, np.int32)
    for row in range(shape.hkernel):
        out_rows, in_rows = _overlap(shape.rows, row)
        for column in range(shape.wkernel):
            out_columns, in_columns = _overlap(shape.columns, column)
            weights = kernel[:, :, row, column].astype(np.float32).reshape(groups, -1, inputs)
            for image, total in zip(data, sums[:, :, out_rows, out_columns], strict=True):
                if total.size:
                    pixels = image[:, in_rows, in_columns].astype(np.float32)
                    pixels = pixels.reshape(groups, inputs, -1)
                    for start in range(0, inputs, _EXACT_TERMS):
                        some = slice(start, start + _EXACT_TERMS)
                        product = weights[:, :, some] @ pixels[:, some]
                        total += product.astype(np.int32).reshape(total.shape)
    return sums


def _overlap(window: Window, tap: int) -> tuple[slice, slice]:
    """The outputs for which a tap falls inside the image, and where it falls for them."""
    offset = tap * window.dilation - window.before
    first = max(0, -(offset // window.stride))
    stop = max(first, min(window.outputs, (window.size - 1 - offset) // window.stride + 1))
    stride = window.stride
    return slice(first, stop), slice(
        first * stride + offset, (stop - 1) * stride + offset + 1, stride
    )
