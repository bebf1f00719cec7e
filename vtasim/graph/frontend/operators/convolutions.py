"""Convolutions. If the kernel or the bias is computed, the host arranges one as matrix products."""

import math
from typing import Literal

import numpy as np

from vtasim.graph import ir
from vtasim.graph.errors import require
from vtasim.graph.frontend.builder import Builder, converts
from vtasim.graph.frontend.operators import geometry
from vtasim.graph.frontend.operators.matmul import weights_of
from vtasim.graph.ir import Array, Shape, as_image

_TOO_LARGE = "its kernel is computed, and it is too large to unfold"


@converts("Conv", "ConvTranspose")
def convolution(b: Builder, is_whole: bool = False) -> str:
    b.require_floats()
    geometry.image_size(b)
    kernel, groups = b.graph.shape(b.inputs[1]), b.attrs.get("group", 1)
    is_plain = b.op_type == "Conv"
    require(len(kernel) == len(b.shape), "the kernel must have as many axes as the input")
    require(groups > 0 and kernel[0] % groups == 0, f"{groups} groups do not divide the kernel")
    kernel = as_image(kernel)
    window = (geometry.sliding if is_plain else geometry.transposed)(b, kernel[2:])
    if not (b.has_constant_settings or is_whole):
        return _with_computed_weights(b, kernel, window, groups)

    def arrange(weights: Array) -> Array:
        if is_plain:
            return weights.reshape(kernel)
        grouped = weights.reshape(groups, kernel[0] // groups, *kernel[1:])
        return grouped.swapaxes(1, 2).reshape(-1, kernel[0] // groups, *kernel[2:])

    b.known(1, "kernel")
    weights, steps = weights_of(b, b.inputs[1], arrange)
    bias = b.known(2, "bias") if b.given(2) else np.zeros(len(weights), np.float32)
    form: Literal["conv", "transposed"] = "conv" if is_plain else "transposed"
    return b.add(ir.Product(form, weights, bias, window, groups, steps, is_whole), b.x)


def _with_computed_weights(b: Builder, kernel: Shape, window: ir.Window, groups: int) -> str:
    wanted = kernel[1] * groups if b.op_type == "Conv" else kernel[0]
    require(b.shape[1] == wanted, f"the kernel takes {wanted} channels, not {b.shape[1]}")
    image = b.reshape(b.x, as_image(b.shape))
    batch, _, *size = as_image(b.shape)
    matrices = b.reshape(b.inputs[1], (groups, kernel[0] // groups, math.prod(kernel[1:])))
    if b.op_type == "Conv":
        pixels = (batch, *window.positions(tuple(size)))
        require(math.prod((*pixels, wanted, *window.size)) <= ir.MAX_TENSOR_VALUES, _TOO_LARGE)
        patches = b.add(ir.Move(ir.Unfold(window)), image)
        sums = _product(b, patches, b.transpose(matrices, (0, 2, 1)))
        result = b.transpose(b.reshape(sums, (*pixels, kernel[0])), (0, 3, 1, 2))
    else:
        shape = (batch, *size, groups * kernel[1], math.prod(window.size))
        require(math.prod(shape) <= ir.MAX_TENSOR_VALUES, _TOO_LARGE)
        shares = b.reshape(_product(b, b.transpose(image, (0, 2, 3, 1)), matrices), shape)
        result = b.add(ir.Move(ir.Overlap(window)), shares)
    _, channels, *size = b.graph.shape(result)
    if b.given(2):
        bias = b.inputs[2]
        require(b.graph.shape(bias) == (channels,), "the bias must have a value for each channel")
        result = b.arithmetic("add", result, b.reshape(bias, (channels, 1, 1)))
    return b.reshape(result, (batch, channels, *size[4 - len(b.shape) :]))


def _product(b: Builder, pixels: str, matrices: str) -> str:
    """Of [batch, height, width, ...] by [groups, depth, columns], as [pixels, groups, columns]."""
    groups, depth, _ = b.graph.shape(matrices)
    rows = b.reshape(pixels, (math.prod(b.graph.shape(pixels)[:3]), groups, depth))
    sums = b.add(ir.Product("matmul"), b.transpose(rows, (1, 0, 2)), matrices)
    return b.transpose(sums, (1, 0, 2))
