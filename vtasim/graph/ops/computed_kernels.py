"""Convolutions whose kernel or bias is computed: the host arranges them as matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vtasim.graph.errors import require
from vtasim.graph.frontend import geometry
from vtasim.graph.ir import MAX_TENSOR_VALUES, Array, Shape, as_image
from vtasim.graph.numeric import windows
from vtasim.graph.ops import linear
from vtasim.graph.ops.op import Converter, Op

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder

_TOO_LARGE = "its kernel is computed, and it is too large to unfold"


def _import_convolution(b: Builder) -> str:
    if all(name in b.graph.constants for name in b.inputs[1:] if name):
        return linear.import_convolution(b)
    b.require_floats()
    geometry.image_size(b)
    kernel, groups = b.graph.shape(b.inputs[1]), b.attrs.get("group", 1)
    require(len(kernel) == len(b.shape), "the kernel must have as many axes as the input")
    require(groups > 0 and kernel[0] % groups == 0, f"{groups} groups do not divide the kernel")
    wanted = kernel[1] * groups if b.op_type == "Conv" else kernel[0]
    require(b.shape[1] == wanted, f"the kernel takes {wanted} channels, not {b.shape[1]}")

    multiply = _convolve if b.op_type == "Conv" else _convolve_transposed
    result = multiply(b, b.reshape(b.x, as_image(b.shape)), as_image(kernel), groups)
    batch, channels, *size = b.graph.shape(result)
    if b.given(2):
        bias = b.inputs[2]
        require(b.graph.shape(bias) == (channels,), "the bias must have a value for each channel")
        result = b.add("Add", result, b.reshape(bias, (channels, 1, 1)))
    return b.reshape(result, (batch, channels, *size[4 - len(b.shape) :]))


def _product(b: Builder, pixels: str, matrices: str) -> str:
    """Of [batch, height, width, ...] by [groups, depth, columns], as [pixels, groups, columns]."""
    groups, depth, _ = b.graph.shape(matrices)
    rows = b.reshape(pixels, (math.prod(b.graph.shape(pixels)[:3]), groups, depth))
    return b.transpose(b.add("MatMul", b.transpose(rows, (1, 0, 2)), matrices), (1, 0, 2))


def _convolve(b: Builder, image: str, kernel: Shape, groups: int) -> str:
    sliding = {"window": kernel[2:], **geometry.sliding(b, kernel[2:])}
    unfolded = _unfolded_shape(b.graph.shape(image), **sliding)
    require(math.prod(unfolded) <= MAX_TENSOR_VALUES, _TOO_LARGE)
    filters = b.reshape(b.inputs[1], (groups, kernel[0] // groups, math.prod(kernel[1:])))
    sums = _product(b, b.add("Unfold", image, **sliding), b.transpose(filters, (0, 2, 1)))
    return b.transpose(b.reshape(sums, (*unfolded[:3], kernel[0])), (0, 3, 1, 2))


def _convolve_transposed(b: Builder, image: str, kernel: Shape, groups: int) -> str:
    batch, _, height, width = b.graph.shape(image)
    shape = (batch, height, width, groups * kernel[1], math.prod(kernel[2:]))
    require(math.prod(shape) <= MAX_TENSOR_VALUES, _TOO_LARGE)
    matrices = b.reshape(b.inputs[1], (groups, kernel[0] // groups, math.prod(kernel[1:])))
    shares = b.reshape(_product(b, b.transpose(image, (0, 2, 3, 1)), matrices), shape)
    return b.add("Overlap", shares, window=kernel[2:], **geometry.transposed(b, kernel[2:]))


def _unfold(x: Array, window: Shape, strides: Shape, pads: Shape, dilations: Shape) -> Array:
    """A view, unlike `windows.unfold`: for a kernel's gradient, the window is a whole image."""
    padded = np.pad(x, [(0, 0), (0, 0), pads[0::2], pads[1::2]])
    spans = windows.transposed_size((1, 1), window, strides, geometry.NO_PADS, dilations)
    patches = sliding_window_view(padded, (1, 1, *spans))[:, :, :: strides[0], :: strides[1], 0, 0]
    return patches[..., :: dilations[0], :: dilations[1]].transpose(0, 2, 3, 1, 4, 5)


def _unfolded_shape(x: Shape, **sliding: Shape) -> Shape:
    size = windows.output_size(x[2:], **sliding)
    require(min(size) > 0, "the window is larger than the padded input")
    return (x[0], *size, x[1], *sliding["window"])


def _overlapped_shape(shares: Shape, **sliding: Shape) -> Shape:
    size = windows.transposed_size(shares[1:3], **sliding)
    require(min(size) > 0, "its pads leave no output")
    return (shares[0], shares[3], *size)


OPS = {
    "Unfold": Op(_unfold, _unfolded_shape, note="the host lays out each window as a row"),
    "Overlap": Op(windows.overlap, _overlapped_shape, note="the host adds up each pixel's shares"),
}
IMPORTS: dict[str, Converter] = dict.fromkeys(("Conv", "ConvTranspose"), _import_convolution)
