"""Sums, clips, and the arithmetic with constants that layers can absorb."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from vtasim.compiler import Elementwise
from vtasim.graph.errors import require
from vtasim.graph.ir import Array, Graph, Node, Shape, along, clipped
from vtasim.graph.numeric.integer import leak_of, leaky, narrow
from vtasim.graph.ops import linear
from vtasim.graph.ops.op import Converter, Lowered, Op, Role, image_settings, only_a_plan
from vtasim.graph.quantise.layers import quantise_layer
from vtasim.graph.quantise.rescaling import (
    FACTOR_SHIFT,
    SCALE_FREE,
    integer_bounds,
    quantise_ratios,
)
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder
    from vtasim.graph.quantise.quantiser import Quantiser

#: Exporters write the largest float where they mean no bound.
_NO_BOUND = 3e38


def broadcast(*shapes: Shape, **_: object) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError("the shapes cannot be broadcast together") from None


def _chained(op: str) -> Converter:
    def convert(b: Builder) -> str:
        b.require_floats()
        return functools.reduce(lambda left, right: b.add(op, left, right), b.inputs)

    return convert


def _import_clip(b: Builder) -> str:
    b.require_floats()
    low, high = (
        np.asarray(b.setting(at, name, default)).item()
        for at, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    require(max(low, -high) <= _NO_BOUND and not math.isnan(low - high), "its bounds are unusual")
    # On the host such a bound still turns an infinity into a number.
    return b.add("Clip", b.x, low=min(low, high), high=high)


def _import_relu(b: Builder) -> str:
    b.require_floats()
    return b.add("Clip", b.x, low=0.0, high=math.inf)


def _import_leaky_relu(b: Builder) -> str:
    b.require_floats()
    if b.op_type == "LeakyRelu":
        slope = b.attrs.get("alpha", 0.01)
    else:
        slopes = b.known(1, "slope")
        is_one_number = slopes.ndim <= len(b.shape) and slopes.min() == slopes.max()
        require(is_one_number, "VTA's ALU has one slope for all channels")
        slope = float(slopes.min())
    require(0 < slope < 1 and 0 < leak_of(slope) < 256, "VTA's slopes are from 1/256 to 255/256")
    return b.add("Leak", b.x, slope=slope)


def finite_bounds(clip: Node) -> tuple[float, float]:
    """A clip's bounds as they act on finite values."""
    low, high = (math.copysign(math.inf, x) if abs(x) > _NO_BOUND else x for x in clip.bounds)
    return low, high


def _import_batch_norm(b: Builder) -> str:
    b.require_floats()
    parameters = [b.known(at, "parameters").astype(float) for at in range(1, 5)]
    per_channel = all(values.shape == b.shape[1:2] for values in parameters)
    require(per_channel, "it needs a parameter for each channel")
    scale, offset, mean, variance = (along(values, 1, len(b.shape)) for values in parameters)
    variance = variance + b.attrs.get("epsilon", 1e-5)
    require(variance.min() > 0, "its variances must not be negative")
    gain = scale / np.sqrt(variance)
    scaled = b.add("Mul", b.x, b.constant(gain, "float32"))
    return b.add("Add", scaled, b.constant(offset - mean * gain, "float32"))


def _import_cast(b: Builder) -> str | list[str]:
    (result,) = b.on_host("it changes the type")
    return b.x if b.dtype(result) == b.dtype(b.x) else result


def _rank_obstacle(node: Node, graph: Graph) -> str:
    fits = 2 <= len(graph.shape(node.output)) <= 4
    return "" if fits else "VTA's tensors have two to four axes"


def _add_obstacle(node: Node, graph: Graph) -> str:
    if any(name in graph.constants for name in node.inputs):
        return "it adds a constant that no layer on VTA can absorb"
    if len({graph.shape(name) for name in node.inputs}) > 1:
        return "VTA's add cannot broadcast"
    return _rank_obstacle(node, graph)


def _quantise_sum(q: Quantiser, node: Node) -> None:
    first = q.stored.get(node.inputs[0]) or q.to_device(node.inputs[0])
    inputs = [q.to_device(name, first.shape) for name in node.inputs]
    # Only weights can level scales that differ by channel, and only a layer has a table.
    if "curve" in node.attrs or not all(x.uniform for x in inputs):
        identity = linear.identity(q.graph.shape(node.output)[1])
        quantise_layer(q, dataclasses.replace(node.changed(**identity), op="Conv"))
        return
    scale = q.scale(node.output)
    factors, shift, growth = quantise_ratios([x.scales[0] / scale for x in inputs])
    out = q.store(node.output, first.shape, np.full(first.shape[1], scale * growth), uniform=True)
    bounds = integer_bounds(node.bounds, scale * growth)
    bounds |= {"leak": leak_of(node.attrs["slope"])} if "slope" in node.attrs else {}
    q.emit(node, "QElementwise", inputs, out, factors=factors, shift=shift, **bounds)


def _quantise_clip(q: Quantiser, node: Node) -> None:
    if node.bounds not in SCALE_FREE:
        _quantise_sum(q, node)  # Of one term.
        return
    x = q.stored.get(node.inputs[0]) or q.to_device(node.inputs[0])
    out = q.store(node.output, x.shape, x.scales, x.uniform)
    q.emit(node, "QElementwise", [x], out, factors=(1,), shift=0, **integer_bounds(node.bounds, 1))


def _quantise_leak(q: Quantiser, node: Node) -> None:
    """It keeps its input's scales."""
    x = q.stored.get(node.inputs[0]) or q.to_device(node.inputs[0])
    out = q.store(node.output, x.shape, x.scales, x.uniform)
    attrs = {"leak": leak_of(node.attrs["slope"]), **integer_bounds(node.bounds, 1)}
    q.emit(node, "QElementwise", [x], out, factors=(1,), shift=0, **attrs)


def _elementwise(
    *inputs: Array, factors: Shape, shift: int, low: int, high: int, leak: int = 0, **_: object
) -> Array:
    terms = [factor * x.astype(np.int64) for factor, x in zip(factors, inputs, strict=True)]
    total = np.add.reduce(terms)
    return narrow(
        (leaky(total, leak, shift) if leak else total) + (1 << shift) // 2, shift, low, high
    )


def _lower(node: Node, graph: Graph, config: Config) -> Lowered:
    attrs = node.attrs
    operator = Elementwise(
        **image_settings(node, graph),
        channels=graph.shape(node.output)[1],
        scales=attrs["factors"],
        shift=attrs["shift"],
        clip_min=attrs["low"],
        clip_max=attrs["high"],
        leak=attrs.get("leak", 0),
    )
    usual = (64, 63)[: len(node.inputs)]
    task = dataclasses.replace(operator, scales=usual, shift=FACTOR_SHIFT, clip_min=0, clip_max=127)
    return Lowered(operator, task, list(operator.sources))


_CANNOT_MULTIPLY = "VTA's ALU cannot multiply"
OPS = {
    "Add": Op(
        lambda a, b, **bounds: clipped(a + b, **bounds),
        broadcast,
        Role.GLUE,
        _add_obstacle,
        _quantise_sum,
    ),
    "Clip": Op(clipped, broadcast, Role.GLUE, _rank_obstacle, _quantise_clip),
    "Curve": Op(only_a_plan, broadcast, Role.GLUE, _rank_obstacle, _quantise_sum),
    "Div": Op(np.divide, broadcast, note=_CANNOT_MULTIPLY),
    "Leak": Op(
        lambda x, slope: np.maximum(x, x * np.float32(slope)),
        broadcast,
        Role.GLUE,
        _rank_obstacle,
        _quantise_leak,
    ),
    "Mul": Op(np.multiply, broadcast, note=_CANNOT_MULTIPLY),
    "Sub": Op(np.subtract, broadcast, note="VTA has no such operator"),
    "QElementwise": Op(_elementwise, lower=_lower),
}
IMPORTS: dict[str, Converter] = {
    **{op: _chained(op) for op in ("Add", "Div", "Mul", "Sub")},
    "BatchNormalization": _import_batch_norm,
    "Cast": _import_cast,
    "Clip": _import_clip,
    "LeakyRelu": _import_leaky_relu,
    "PRelu": _import_leaky_relu,
    "Relu": _import_relu,
    "Sum": _chained("Add"),
}
