"""Maximum and average pooling. In floats they are onnxruntime's."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from vtasim.compiler import Pool2D
from vtasim.graph.errors import require
from vtasim.graph.frontend import geometry
from vtasim.graph.ir import Array, Graph, Node, Shape, as_image
from vtasim.graph.numeric import windows
from vtasim.graph.numeric.integer import INT8_MAX, narrow
from vtasim.graph.ops.op import Converter, Lowered, Op, Role, image_settings, window_settings
from vtasim.graph.quantise.rescaling import quantise_ratios
from vtasim.graph.runtime.onnx_runtime import run_node
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder
    from vtasim.graph.quantise.quantiser import Quantiser

_GEOMETRY = ("window", "strides", "pads", "dilations")
#: A window's taps times its factor may be this many, if the sum is to fit the accumulator.
_MAX_WEIGHT = 1 << 23
_MAX_POOL_SHIFT = 30


def _import_pool(b: Builder, op: str, whole: bool = False) -> str:
    b.require_floats()
    require(not any(b.proto.output[1:]), "VTA's pooling gives no indices")
    size = geometry.image_size(b)
    window = size if whole else geometry.pair(b, "kernel_shape", 1)
    attrs = {**geometry.sliding(b, window), "window": window}
    require(attrs["dilations"] == (1, 1), "VTA's pooling has no dilation")
    require(op == "MaxPool" or math.prod(window) <= _MAX_WEIGHT, "its sum would overflow 32 bits")
    counted = attrs["pads"] if b.attrs.get("count_include_pad") else geometry.NO_PADS
    if b.attrs.get("ceil_mode"):
        attrs["pads"] = geometry.rounded_up(size, attrs)
    outputs = windows.output_size(size, **attrs)
    if min(outputs) < 1:  # Not a ValueError, on which onnxruntime would give an empty tensor.
        raise ArithmeticError("the window is larger than the padded input")
    divisor = 1
    if op == "AveragePool":
        divisor, *others = geometry.divisors(size, attrs, counted)
        require(not others, "its divisor changes at the borders")
    result, *_ = b.on_host("onnxruntime gives it another shape than VTA would")
    if as_image(b.graph.shape(result))[2:] != outputs:
        return result
    return b.recognise(result, op, **attrs, divisor=divisor)


def _import_reduction(b: Builder, op: str) -> str:
    axes = {b.axis(axis) for axis in b.setting(1, "axes", ())}
    over_image = len(b.shape) == 4 and axes == {2, 3}
    require(over_image, "VTA reduces only over an image's rows and columns")
    return _import_pool(b, op, whole=True)


def _geometry(node: Node) -> dict[str, Shape]:
    return {key: node.attrs[key] for key in _GEOMETRY}


def _quantise_average(q: Quantiser, node: Node) -> None:
    """Means are smaller than peaks, so the output gets finer steps than the input."""
    x, taps = q.to_device(node.inputs[0]), math.prod(node.attrs["window"])
    shape = as_image(q.graph.shape(node.output))
    wanted, _ = q.output_scales(node, shape)
    seen = q.calibration.of(node.output).peaks / INT8_MAX
    gain = (x.scales / np.maximum(np.minimum(wanted, x.scales), seen)).min()
    largest = min(_MAX_WEIGHT // taps, INT8_MAX)
    ratio = gain / node.attrs["divisor"]
    (factor,), shift, growth = quantise_ratios([ratio], _MAX_POOL_SHIFT, largest)
    out = q.store(node.output, shape, x.scales * growth / gain, x.uniform)
    q.emit(node, "QAveragePool", [x], out, factor=factor, shift=shift, **_geometry(node))


def _average(x: Array, factor: int, shift: int, limits: object = (), **geometry: Shape) -> Array:
    sums = windows.sum_pool(x.astype(np.int64), **geometry)
    return narrow(sums * factor + (1 << shift) // 2, shift)


def _lower(node: Node, graph: Graph, config: Config) -> Lowered:
    attrs = node.attrs
    operator = Pool2D(
        **image_settings(node, graph),
        **window_settings(attrs["window"], attrs["strides"], attrs["pads"]),
        channels=graph.shape(node.output)[1],
        average=int("factor" in attrs),
        multiplier=attrs.get("factor", 0),
        shift=attrs.get("shift", 0),
    )
    task = dataclasses.replace(operator, multiplier=0, shift=0)
    return Lowered(operator, task, list(operator.sources))


OPS = {
    "AveragePool": Op(run_node, role=Role.WINDOW, quantise=_quantise_average),
    "MaxPool": Op(
        run_node,
        role=Role.WINDOW,
        quantise=lambda q, node: q.keep_scales(node, "QMaxPool", **_geometry(node)),
    ),
    "QAveragePool": Op(_average, lower=_lower),
    "QMaxPool": Op(windows.max_pool, lower=_lower),
}
IMPORTS: dict[str, Converter] = {
    "AveragePool": lambda b: _import_pool(b, "AveragePool"),
    "GlobalAveragePool": lambda b: _import_pool(b, "AveragePool", whole=True),
    "GlobalMaxPool": lambda b: _import_pool(b, "MaxPool", whole=True),
    "MaxPool": lambda b: _import_pool(b, "MaxPool"),
    "ReduceMax": lambda b: _import_reduction(b, "MaxPool"),
    "ReduceMean": lambda b: _import_reduction(b, "AveragePool"),
}
