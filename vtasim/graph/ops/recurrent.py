"""LSTM and GRU: per direction, one dense layer for all the inputs, then a scan over time."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from vtasim.graph.errors import require
from vtasim.graph.ir import INT8, Array, Graph, Node, Shape
from vtasim.graph.numeric.integer import INT8_MAX, narrow_product, require_finite, to_int8
from vtasim.graph.numeric.recurrence import CELLS
from vtasim.graph.ops import wide_products
from vtasim.graph.ops.matmul import lower_narrow_product
from vtasim.graph.ops.op import Converter, Launch, Lowered, Op, Role, driven
from vtasim.graph.quantise.rescaling import quantise_weights
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder
    from vtasim.graph.quantise.quantiser import Quantiser

_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"]}
_GATES = {"LSTM": 4, "GRU": 3}
_BIAS, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = 3, 4, 5, 6, 7
_SETTINGS = ("kind", "reverse", "limit", "linear_before_reset")
_NOTE = "VTA multiplies at each step, and the host applies sigmoid and tanh"


def _import(b: Builder) -> list[str]:
    b.require_floats()
    directions = _REVERSED[b.attrs.get("direction", "forward")]
    usual = _ACTIVATIONS[b.op_type] * len(directions)
    activations = [name.lower() for name in b.attrs.get("activations", usual)]
    require(activations == usual, "VTA's scan has only the default activations")
    require(not b.attrs.get("input_forget"), "VTA's scan has no input_forget")
    weights, recurrent = b.known(1, "weights"), b.known(2, "recurrent weights")
    require(len(b.shape) == weights.ndim == recurrent.ndim == 3, "X, W and R need three axes each")
    both_biases = (len(directions), 2 * weights.shape[1])
    biases = b.known(_BIAS, "bias") if b.given(_BIAS) else np.zeros(both_biases, np.float32)
    require(
        len(weights) == len(recurrent) == len(directions) and biases.shape == both_biases,
        f"W, R and B must each hold {len(directions)} directions of the same size",
    )

    def time_major(name: str, order: Shape = (1, 0, 2)) -> str:
        return b.transpose(name, order) if b.attrs.get("layout") else name

    def share(at: int, direction: int, shape: Shape) -> str:
        if not b.given(at):
            return b.constant(np.zeros(shape, np.float32))
        whole = b.inputs[at] if at == _PEEPHOLES else time_major(b.inputs[at])
        require(b.graph.shape(whole)[0] == len(directions), "an input lacks a direction")
        return b.part("Gather", whole, b.constant(direction))

    x = time_major(b.x)
    (steps, batch, _), size = b.graph.shape(x), recurrent.shape[2]
    lengths = b.inputs[_LENGTHS] if b.given(_LENGTHS) else b.constant(np.full(batch, steps))
    results = []
    for at, reverse in enumerate(directions):
        bias, recurrent_bias = biases[at].reshape(2, -1)
        if b.op_type == "LSTM":
            bias = bias + recurrent_bias
            rest = [share(_CELL, at, (batch, size)), share(_PEEPHOLES, at, (3 * size,))]
        else:
            rest = [b.constant(recurrent_bias)]
        states, *ends, _, _ = b.add_many(
            "Scan",
            b.add("Dense", x, kernel=weights[at], bias=bias),
            lengths,
            share(_HIDDEN, at, (batch, size)),
            *rest,
            kernel=recurrent[at],
            kind=b.op_type,
            reverse=reverse,
            limit=b.attrs.get("clip", math.inf),
            linear_before_reset=bool(b.attrs.get("linear_before_reset")),
        )
        ends = [b.reshape(name, (1, batch, size)) for name in ends]
        results.append([b.reshape(states, (steps, 1, batch, size)), *ends])
    states, *ends = (
        parts[0] if len(parts) == 1 else b.add("Concat", *parts, axis=axis)
        for parts, axis in zip(zip(*results, strict=True), (1, 0, 0), strict=False)
    )
    return [time_major(states, (2, 0, 1, 3)), *map(time_major, ends)]


def _shapes(*inputs: Shape, kernel: Array, kind: str, **_: Any) -> list[Shape]:
    (steps, batch, gates), size = inputs[0], kernel.shape[1]
    count, state = _GATES[kind], (batch, size)
    require(gates == len(kernel) == count * size, f"W and R must each have {count} x {size} rows")
    require(inputs[1] == (batch,), f"there must be a length for each of {batch} sequences")
    states = inputs[2:-1]
    require(set(states) == {state}, f"each initial state must be {state} per direction")
    require(inputs[-1] == (3 * size,), f"there must be 3 x {size} peepholes per direction")
    return [(steps, *state), *states, (), ()]


def _in_floats(*inputs: Array, kernel: Array, kind: str, **attrs: Any) -> tuple[Array, ...]:
    """The scan's results, then for calibration, the peaks of the product's input and output."""
    peaks = np.zeros(2, np.float32)

    def product(hidden: Array) -> Array:
        result: Array = hidden @ kernel.T
        np.maximum(peaks, [np.abs(hidden).max(), np.abs(result).max()], out=peaks)
        return result

    results = CELLS[kind](product, *inputs, **attrs)
    return (*results, *(np.array(peak) for peak in peaks))


def _settings(node: Node) -> dict[str, Any]:
    return {key: node.attrs[key] for key in _SETTINGS}


def _quantise(q: Quantiser, node: Node) -> None:
    *results, hidden, products = node.outputs
    peak = max(q.calibration.of(name).peak for name in (hidden, results[0]))
    hidden_scale, kernel = (peak or 1.0) / INT8_MAX, node.attrs["kernel"]
    integers, scales = quantise_weights(
        kernel[:, :, None] * np.float32(hidden_scale),
        np.zeros(len(kernel)),
        np.full(len(kernel), q.scale(products)),
        adjustable=False,
    )
    integers |= {"kernel": integers["kernel"][:, :, 0], "scale": float(scales[0])}
    q.drive(node, "QScan", INT8, results, **_settings(node), **integers, hidden_scale=hidden_scale)


def _drive_int8(launch: Launch, *inputs: Array, kind: str = "LSTM", **attrs: Any) -> Any:
    def product(hidden: Array) -> Array:
        if not attrs.get("lenient"):
            require_finite(hidden)
        steps = launch({"data": to_int8(hidden, attrs["hidden_scale"])})
        return steps * np.float32(attrs["scale"])

    return CELLS[kind](product, *inputs, **attrs)


def _lower_int8(node: Node, graph: Graph, config: Config) -> Lowered:
    batch, size = graph.shape(node.inputs[2])
    return lower_narrow_product(batch, size, node.attrs, config)


def _widen(q: Quantiser, node: Node) -> None:
    batch, size = q.graph.shape(node.inputs[2])
    alike = np.ones((1, 1, size))
    kernel = node.attrs["kernel"][None]
    product = wide_products.balanced_weights(kernel, node.precision, batch, 0 * alike, alike)
    q.drive(node, "WideScan", node.precision, node.outputs[:-2], **_settings(node), **product)


def _drive_wide(launch: Launch, *inputs: Array, kind: str, **attrs: Any) -> Any:
    def product(hidden: Array) -> Array:
        return np.asarray(wide_products.times_weights(launch, hidden[None], attrs)[0], np.float32)

    return CELLS[kind](product, *inputs, **attrs)


def _time_steps(node: Node, graph: Graph) -> int:
    """The most that there can be, if the sequences' lengths are an input."""
    gates, lengths = node.inputs[:2]
    return int(np.max(graph.constants.get(lengths, graph.shape(gates)[0])))


OPS = {
    "Scan": Op(_in_floats, _shapes, Role.DRIVEN, quantise=_quantise, widen=_widen),
    "QScan": replace(driven(_drive_int8, narrow_product, _lower_int8, _NOTE), runs=_time_steps),
    "WideScan": replace(wide_products.wide_op(_drive_wide, _NOTE), runs=_time_steps),
}
IMPORTS: dict[str, Converter] = {"GRU": _import, "LSTM": _import}
