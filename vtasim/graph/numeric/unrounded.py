"""What each integer operator would give if it neither rounded nor saturated its values.

Its weights stay as they were quantised, so a saved model can do this with no floats of its own.
A tensor that VTA would hold as int8 is in float32 here, and still counts in that tensor's steps.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vtasim.graph.ir import Array, Shape, along
from vtasim.graph.numeric import windows
from vtasim.graph.numeric.integer import INT8_MAX
from vtasim.graph.numeric.recurrence import CELLS

#: Where a table's curve is sampled, in steps from its zero: finely near it, and far beyond int8.
CURVE_POINTS = np.sinh(np.linspace(-14, 14, 1025)) / 20
#: An operator's name, its inputs, its output, and its attributes as pairs.
Recipe = tuple[str, Sequence[str], str, Sequence[tuple[str, Any]]]

_SLIDING = ("strides", "pads", "dilations", "groups")


def _by_channel(vector: Any) -> Array:
    return along(np.asarray(vector, np.float32), 1, 4)


def _activated(steps: Array, attrs: Mapping[str, Any]) -> Array:
    """A clip at an end of int8 is saturation, unless the model's own `limits` say otherwise."""
    if leak := attrs.get("leak"):
        steps = np.maximum(steps, steps * np.float32(leak / 256))
    low, high = attrs["low"], attrs["high"]
    if low > -128 or low == attrs.get("zero_point"):
        steps = np.maximum(steps, low)
    if high < INT8_MAX:
        steps = np.minimum(steps, high)
    if "table" in attrs:
        levels = np.arange(-128, 128)
        zero, values = attrs.get("sampled", (None, attrs["table"][levels]))
        points = levels if zero is None else zero + CURVE_POINTS
        steps = np.interp(steps, points, values).astype(np.float32)
    return _within(steps, attrs.get("limits", ()))


def _within(steps: Array, limits: Sequence[Any]) -> Array:
    return steps.clip(*map(_by_channel, limits)) if limits else steps


def _offsets(attrs: Mapping[str, Any]) -> Array:
    """The bias, without what it holds only to make rounding come out well."""
    return np.asarray(attrs["bias"] - np.asarray(attrs["rounding"], float))


def _layer(sums_of: Callable[..., Array]) -> Callable[..., Array]:
    def run(x: Array, *residual: Array, kernel: Array, pad_value: int = 0, **attrs: Any) -> Array:
        sliding = {key: attrs[key] for key in _SLIDING if key in attrs}
        offsets = _offsets(attrs)
        if pad_value:
            offsets += pad_value * kernel.reshape(len(kernel), -1).sum(1, np.int64)
        total = sums_of(x - np.float32(pad_value), kernel, **sliding) + _by_channel(offsets)
        total *= _by_channel(0.5 ** attrs.get("shifts", 0))
        if residual:
            total += residual[0] * _by_channel(attrs["residual_factors"])
        total *= _by_channel(attrs.get("multipliers", 0.5 ** attrs.get("shift", 0)))
        return _activated(total + np.float32(attrs.get("zero_point", 0)), attrs)

    return run


def _dense(x: Array, kernel: Array) -> Array:
    return np.asarray(x.reshape(len(x), -1) @ kernel.astype(np.float32).T)[:, :, None, None]


def _elementwise(*inputs: Array, factors: Shape, shift: int, **attrs: Any) -> Array:
    terms = [np.float32(factor / 2**shift) * x for factor, x in zip(factors, inputs, strict=True)]
    return _activated(np.add.reduce(terms), attrs)


def _average(
    x: Array, factor: int, shift: int, limits: Sequence[Any] = (), **window: Shape
) -> Array:
    return _within(windows.sum_pool(x * np.float32(factor / 2**shift), **window), limits)


def _scan(*inputs: Array, kernel: Array, kind: str = "LSTM", **attrs: Any) -> Any:
    steps = attrs["scale"] / attrs["hidden_scale"] * 0.5 ** (attrs["shifts"] + attrs["shift"])
    weights = (kernel.T * steps).astype(np.float32)
    return CELLS[kind](lambda hidden: hidden @ weights, *inputs, **attrs)


def _quantise(x: Array, shape: Shape, scales: Array, **_: Any) -> Array:
    return np.asarray(x.reshape(shape) / _by_channel(scales))


UNROUNDED: dict[str, Callable[..., Any]] = {
    "Quantise": _quantise,
    "QAveragePool": _average,
    "QChannels": lambda x, start, stop: x[:, start:stop],
    "QConcat": lambda *parts: np.concatenate(parts, 1),
    "QConv": _layer(windows.convolve),
    "QConvTranspose": _layer(windows.convolve_transposed),
    "QDense": _layer(_dense),
    "QElementwise": _elementwise,
    "QMatMul": lambda a, b, **_: a @ b,
    "QMaxPool": windows.max_pool,
    "QScan": _scan,
    "QUpsample": windows.upsample,
}


def follow(recipes: Sequence[Recipe], given: Mapping[str, Array]) -> Array:
    """The last one's output."""
    tensors = {name: array.astype(np.float32) for name, array in given.items()}
    for op, inputs, output, attrs in recipes:
        tensors[output] = UNROUNDED[op](*(tensors[name] for name in inputs), **dict(attrs))
    return tensors[recipes[-1][2]]
