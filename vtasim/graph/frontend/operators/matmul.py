"""Matrix products. One with a constant matrix on its right is a dense layer."""

from collections.abc import Callable

import numpy as np

from vtasim.graph.errors import require
from vtasim.graph.frontend.builder import Builder, converts
from vtasim.graph.ir import Array, Product


def weights_of(
    b: Builder, name: str, arrange: Callable[[Array], Array]
) -> tuple[Array, Array | None]:
    """The kernel that `arrange` makes of a constant, and its channels' steps if it has them."""
    weights, grid = b.graph.constants[name], b.graph.values[name].grid
    kernel = arrange(weights)
    if not (grid and grid.fits_bytes):
        return kernel, None
    steps = arrange(np.broadcast_to(grid.scale, weights.shape)).reshape(len(kernel), -1)
    return kernel, steps[:, 0].copy() if (steps == steps[:, :1]).all() else None


def product(
    b: Builder, left: str, right: str, transposed: bool = False, is_whole: bool = False
) -> str:
    """As NumPy's `matmul`. If `transposed`, `right` is a matrix that holds its columns as rows."""
    shape, other = b.graph.shape(left), b.graph.shape(right)
    require(shape and other, "it cannot multiply scalars")
    rows = b.reshape(left, (1, *shape)) if len(shape) == 1 else left
    if len(other) == 2 and right in b.graph.constants:
        kernel, steps = weights_of(b, right, lambda weights: weights if transposed else weights.T)
        bias = np.zeros(len(kernel), np.float32)
        result = b.add(Product("dense", kernel, bias, steps=steps, is_whole=is_whole), rows)
        return b.reshape(result, (*shape[:-1], len(bias)))
    if len(shape) == 1:
        result = product(b, rows, right, is_whole=is_whole)
        return b.reshape(result, (*other[:-2], *other[1:][-1:]))
    if len(other) == 1:
        result = product(b, left, b.reshape(right, (*other, 1)), is_whole=is_whole)
        return b.reshape(result, shape[:-1])
    right = b.transpose(right, (1, 0)) if transposed else right
    return b.add(Product("matmul", is_whole=is_whole), left, right)


@converts("Gemm")
def _gemm(b: Builder) -> str:
    b.require_floats()
    require(all(len(b.graph.shape(name)) == 2 for name in b.inputs[:2]), "it needs two matrices")
    left = b.transpose(b.x, (1, 0)) if b.attrs.get("transA") else b.x
    result = product(b, left, b.inputs[1], bool(b.attrs.get("transB")))
    result = b.scaled(result, b.attrs.get("alpha", 1))
    if b.given(2):
        result = b.arithmetic("add", result, b.scaled(b.inputs[2], b.attrs.get("beta", 1)))
    return result


@converts("MatMul", "com.microsoft.FusedMatMul")
def _matmul(b: Builder) -> str:
    b.require_floats()
    require(not b.attrs.get("transBatchA") and not b.attrs.get("transBatchB"), "it moves the batch")
    operands = []
    for name, flag in zip(b.inputs, ("transA", "transB"), strict=True):
        axes = range(len(b.graph.shape(name)))
        order = (*axes[:-2], *axes[-2:][::-1])
        operands.append(b.transpose(name, order) if b.attrs.get(flag) else name)
    return b.scaled(product(b, operands[0], operands[1]), b.attrs.get("alpha", 1))
