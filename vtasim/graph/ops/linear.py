"""Layers with constant weights: convolutions, transposed convolutions and dense layers.

Each kernel's first axis is the output channel. A pre-quantised layer has `steps`, the scale of each
channel's weights. One that is `whole` multiplies whole numbers, and gives int32.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vtasim.compiler import Conv2D, Conv2DTranspose, Dense, Epilogue, PooledConv2D
from vtasim.graph.errors import require
from vtasim.graph.frontend import geometry
from vtasim.graph.ir import Array, Graph, Node, Shape, along, as_image
from vtasim.graph.numeric import windows
from vtasim.graph.numeric.integer import leaky, narrow, requantise
from vtasim.graph.ops import unfolded
from vtasim.graph.ops.op import (
    Converter,
    Function,
    Lowered,
    Op,
    Role,
    image_settings,
    pairs,
    window_settings,
)
from vtasim.graph.quantise.layers import channel_axis, quantise_layer
from vtasim.graph.quantise.rescaling import (
    FACTOR_SHIFT,
)
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder

SUMS: dict[str, Function] = {
    "Conv": windows.convolve,
    "ConvTranspose": windows.convolve_transposed,
    "Dense": lambda x, kernel: x @ kernel.astype(x.dtype, copy=False).T,
}
_SLIDING = ("strides", "pads", "dilations", "groups")


def identity(channels: int) -> dict[str, Any]:
    """The attributes of a convolution that changes nothing."""
    kernel, bias = np.ones((channels, 1, 1, 1), np.float32), np.zeros(channels, np.float32)
    pixelwise = {"strides": (1, 1), "pads": geometry.NO_PADS, "dilations": (1, 1)}
    return {"kernel": kernel, "bias": bias, "groups": channels, **pixelwise}


def weights_of(b: Builder, name: str, arrange: Callable[[Array], Array]) -> dict[str, Array]:
    """The `kernel` that `arrange` makes of a constant, and its `steps` if it has them."""
    weights, grid = b.graph.constants[name], b.graph.values[name].grid
    attrs = {"kernel": arrange(weights)}
    if grid and max(-grid.least, grid.most) <= 255:
        steps = arrange(np.broadcast_to(grid.scale, weights.shape)).reshape(
            len(attrs["kernel"]), -1
        )
        if (steps == steps[:, :1]).all():
            attrs["steps"] = steps[:, 0].copy()
    return attrs


def import_convolution(b: Builder, **extra: Any) -> str:
    b.require_floats()
    geometry.image_size(b)
    kernel, groups = b.known(1, "kernel"), b.attrs.get("group", 1)
    require(kernel.ndim == len(b.shape), "the kernel must have as many axes as the input")
    require(groups > 0 and len(kernel) % groups == 0, f"{groups} groups do not divide the kernel")
    window, inputs = as_image(kernel.shape)[2:], len(kernel) // groups

    def arrange(weights: Array) -> Array:
        if b.op_type == "Conv":
            return weights.reshape(as_image(weights.shape))
        grouped = weights.reshape(groups, inputs, -1, *window)
        return grouped.swapaxes(1, 2).reshape(-1, inputs, *window)

    attrs: dict[str, Any] = weights_of(b, b.inputs[1], arrange)
    attrs |= (geometry.sliding if b.op_type == "Conv" else geometry.transposed)(b, window)
    bias = b.known(2, "bias") if b.given(2) else np.zeros(len(attrs["kernel"]), np.float32)
    return b.add(b.op_type, b.x, **attrs, bias=bias, groups=groups, **extra)


def _convolution_shape(size_of: Callable[..., Shape]) -> Callable[..., Shape]:
    def rule(x: Shape, kernel: Array, bias: Array, groups: int, **attrs: Any) -> Shape:
        wanted = kernel.shape[1] * groups
        require(x[1] == wanted, f"the kernel takes {wanted} channels and the input has {x[1]}")
        require(bias.shape == (len(kernel),), "the bias must have one value per output channel")
        sliding = {key: attrs[key] for key in ("strides", "pads", "dilations")}
        size = size_of(as_image(x)[2:], kernel.shape[2:], **sliding)
        require(min(size) > 0, "the window is larger than the padded input")
        return (x[0], len(kernel), *size[4 - len(x) :])

    return rule


def _dense_shape(x: Shape, kernel: Array, **_: Any) -> Shape:
    depth = kernel.shape[1]
    require(x[-1] == depth, f"rows of {x[-1]} values cannot multiply columns of {depth}")
    return (*x[:-1], len(kernel))


def _in_floats(op: str) -> Function:
    def run(x: Array, bias: Array, steps: Any = None, whole: bool = False, **attrs: Any) -> Array:
        if whole:
            return np.asarray(SUMS[op](x.astype(np.float64), **attrs), np.int64).astype(np.int32)
        return np.asarray(SUMS[op](x, **attrs) + along(bias, channel_axis(op, x.ndim), x.ndim))

    return run


def _in_int8(op: str) -> Function:
    """Sums are taken in float64, which holds every one of them exactly."""

    def run(x: Array, *residual: Array, pad_value: int = 0, **attrs: Any) -> Array:
        shape = {key: attrs[key] for key in ("kernel", *_SLIDING) if key in attrs}
        # Taking the pad value off makes the pads zeros, and its product is the same everywhere.
        wide, kernel = x.astype(np.float64) - pad_value, attrs["kernel"]
        if op == "Dense":
            sums = SUMS[op](wide.reshape(len(x), -1), **shape)[:, :, None, None]
        else:
            sums = SUMS[op](wide, **shape)
        offsets = attrs["bias"].astype(np.int64)
        if pad_value:
            offsets += pad_value * kernel.reshape(len(kernel), -1).sum(1, np.int64)
        result = _finished(sums.astype(np.int64) + along(offsets, 1, 4), residual, attrs)
        return attrs["table"][result] if "table" in attrs else result

    return run


def _finished(total: Array, residual: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
    bounds = attrs["low"], attrs["high"]
    if "shifts" in attrs:
        total = total >> along(attrs["shifts"], 1, 4)
    if residual:
        total = total + residual[0].astype(np.int64) * along(attrs["residual_factors"], 1, 4)
    if "multipliers" in attrs:
        multipliers = along(attrs["multipliers"], 1, 4)
        return requantise(total, multipliers, attrs.get("zero_point", 0), *bounds)
    if leak := attrs.get("leak"):
        total = leaky(total, leak, attrs["shift"]) + (1 << attrs["shift"]) // 2
    return narrow(total, attrs["shift"], *bounds)


def lowered(
    operator: Conv2D | Conv2DTranspose | Dense,
    attrs: Mapping[str, Any],
    config: Config,
    kernel: Callable[[], Array],
) -> Lowered:
    """With the epilogue that `attrs` describe."""
    residual = int("residual_factors" in attrs)
    form = {"residual": residual, "leak": attrs.get("leak", 0), "lookup": int("table" in attrs)}
    if "multipliers" in attrs:
        usual = Epilogue(requantise=1, **form)
    else:
        usual = Epilogue(shift=FACTOR_SHIFT * residual, per_channel=1, **form)
    clip = {"clip_min": attrs.get("low", -128), "clip_max": attrs.get("high", 127)}
    actual = dataclasses.replace(usual, shift=attrs.get("shift", 0), **clip)
    finished = dataclasses.replace(operator, epilogue=actual)
    if "kernel" in attrs and "shifts" in attrs:
        finished = finished.lifted(kernel(), attrs["bias"], attrs["shifts"])
    if isinstance(finished, Conv2D):
        finished = dataclasses.replace(finished, pad_value=attrs.get("pad_value", 0))
    vectors = attrs["bias"], attrs.get("shifts"), attrs.get("residual_factors")
    named = {key: attrs[key] for key in ("multipliers", "zero_point", "table") if key in attrs}
    return Lowered(
        finished,
        dataclasses.replace(operator, epilogue=usual),
        ("data", "residual"),
        lambda: finished.parameters(config, kernel(), *vectors, **named),
    )


def _lower_convolution(node: Node, graph: Graph, config: Config) -> Lowered:
    attrs, kernel, pads = node.attrs, node.attrs["kernel"], node.attrs["pads"]
    settings = {
        **image_settings(node, graph),
        **window_settings(kernel.shape[2:], attrs["strides"], pads),
        **pairs("dilation", attrs["dilations"]),
        "in_filter": graph.shape(node.inputs[0])[1],
        "out_filter": len(kernel),
        "groups": attrs["groups"],
    }
    if pool := attrs.get("pool"):
        window = window_settings(pool["window"], pool["strides"], pool["pads"])
        pooled = PooledConv2D(**settings, **{f"pool_{name}": n for name, n in window.items()})
        return lowered(pooled, attrs, config, lambda: kernel)
    if node.op == "QConv":
        return lowered(Conv2D(**settings), attrs, config, lambda: kernel)
    extended = pairs("output_pad", tuple(max(-pad, 0) for pad in pads[2:]))
    operator = Conv2DTranspose(**settings, **extended)
    grouped = kernel.reshape(attrs["groups"], -1, *kernel.shape[1:]).swapaxes(1, 2)
    return lowered(operator, attrs, config, lambda: grouped.reshape(operator.kernel_shape))


def _lower_dense(node: Node, graph: Graph, config: Config) -> Lowered:
    kernel, (rows, channels, *size) = node.attrs["kernel"], graph.shape(node.inputs[0])
    if size != [1, 1]:  # Flattened where it lies, an image keeps its packed order and unused lanes.
        images = kernel.reshape(len(kernel), channels, -1)
        images = np.pad(images, [(0, 0), (0, -channels % config.block), (0, 0)])
        blocks = images.reshape(len(kernel), -1, config.block, images.shape[2])
        kernel = blocks.swapaxes(2, 3).reshape(len(kernel), -1)
    operator = Dense(rows=rows, in_features=kernel.shape[1], out_features=len(kernel))
    return lowered(operator, node.attrs, config, lambda: kernel)


_SHAPES: dict[str, Callable[..., Shape]] = {
    "Conv": _convolution_shape(windows.output_size),
    "ConvTranspose": _convolution_shape(windows.transposed_size),
    "Dense": _dense_shape,
}
OPS = {
    **{
        op: Op(_in_floats(op), shape, Role.LAYER, quantise=quantise_layer, widen=unfolded.widen)
        for op, shape in _SHAPES.items()
    },
    "QConv": Op(_in_int8("Conv"), lower=_lower_convolution),
    "QConvTranspose": Op(_in_int8("ConvTranspose"), lower=_lower_convolution),
    "QDense": Op(_in_int8("Dense"), lower=_lower_dense),
    "WideLayer": unfolded.OP,
}
#: `computed_kernels` takes the convolutions first, and hands those with constant weights on.
IMPORTS: dict[str, Converter] = {}
