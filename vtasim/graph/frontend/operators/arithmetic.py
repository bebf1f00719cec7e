"""Sums, clips, and the arithmetic with constants that layers can absorb."""

import functools
import math

import numpy as np

from vtasim.graph import ir
from vtasim.graph.errors import require
from vtasim.graph.frontend.builder import Builder, converts
from vtasim.graph.reference.integer import leak_of


@converts("Add", "Div", "Mul", "Sub", "Sum")
def _arithmetic(b: Builder) -> str:
    b.require_floats()
    function = {name.title(): name for name in ir.ARITHMETIC}.get(b.op_type, "add")
    return functools.reduce(functools.partial(b.arithmetic, function), b.inputs)


@converts("Clip", "Relu")
def _clip(b: Builder) -> str:
    b.require_floats()
    low = np.asarray(b.setting(1, "min", 0.0 if b.op_type == "Relu" else -math.inf)).item()
    high = np.asarray(b.setting(2, "max", math.inf)).item()
    is_usual = max(low, -high) <= ir.NO_BOUND and not math.isnan(low - high)
    require(is_usual, "its bounds are unusual")
    # On the host such a bound still turns an infinity into a number.
    return b.add(ir.Elementwise("clip").clipped_to(min(low, high), high), b.x)


@converts("LeakyRelu", "PRelu")
def _leaky_relu(b: Builder) -> str:
    b.require_floats()
    if b.op_type == "LeakyRelu":
        slope = b.attrs.get("alpha", 0.01)
    else:
        slopes = b.known(1, "slope")
        is_one_number = slopes.ndim <= len(b.shape) and slopes.min() == slopes.max()
        require(is_one_number, "VTA's ALU has one slope for all channels")
        slope = float(slopes.min())
    require(0 < slope < 1 and 0 < leak_of(slope) < 256, "VTA's slopes are from 1/256 to 255/256")
    return b.add(ir.Elementwise("leak", activation=ir.Activation(slope=slope)), b.x)


@converts("BatchNormalization")
def _batch_norm(b: Builder) -> str:
    b.require_floats()
    parameters = [b.known(at, "parameters").astype(float) for at in range(1, 5)]
    per_channel = all(values.shape == b.shape[1:2] for values in parameters)
    require(per_channel, "it needs a parameter for each channel")
    scale, offset, mean, variance = (ir.along(values, 1, len(b.shape)) for values in parameters)
    variance = variance + b.attrs.get("epsilon", 1e-5)
    require(variance.min() > 0, "its variances must not be negative")
    gain = scale / np.sqrt(variance)
    scaled = b.arithmetic("mul", b.x, b.constant(gain, "float32"))
    return b.arithmetic("add", scaled, b.constant(offset - mean * gain, "float32"))


@converts("Cast")
def _cast(b: Builder) -> str:
    (result,) = b.on_host("it changes the type")
    return b.x if b.dtype(result) == b.dtype(b.x) else result
