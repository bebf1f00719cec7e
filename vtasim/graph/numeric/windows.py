"""Convolution and pooling over NCHW, NCL or NC, in the floating-point type of the input.

Pads are (top, left, bottom, right). Every kernel is OIHW, a transposed convolution's too.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from vtasim.graph.ir import Array, Shape, as_image


def output_size(size: Shape, window: Shape, strides: Shape, pads: Shape, dilations: Shape) -> Shape:
    return tuple(
        (size[at] + pads[at] + pads[at + 2] - (window[at] - 1) * dilations[at] - 1) // strides[at]
        + 1
        for at in (0, 1)
    )


def transposed_size(
    size: Shape, window: Shape, strides: Shape, pads: Shape, dilations: Shape
) -> Shape:
    return tuple(
        (size[at] - 1) * strides[at] + (window[at] - 1) * dilations[at] + 1 - sum(pads[at::2])
        for at in (0, 1)
    )


def _taps(
    x: Array, window: Shape, strides: Shape, dilations: Shape, size: Shape
) -> Iterator[Array]:
    """For each position in the window, a view of the values that it meets."""
    for row, column in itertools.product(*map(range, window)):
        strided = x[..., row * dilations[0] :: strides[0], column * dilations[1] :: strides[1]]
        yield strided[..., : size[0], : size[1]]


def _padded_taps(
    x: Array, window: Shape, strides: Shape, pads: Shape, dilations: Shape, fill: float
) -> Iterator[Array]:
    x = x.reshape(as_image(x.shape))
    size = output_size(x.shape[2:], window, strides, pads, dilations)
    if any(pads):
        x = np.pad(x, [(0, 0), (0, 0), pads[0::2], pads[1::2]], constant_values=fill)
    return _taps(x, window, strides, dilations, size)


def _like(x: Array, image: Array) -> Array:
    """With as many axes as `x` had before it was taken as an image."""
    return image.reshape(*image.shape[:2], *image.shape[6 - x.ndim :])


def convolve(
    x: Array, kernel: Array, strides: Shape, pads: Shape, dilations: Shape, groups: int
) -> Array:
    taps = list(_padded_taps(x, kernel.shape[2:], strides, pads, dilations, 0))
    matrices = kernel.astype(x.dtype, copy=False).reshape(groups, len(kernel) // groups, -1)
    size = taps[0].shape[2:]
    result = np.empty((len(x), len(kernel), *size), x.dtype)
    for at, image in enumerate(result):  # One at a time, as the columns are far larger than x.
        columns = np.stack([tap[at] for tap in taps], 1).reshape(groups, matrices.shape[2], -1)
        image[:] = (matrices @ columns).reshape(image.shape)
    return _like(x, result)


def convolve_transposed(
    x: Array, kernel: Array, strides: Shape, pads: Shape, dilations: Shape, groups: int
) -> Array:
    """Pads crop the output, and negative ones at the bottom and right extend it."""
    batch, _, *size = as_image(x.shape)
    matrices = kernel.astype(x.dtype).reshape(groups, len(kernel) // groups, kernel.shape[1], -1)
    pixels = x.reshape(batch, groups, kernel.shape[1], -1).swapaxes(2, 3)
    shares = pixels @ matrices.swapaxes(1, 2).reshape(groups, kernel.shape[1], -1)
    shares = shares.swapaxes(1, 2).reshape(batch, *size, len(kernel), -1)
    return _like(x, overlap(shares, kernel.shape[2:], strides, pads, dilations))


def unfold(x: Array, window: Shape, strides: Shape, pads: Shape, dilations: Shape) -> Array:
    """What each output of a convolution sees: [batch, height, width, channels, taps]."""
    taps = _padded_taps(x, window, strides, pads, dilations, 0)
    return np.stack([tap.transpose(0, 2, 3, 1) for tap in taps], -1)


def overlap(shares: Array, window: Shape, strides: Shape, pads: Shape, dilations: Shape) -> Array:
    """A transposed convolution's NCHW, from each input pixel's share, laid out as by `unfold`."""
    batch, *size, channels, _ = shares.shape
    uncropped = (0, 0, min(pads[2], 0), min(pads[3], 0))
    whole = transposed_size(tuple(size), window, strides, uncropped, dilations)
    result = np.zeros((batch, channels, *whole), shares.dtype)
    for at, tap in enumerate(_taps(result, window, strides, dilations, tuple(size))):
        tap += shares[..., at].transpose(0, 3, 1, 2)
    height, width = transposed_size(tuple(size), window, strides, pads, dilations)
    return result[..., pads[0] : pads[0] + height, pads[1] : pads[1] + width]


def combine_taps(x: Array, operation: np.ufunc, fill: float, **geometry: Shape) -> Array:
    """Each window of `x`, combined a tap at a time."""
    taps = _padded_taps(x, **geometry, fill=fill)
    result = next(taps).copy()
    for tap in taps:
        operation(result, tap, out=result)
    return _like(x, result)


def _pool(
    x: Array,
    operation: np.ufunc,
    fill: float,
    window: Shape,
    strides: Shape,
    pads: Shape,
    **rest: Shape,
) -> Array:
    """Down the columns and then along the rows, so the passes are a window's height plus width."""
    down = {"window": (window[0], 1), "strides": (strides[0], 1), "pads": (pads[0], 0, pads[2], 0)}
    across = {
        "window": (1, window[1]),
        "strides": (1, strides[1]),
        "pads": (0, pads[1], 0, pads[3]),
    }
    columns = combine_taps(x, operation, fill, **down, **rest)
    return combine_taps(columns, operation, fill, **across, **rest)


def max_pool(x: Array, **geometry: Shape) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return _pool(x, np.maximum, lowest, **geometry)


def sum_pool(x: Array, **geometry: Shape) -> Array:
    return _pool(x, np.add, 0, **geometry)


def upsample(x: Array, factors: Shape) -> Array:
    return x.repeat(factors[0], 2).repeat(factors[1], 3)
