"""The compiler's operator for each quantised node, and the arrays of its constant buffers."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from vtasim.compiler import (
    Concat,
    Conv2D,
    Conv2DTranspose,
    Dense,
    Elementwise,
    Epilogue,
    Operator,
    Pool2D,
    Upsample,
)
from vtasim.compiler.ops.planewise import Planewise
from vtasim.compiler.ops.weighted import Weighted
from vtasim.graph.ir import Array, Graph, Node, Shape
from vtasim.graph.quantise.rescaling import FACTOR_SHIFT
from vtasim.isa import Config


def _both(name: str, values: Shape) -> dict[str, Any]:
    return {f"h{name}": values[0], f"w{name}": values[1]}


def _window(window: Shape, strides: Shape, pads: Shape) -> dict[str, Any]:
    ends = _both("pad_end", tuple(max(pad, 0) for pad in pads[2:]))
    return _both("kernel", window) | _both("stride", strides) | _both("pad", pads) | ends


def _epilogue(attrs: Mapping[str, Any]) -> Epilogue:
    return Epilogue(
        shift=attrs["shift"],
        clip_min=attrs.get("low", -128),
        clip_max=attrs.get("high", 127),
        per_channel=1,
        residual=int("residual_factors" in attrs),
    )


def _product(node: Node, graph: Graph, config: Config) -> Dense:
    x = graph.shape(node.inputs[0])
    if node.op == "QMatMul":
        rows, inputs = x[-2:]
    elif node.op == "QScan":
        rows, inputs = graph.shape(node.inputs[2])
    else:  # Flattened where it lies, an image keeps the unused lanes of each pixel.
        rows, pixels = x[0], math.prod(x[2:])
        inputs = x[1] if pixels == 1 else (x[1] + -x[1] % config.block) * pixels
    outputs, epilogue = len(node.attrs["bias"]), _epilogue(node.attrs)
    return Dense(rows=rows, in_features=inputs, out_features=outputs, epilogue=epilogue)


def operator_of(node: Node, graph: Graph, config: Config) -> Weighted | Planewise:
    if node.op in ("QDense", "QMatMul", "QScan"):
        return _product(node, graph, config)
    attrs, (batch, channels, height, width) = node.attrs, graph.shape(node.inputs[0])
    settings: dict[str, Any] = {"batch": batch, "height": height, "width": width}
    if node.op in ("QConv", "QConvTranspose"):
        kernel, pads = attrs["kernel"], attrs["pads"]
        settings |= _window(kernel.shape[2:], attrs["strides"], pads)
        settings |= _both("dilation", attrs["dilations"])
        settings |= {"in_filter": channels, "out_filter": len(kernel), "groups": attrs["groups"]}
        if node.op == "QConv":
            return Conv2D(**settings, epilogue=_epilogue(attrs))
        settings |= _both("output_pad", tuple(max(-pad, 0) for pad in pads[2:]))
        return Conv2DTranspose(**settings, epilogue=_epilogue(attrs))
    if node.op == "QConcat":
        return Concat(**settings, channels=tuple(graph.shape(name)[1] for name in node.inputs))
    settings |= {"channels": channels, "shift": attrs.get("shift", 0)}
    if node.op == "QUpsample":
        return Upsample(**settings, **_both("factor", attrs["factors"]))
    if node.op == "QElementwise":
        clip = {"clip_min": attrs["low"], "clip_max": attrs["high"]}
        return Elementwise(**settings, **clip, scales=attrs["factors"])
    settings |= _window(attrs["window"], attrs["strides"], attrs["pads"])
    return Pool2D(**settings, average=int("factor" in attrs), multiplier=attrs.get("factor", 0))


def parameters_of(node: Node, graph: Graph, config: Config, operator: Weighted) -> dict[str, Array]:
    attrs, x = node.attrs, graph.shape(node.inputs[0])
    kernel = attrs["kernel"] if "kernel" in attrs else np.zeros(operator.kernel_shape, np.int8)
    if node.op == "QConvTranspose":
        grouped = kernel.reshape(attrs["groups"], -1, *kernel.shape[1:])
        kernel = grouped.swapaxes(1, 2).reshape(operator.kernel_shape)
    elif node.op == "QDense" and x[2:] != (1, 1):  # Follow the packed order of the input.
        images = kernel.reshape(len(kernel), x[1], -1)
        images = np.pad(images, [(0, 0), (0, -x[1] % config.block), (0, 0)])
        blocks = images.reshape(len(kernel), -1, config.block, images.shape[2])
        kernel = blocks.swapaxes(2, 3).reshape(operator.kernel_shape)
    vectors = attrs["bias"], attrs["shifts"], attrs.get("residual_factors")
    return operator.parameters(config, kernel, *vectors)


def tuning_task(operator: Weighted | Planewise) -> Operator:
    """The operator with typical values for the numbers that calibration chooses.

    Logs know layers by these, so that they outlive a change of weights or calibration.
    """
    if isinstance(operator, Weighted):
        residual = operator.epilogue.residual if operator.epilogue else 0
        usual = Epilogue(shift=FACTOR_SHIFT * residual, per_channel=1, residual=residual)
        return dataclasses.replace(operator, epilogue=usual)
    if isinstance(operator, Elementwise):
        scales = (64, 63)[: len(operator.scales)]
        return dataclasses.replace(
            operator, scales=scales, shift=FACTOR_SHIFT, clip_min=0, clip_max=127
        )
    if isinstance(operator, Pool2D) and operator.average:
        return dataclasses.replace(operator, multiplier=0, shift=0)
    return operator
