"""The int8 form of a layer with constant weights, together with its residual and activation."""

from dataclasses import replace

import numpy as np

from vtasim.graph import ir
from vtasim.graph.ir import INT8_MAX, INT8_MIN, Array, Rescale
from vtasim.graph.quantise.find_curves import is_scale_free
from vtasim.graph.quantise.roles import SCALE_FREE
from vtasim.graph.quantise.rules.quantiser import Quantiser
from vtasim.graph.quantise.rules.rescaling import Integers, Weights, clipped, integers_for
from vtasim.graph.reference.integer import CURVE_POINTS, leak_of
from vtasim.graph.reference.interpreter import on_curve

#: A column's range is this many times what calibration and its weights suggest, or the tensor's.
_COLUMN_HEADROOM = 4
_UINT8_MAX = 255
#: A leaky ReLU's most negative input may saturate, if its output is then off by no more than this.
_STEPS_OFF_AT_THE_LEAST = 4
#: The points at which a curve is tried, to find where it lies flat.
_TRIED_POINTS = 1024
#: So many steps that a sampled curve may as well stop there.
_FAR = 1e9


def layer(q: Quantiser, node: ir.Product) -> None:
    """The weights absorb the input's scales, and are chosen so that the rescale is a shift."""
    source, kernel = node.inputs[0], node.kernel
    if node.form == "dense":
        x = q.rows_on_device(source)
        shape: ir.Shape = (x.shape[0], len(kernel), 1, 1)
        scales = x.scales.repeat(x.shape[2] * x.shape[3])
    else:
        x, shape = q.to_device(source), q.image(node.output)
        scales = x.scales
    residual = [q.to_device(name, shape) for name in node.inputs[1:]]

    def per_weight(vector: Array) -> Array:
        groups = vector.astype(np.float32).reshape(-1, kernel.shape[1])
        return groups if len(groups) == 1 else groups.repeat(len(kernel) // len(groups), 0)

    means = None
    if node.form != "transposed":
        means = per_weight(q.calibration.of(source, node.channel_axis).means / scales)
    wanted, uniform = q.output_scales(node, shape)
    is_plain = not (node.activation.curve or residual) and node.bounds in SCALE_FREE
    if node.form == "dense" and is_plain and q.is_for_host(node.output):
        wanted, uniform = _column_scales(q, node), False
    by_step = kernel.reshape(*kernel.shape[:2], -1) * per_weight(scales)[:, :, None]
    weights = Weights(by_step, node.bias, means, residual[0].scales if residual else None)
    (integers, rescale, scales), uniform = _activated(q, node, weights, wanted, uniform)
    out = q.store(node.output, shape, scales, uniform, rescale.zero_point)
    # The bias cancels what the inputs' zero points add to each sum.
    excess = x.zero * integers.sum((1, 2), np.int64) if x.zero else np.int64(0)
    if rescale.residual_factors is not None:
        excess = excess + residual[0].zero * rescale.residual_factors.astype(np.int64)
    rescale = rescale._replace(bias=np.asarray(rescale.bias - excess, np.int32))
    node = replace(node, kernel=integers.reshape(kernel.shape), pad_value=x.zero)
    q.emit(node, [x, *residual], out, rescale)


def _column_scales(q: Quantiser, node: ir.Product) -> Array:
    """For a dense layer that only the host reads, lest a large column swamp the rest."""
    inputs, outputs = (q.calibration.of(name, -1) for name in (node.inputs[0], node.output))
    spreads = np.sqrt(np.square(node.kernel, dtype=float) @ inputs.mean_squares)
    ranges = np.maximum(outputs.peaks, spreads) * _COLUMN_HEADROOM
    whole = q.scale(node.output)
    return np.where(spreads > 0, np.minimum(ranges / INT8_MAX, whole), whole)


def _activated(
    q: Quantiser, node: ir.Product, weights: Weights, wanted: Array, uniform: bool
) -> tuple[Integers, bool]:
    """The integers that apply the layer's activation too, and whether their scales are uniform."""
    (bounds, slope, curve), step = node.activation, q.scale(node.output)
    if curve and is_scale_free(curve) and bounds == ir.UNBOUNDED:
        # One table serves every channel's own scale, which must hold what goes into it.
        reach = INT8_MAX + _STEPS_OFF_AT_THE_LEAST / -float(on_curve(curve, -np.ones(1))[0])
        wanted = wanted * max(1, q.calibration.of(curve.source).peak / reach / step)
        kernel, rescale, scales = integers_for(q.config, weights, wanted, uniform)
        rescale = _with_table(rescale, curve, 1, 0, 1, Rescale())
    elif curve:  # All channels share the table, so they share the scale of what goes into it.
        scale, zero = _table_grid(curve, q.calibration.of(curve.source).peak or 1.0, step)
        # The zero point is a whole number of steps, so the bias can add it.
        raised, uniform = weights._replace(bias=weights.bias + zero * scale), True
        kernel, rescale, scales = integers_for(q.config, raised, np.full(len(wanted), scale), True)
        ends = clipped(Rescale(), bounds, step)
        rescale = _with_table(rescale, curve, scales[0], zero * scale / scales[0], step, ends)
        scales = np.full(len(wanted), step)
    elif q.can_be_unsigned(node):  # The byte's other half gives it one more bit.
        wanted = wanted * INT8_MAX / _UINT8_MAX
        kernel, rescale, scales = integers_for(q.config, weights, wanted, uniform)
        high = int(min(_UINT8_MAX, np.rint(bounds[1] / scales[0]))) + INT8_MIN
        rescale = rescale._replace(zero_point=INT8_MIN, high=high)
    else:
        kernel, rescale, scales = integers_for(q.config, weights, wanted, uniform, leak_of(slope))
        rescale = clipped(rescale, bounds, scales[0])
    return Integers(kernel, rescale, scales), uniform


def _table_grid(curve: ir.Curve, peak: float, output_step: float) -> tuple[float, int]:
    """The scale and zero point of a curve's input, which spend no step where it is flat."""
    points = np.linspace(-peak, peak, _TRIED_POINTS)
    values = on_curve(curve, points)
    moving_from_left, moving_from_right = (
        np.flatnonzero(np.abs(values - end) > output_step / 2) for end in values[[0, -1]]
    )
    low = min(0, points[moving_from_left[0] - 1]) if len(moving_from_left) else -peak
    high = max(0, points[moving_from_right[-1] + 1]) if len(moving_from_right) else peak
    scale = float(high - low) / _UINT8_MAX
    return scale, round(-low / scale) + INT8_MIN


def _with_table(
    rescale: Rescale, curve: ir.Curve, scale: float, zero: float, step: float, ends: Rescale
) -> Rescale:
    """From inputs of this `scale` and `zero` to outputs of this `step`, clipped as `ends` are."""
    inputs = (np.arange(_UINT8_MAX + 1).astype(np.int8).astype(int) - zero) * scale
    table = np.asarray(np.rint(on_curve(curve, inputs) / step).clip(ends.low, ends.high), np.int8)
    values = np.nan_to_num(on_curve(curve, CURVE_POINTS * scale)).astype(float) / step
    low = ends.low if ends.low > INT8_MIN else -_FAR
    values = values.clip(low, ends.high if ends.high < INT8_MAX else _FAR)
    return rescale._replace(table=table, sampled=(float(zero), values.astype(np.float32)))
