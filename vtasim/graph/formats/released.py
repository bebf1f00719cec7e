"""The host operators of `vta-model-1` files, for which the graph has no node.

Those files must keep their outputs, and a float's last bit can decide an int8 step, so the
arithmetic here must never change.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vtasim.graph.ir import Array, PythonFunction, Shape, Window, along
from vtasim.graph.reference import recurrence, windows


@dataclass(frozen=True)
class Released(PythonFunction):
    function: str
    settings: tuple[tuple[str, Any], ...]

    def __post_init__(self) -> None:
        if self.function not in FUNCTIONS:
            raise ValueError(f"it has the unknown operator {self.function!r}")

    def __call__(self, *inputs: Array) -> Any:
        return FUNCTIONS[self.function](*inputs, **dict(self.settings))


def window_of(window: Shape, strides: Shape, pads: Shape, dilations: Shape, **_: Any) -> Window:
    return Window(window, strides, pads, dilations)


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b  # Integers truncate.


def _erf(x: Array) -> Any:
    from scipy.special import erf

    return erf(x)


def _gelu(x: Array, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + _erf(x / math.sqrt(2)))


def _log_softmax(x: Array, axes: Shape) -> Any:
    lowered = x - x.max(axes, keepdims=True)
    return lowered - np.log(np.exp(lowered).sum(axes, keepdims=True))


def _local_response(
    x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    channels = x.shape[1]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = np.pad(x * x, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, at : at + channels] for at in range(before + after + 1))
    return x / (bias + alpha / size * total) ** beta


def _standardise(x: Array, axes: Shape, epsilon: float) -> Any:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def _interpolate(x: Array, axis: int, positions: Array) -> Any:
    below = np.floor(positions).astype(np.intp)
    weight = along((positions - below).astype(np.float32), axis, x.ndim)
    return x.take(below, axis) * (1 - weight) + x.take(below + 1, axis, mode="clip") * weight


def _pad(x: Array, before: Shape, after: Shape, mode: Any, value: float) -> Any:
    fill: dict[str, Any] = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, list(zip(before, after, strict=True)), mode, **fill)


def _quantize_linear(x: Array, scale: Array, zero: Array) -> Any:
    limits = np.iinfo(zero.dtype)
    return (np.rint(x / scale) + zero).clip(limits.min, limits.max).astype(zero.dtype)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Div": _divide,
    "Elu": lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x),
    "Equal": np.equal,
    "Erf": _erf,
    "Exp": np.exp,
    "Floor": np.floor,
    "Gelu": _gelu,
    "Greater": np.greater,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clip(0, 1),
    "HardSwish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "Less": np.less,
    "Log": np.log,
    "Max": np.maximum,
    "Min": np.minimum,
    "Neg": np.negative,
    "Not": np.logical_not,
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Pow": lambda x, power: np.power(x, power, dtype=np.float64).astype(x.dtype),
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sigmoid": recurrence.sigmoid,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Where": np.where,
    "Cast": lambda x, dtype: x.astype(dtype),
    "DequantizeLinear": lambda x, scale, zero: ((x.astype(np.int64) - zero) * scale).astype("f"),
    "QuantizeLinear": _quantize_linear,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
    "Slice": lambda x, ranges: x[tuple(slice(*bounds) for bounds in ranges)],
    "ArgMax": lambda x, axes: x.argmax(axes[0], keepdims=True),
    "ReduceMax": lambda x, axes: x.max(axes, keepdims=True),
    "ReduceMean": lambda x, axes: x.mean(axes, keepdims=True).astype(x.dtype),
    "ReduceMin": lambda x, axes: x.min(axes, keepdims=True),
    "ReduceSum": lambda x, axes: x.sum(axes, x.dtype, keepdims=True),
    "LRN": _local_response,
    "LogSoftmax": _log_softmax,
    "Softmax": lambda x, axes: np.exp(_log_softmax(x, axes)),
    "Standardise": _standardise,
    "AveragePool": lambda x, counts, **w: (
        windows.combine_taps(x, np.add, 0, window_of(**w)) / counts
    ),
    "Gather": lambda x, indices, axis: x.take(indices, axis),
    "Interpolate": _interpolate,
    "MatMul": np.matmul,
    "MaxPool": lambda x, **window: windows.max_pool(x, window_of(**window)),
    "Pad": _pad,
}
