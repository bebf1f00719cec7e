"""Rules for matrix products, convolutions and pools. A product's gradients are products too."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from vtasim.graph.frontend.quirks import spell_out_pads
from vtasim.graph.gradient.moves import collect, readers
from vtasim.graph.gradient.terms import Step, Term
from vtasim.graph.ir import Array, Shape


def matmul(s: Step) -> Term:
    left = s.shapes[0] if len(s.shapes[0]) > 1 else (1, *s.shapes[0])
    right = s.shapes[1] if len(s.shapes[1]) > 1 else (*s.shapes[1], 1)
    if len(right) == 2:  # One product then sums over the whole stack.
        left = (math.prod(left[:-1]), left[-1])
    stack = np.broadcast_shapes(left[:-2], right[:-2])
    dy = s.dy.reshape(*stack, left[-2], right[-1])
    if s.at == 0:
        own, product = left, dy.then("MatMul", s.input(1).reshape(*right).swap(-1, -2, len(right)))
    else:
        own, product = right, s.x.reshape(*left).swap(-1, -2, len(left)).then("MatMul", dy)
    return product.unbroadcast((*stack, *own[-2:]), own).reshape(*s.shape)


def gemm(s: Step) -> Term:
    if s.at == 2:
        return s.dy.unbroadcast(s.output_shape, s.shape) * s.factor("beta", 1)
    a, b = (
        s.input(at) if s.attrs.get(flag) else s.input(at).then("Transpose")
        for at, flag in enumerate(("transA", "transB"))
    )
    product = s.dy.then("MatMul", b) if s.at == 0 else a.then("MatMul", s.dy)
    if s.attrs.get(("transA", "transB")[s.at]):
        product = product.then("Transpose")
    return product * s.factor("alpha", 1) if "alpha" in s.attrs else product


class _Windows(NamedTuple):
    """Windows over an image of `size`, one for each of `outputs`. Each field is by axis.

    They start `before` the image, and end `after` it, which is negative if they stop short.
    """

    size: Array
    outputs: Array
    window: Array
    strides: Array
    dilations: Array
    before: Array
    after: Array

    @classmethod
    def of(cls, s: Step, image: Shape, result: Shape, window: Shape) -> Self:
        size, count, axes = np.array(image[2:]), np.array(result[2:]), len(window)
        strides = np.array(s.attrs.get("strides", [1] * axes))
        dilations = np.array(s.attrs.get("dilations", [1] * axes))
        excess = (count - 1) * strides + (np.array(window) - 1) * dilations + 1 - size
        before = np.array(s.attrs.get("pads", [0] * axes)[:axes])
        automatic = s.attrs.get("auto_pad", "NOTSET")
        if automatic.startswith("SAME") or "output_shape" in s.attrs:
            total = (excess + s.attrs.get("output_padding", 0)).clip(0)
            before = total // 2 if automatic == "SAME_UPPER" else total - total // 2
        return cls(size, count, np.array(window), strides, dilations, before, excess - before)

    def settings(self, s: Step) -> dict[str, Any]:
        return {
            "strides": self.strides.tolist(),
            "dilations": self.dilations.tolist(),
            "pads": [*self.before.tolist(), *self.after.clip(0).tolist()],
            "group": s.attrs.get("group", 1),
        }

    def covered(self, image: Term) -> Term:
        """Without the last rows and columns, if no window reaches them."""
        if self.after.min() >= 0:
            return image
        # The windows may lie wholly in the pads. Some pixels stay, and the result is cropped.
        ends, axes = (self.size + self.after).clip(1).tolist(), [*range(2, 2 + len(self.size))]
        return image.then("Slice", starts=[0] * len(ends), ends=ends, axes=axes)

    def taps(self) -> Array:
        """Where each tap of each window lies, as [windows, taps, axes]."""
        starts, offsets = (np.argwhere(np.ones(shape)) for shape in (self.outputs, self.window))
        return np.asarray(starts[:, None] * self.strides + offsets * self.dilations - self.before)

    def covering(self) -> Array:
        """A table of `readers`: for each pixel, the windows that it is in."""
        taps = self.taps()
        pixels = np.ravel_multi_index(tuple(np.moveaxis(taps, -1, 0)), tuple(self.size), "clip")
        inside = ((taps >= 0) & (taps < self.size)).all(-1)
        table = readers(np.where(inside, pixels, -1).ravel(), int(self.size.prod()))
        return np.asarray(table // taps.shape[1])


def _leading(term: Term, shape: Shape) -> Term:
    axes = [*range(len(shape))]
    return term.then("Slice", starts=[0] * len(shape), ends=list(shape), axes=axes)


def _kernel_gradient(s: Step, image: Term, result: Term, windows: _Windows) -> Term:
    """A convolution of `image` by `result`, with batches for channels and strides for dilations."""
    settings, batch, depth = windows.settings(s), s.shapes[0][0], s.shapes[1][1]
    settings["strides"], settings["dilations"] = settings["dilations"], settings["strides"]
    groups, size = settings["group"], windows.size.tolist()
    grouped = image.reshape(batch, groups, depth, *size).swap(0, 2, s.rank + 1)
    channels = windows.covered(grouped.reshape(depth, groups * batch, *size))
    sums = channels.then("Conv", result.swap(0, 1, s.rank), **settings).swap(0, 1, s.rank)
    return _leading(sums, s.shape) if (windows.size + windows.after).min() < 1 else sums


def _bias_gradient(s: Step) -> Term:
    return s.dy.sum([0, *range(2, s.rank)]).reshape(-1)


def convolution(s: Step) -> Term:
    windows = _Windows.of(s, s.shapes[0], s.output_shape, s.shapes[1][2:])
    if s.at:
        return _kernel_gradient(s, s.x, s.dy, windows) if s.at == 1 else _bias_gradient(s)
    unreached = (-windows.after).clip(0).tolist()
    return s.dy.then("ConvTranspose", s.input(1), **windows.settings(s), output_padding=unreached)


def transposed_convolution(s: Step) -> Term:
    windows = _Windows.of(s, s.output_shape, s.shapes[0], s.shapes[1][2:])
    if s.at:
        return _kernel_gradient(s, s.dy, s.x, windows) if s.at == 1 else _bias_gradient(s)
    sums = windows.covered(s.dy).then("Conv", s.input(1), **windows.settings(s))
    return _leading(sums, s.shape) if (windows.size + windows.after).min() < 1 else sums


def average_pool(s: Step) -> Term:
    windows = _Windows.of(s, s.shape, s.output_shape, s.attrs["kernel_shape"])
    least, beyond = 0 * windows.size, windows.size
    if s.attrs.get("count_include_pad"):  # But not what `ceil_mode` adds to the pads.
        automatic = s.attrs.get("auto_pad", "NOTSET").startswith("SAME")
        given = s.attrs.get("pads", [0])[-len(least) :]
        least, beyond = -windows.before, beyond + (windows.after if automatic else given)
    taps = windows.taps()
    divisors = ((taps >= least) & (taps < beyond)).all(-1).sum(-1).clip(1)
    shares = s.dy.reshape(-1, len(divisors)) / divisors
    return collect(shares, windows.covering()).sum([2]).reshape(*s.shape)


def max_pool(s: Step) -> Term:
    """Of a window's equal maxima, the first takes all its gradient."""
    windows = _Windows.of(s, s.shape, s.output_shape, s.attrs["kernel_shape"])
    s.x.then("MaxPool", **{key: value for key, value in s.attrs.items() if key != "storage_order"})
    spell_out_pads(s.writer.nodes[-1], s.shape)
    indices = s.writer.further_output()

    table, count, planes = windows.covering(), int(windows.outputs.prod()), math.prod(s.shape[:2])
    plane_starts = s.writer.constant(np.arange(planes)[:, None] * len(table), "int64")
    winners = indices.reshape(planes, count) - plane_starts
    rivals = winners.then("Gather", s.writer.constant(table.clip(0, count - 1), "int32"), axis=1)
    won = rivals.equals(np.arange(len(table))[:, None])
    return (collect(s.dy.reshape(planes, count), table) * won).sum([2]).reshape(*s.shape)
