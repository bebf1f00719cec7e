"""Norms, activations, sums and products of tensors, and giving each row its own scale."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtasim.compiler.ops.row_map import LENGTH_BITS, gain_bits
from vtasim.compiler.ops.row_tensors import ROW_PEAK, USUAL_LOG, peak_log
from vtasim.graph import ir
from vtasim.graph.ir import Array
from vtasim.graph.quantise.rows.forms import Form
from vtasim.graph.quantise.rows.tensors import Held, RowTensors
from vtasim.isa.rows import MOST_FACTOR, OCTAVE

#: The largest factor of a sum, at which two terms of 16 bits leave the accumulator room for a bias.
_MOST_FACTOR = 1 << 14
MOST_BIAS = 1 << 29
#: A product's sums may grow to this, which leaves the accumulator room for a residual and a bias.
MOST_SUM = 1 << 30
#: So many bits of a multiplier times a 32-bit sum are exact in the reference's float64.
_MULTIPLIER_BITS = 22


class _Start(NamedTuple):
    """The first steps, after which each channel counts in one of the `units`."""

    steps: ir.RowSteps
    units: Array


def as_multipliers(values: Array | float) -> Array:
    fractions, exponents = np.frexp(np.clip(values, 2.0**-40, MOST_FACTOR))
    kept = np.rint(np.ldexp(fractions, _MULTIPLIER_BITS))
    return np.asarray(np.ldexp(kept, exponents - _MULTIPLIER_BITS), np.float32)


def row_map(t: RowTensors, node: ir.RowMap) -> None:
    is_scaled = t.is_only_multiplied(node.output) and not np.any(node.bias)
    _quantised(t, node, is_scaled)


def scaled(t: RowTensors, name: str, layer: str) -> Held:
    """For the dense layers that read it. If its own node has not scaled it, another is added."""
    if name not in t.scaled:
        node = ir.RowMap("sum", (1.0,), inputs=(name,), outputs=(name,))
        _quantised(t, replace(node, name=layer, label="scale rows"), is_scaled=True)
    return t.scaled[name]


def _quantised(t: RowTensors, node: ir.RowMap, is_scaled: bool) -> None:
    name, inputs = node.output, [*map(t.stream, node.inputs)]
    # Balancing would cost a curve another pass, and its outliers are in rows more than in channels.
    balance = None
    if is_scaled and not node.curve:
        balance = t.balance(name, np.sqrt(t.seen(name).mean_squares))
    if balance is not None and node.function == "sum" and not inputs[1:]:
        start, balance = _balanced_as_loaded(inputs[0].form.scales * node.gains[0], balance), None
    else:
        start = _start(node, [one.form for one in inputs])
    if is_scaled:
        steps, form = _to_scaled(t, node, start, balance)
    else:
        form = t.form_for(name)
        steps = _to_fixed(node, start, form)
    t.emit(ir.RowMap(node.function, steps=steps).standing_for(node), inputs, form, is_scaled)


def _balancing(units: Array, balance: Array, most: int) -> tuple[Array, Array]:
    """Whole factors up to `most` that bring these units into proportion with `balance`, and the
    units after them."""
    common = np.abs(units / balance).max() / most or 1
    factors = np.rint(units / balance / common)
    after = np.where(factors, units / np.where(factors, factors, 1), balance * common)
    return factors.astype(np.int32), after


def _balanced_as_loaded(units: Array, balance: Array) -> _Start:
    factors, units = _balancing(units, balance, _MOST_FACTOR)
    return _Start(ir.RowSteps(factors[None]), units)


def _start(node: ir.RowMap, inputs: list[Form]) -> _Start:
    first, count = inputs[0], len(inputs[0].scales)
    if node.function == "product":
        return _Start(ir.RowSteps(), first.scales * inputs[1].scales)
    if node.curve and node.steps:
        return _Start(node.steps, np.full(count, node.gains[0]))
    if node.is_norm:
        factors = np.rint(first.scales / first.unit).astype(np.int32)[None]
        epsilon = min(round(node.epsilon * count / first.unit**2), np.iinfo(np.int32).max)
        return _Start(
            ir.RowSteps(factors, None, epsilon), np.full(count, math.sqrt(count)) * node.gains[0]
        )
    terms = np.stack([form.scales * gain for form, gain in zip(inputs, node.gains, strict=True)])
    units = np.abs(terms).max(0) / _MOST_FACTOR
    return _Start(ir.RowSteps(np.rint(terms / np.where(units, units, 1)).astype(np.int32)), units)


def _to_fixed(node: ir.RowMap, start: _Start, form: Form) -> ir.RowSteps:
    length = 1 << LENGTH_BITS if node.is_norm else 1
    gains = start.units / length / form.scales * (1 << gain_bits(node.is_norm))
    bias = node.bias / form.scales + form.zeros
    least = max(np.abs(gains).max() / MOST_FACTOR, np.abs(bias).max() / MOST_BIAS)
    multiplier = float(as_multipliers(least))
    gains = np.rint(gains / multiplier).clip(-MOST_FACTOR, MOST_FACTOR).astype(np.int32)
    bias = np.rint(bias / multiplier).astype(np.int32)
    return start.steps._replace(gains=gains, bias=bias, multiplier=multiplier)


def _to_scaled(
    t: RowTensors, node: ir.RowMap, start: _Start, balance: Array | None
) -> tuple[ir.RowSteps, Form]:
    (steps, units), byte_count = start, t.bytes_for_layers(node.output)
    if balance is not None:
        gains, units = _balancing(units, balance, MOST_FACTOR)
        steps, units = steps._replace(gains=gains), units * (1 << gain_bits(node.is_norm))
    peak = (t.seen(node.output).peaks / np.abs(units)).max() or 1.0
    deepest_sum = len(units) * ROW_PEAK * ir.INT8_MAX
    usual_log = min(USUAL_LOG, round(OCTAVE * math.log2(MOST_SUM / deepest_sum)))
    log_bias = usual_log - round(OCTAVE * math.log2(peak))
    scales = units * 2 ** (-(peak_log(byte_count) + log_bias) / OCTAVE)
    return steps._replace(log_bias=log_bias), Form(scales, np.zeros(len(scales)), byte_count)
