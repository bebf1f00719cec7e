"""The int8 form of a layer with constant weights, together with its residual and activation."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vtasim.graph.ir import UNBOUNDED, Array, Node, Shape, as_image
from vtasim.graph.numeric.integer import INT8_MAX, leak_of
from vtasim.graph.quantise.requantising import can_requantise, requantised_weights
from vtasim.graph.quantise.rescaling import SCALE_FREE, integer_bounds, quantise_weights
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.quantise.quantiser import Quantiser, Stored

#: A column's range is this many times what calibration and its weights suggest, or the tensor's.
_COLUMN_HEADROOM = 4
_UINT8_MAX = 255
#: A leaky ReLU's most negative input may saturate, if its output is then off by no more than this.
_STEPS_OFF_AT_THE_LEAST = 4


def channel_axis(op: str, rank: int) -> int:
    return rank - 1 if op == "Dense" else 1


def _column_scales(q: Quantiser, node: Node) -> Array:
    """For a dense layer that only the host reads, lest a large column swamp the rest."""
    inputs, outputs = (q.calibration.of(name, -1) for name in (node.inputs[0], node.output))
    spreads = np.sqrt(np.square(node.attrs["kernel"], dtype=float) @ inputs.mean_squares)
    ranges = np.maximum(outputs.peaks, spreads) * _COLUMN_HEADROOM
    whole = q.scale(node.output)
    return np.where(spreads > 0, np.minimum(ranges / INT8_MAX, whole), whole)


def quantise_layer(q: Quantiser, node: Node) -> None:
    """The weights absorb the input's scales, and are chosen so that the rescale is a shift."""
    attrs = {
        key: value for key, value in node.attrs.items() if key not in ("steps", "slope", "curve")
    }
    source, kernel = node.inputs[0], attrs["kernel"]
    logical = q.graph.shape(source)
    if node.op == "Dense":
        rows, x = math.prod(logical[:-1]), q.stored.get(source)
        if not x or x.shape[0] != rows:  # Otherwise whole images are flattened where they lie.
            x = q.to_device(source, (rows, logical[-1], 1, 1))
        shape: Shape = (rows, len(kernel), 1, 1)
        scales = x.scales.repeat(math.prod(x.shape[2:]))
    else:
        x, shape = q.to_device(source), as_image(q.graph.shape(node.output))
        scales = x.scales
    residual = [q.to_device(name, shape) for name in node.inputs[1:]]

    def per_weight(vector: Array) -> Array:
        groups = vector.astype(np.float32).reshape(-1, kernel.shape[1])
        return groups if len(groups) == 1 else groups.repeat(len(kernel) // len(groups), 0)

    means = None
    if node.op != "ConvTranspose":
        means = per_weight(q.calibration.of(source, channel_axis(node.op, 0)).means / scales)
    wanted, uniform = q.output_scales(node, shape)
    by_column = (
        "curve" not in node.attrs
        and node.op == "Dense"
        and not residual
        and node.bounds in SCALE_FREE
    )
    if by_column and q.is_for_host(node.output):
        wanted, uniform = _column_scales(q, node), False
    kernel_steps = kernel.reshape(*kernel.shape[:2], -1) * per_weight(scales)[:, :, None]
    layer = _Layer(kernel_steps, attrs["bias"], means, residual[0].scales if residual else None)
    integers, out = _finish(q, node, layer, shape, wanted, uniform)
    attrs |= _less_zero_points(integers, x.zero, residual[0].zero if residual else 0)
    attrs |= {"pad_value": x.zero} if x.zero else {}
    attrs["kernel"] = attrs["kernel"].reshape(kernel.shape)
    q.emit(node, f"Q{node.op}", [x, *residual], out, **attrs)


class _Layer(NamedTuple):
    """`kernel` is [outputs, inputs, taps] for each int8 step of the input, and `means` in steps."""

    kernel: Array
    bias: Array
    means: Array | None
    residual_scales: Array | None


def _finish(
    q: Quantiser, node: Node, layer: _Layer, shape: Shape, wanted: Array, uniform: bool
) -> tuple[dict[str, Any], Stored]:
    """The integers that apply the layer's activation too, and the tensor that they give."""
    curve, zero = node.attrs.get("curve"), 0
    if curve and curve.is_scale_free and node.bounds == UNBOUNDED:
        # One table serves every channel's own scale, which must hold what goes into it.
        reach = INT8_MAX + _STEPS_OFF_AT_THE_LEAST / curve.nodes[0].attrs["slope"]
        before = q.calibration.of(curve.source).peak / reach
        wanted = wanted * max(1, before / q.scale(node.output))
        integers, scales = _integers(q.config, layer, wanted, uniform)
        integers |= curve.tables(1, 0, 1, -128, INT8_MAX) | integer_bounds(UNBOUNDED, 1)
    elif curve:
        scales, uniform = np.full(shape[1], q.scale(node.output)), True
        integers = _through_table(q, node, layer, scales[0])
    elif q.can_be_unsigned(node):  # The byte's other half gives it one more bit.
        integers, scales = _integers(q.config, layer, wanted * INT8_MAX / _UINT8_MAX, uniform)
        zero, high = -128, min(_UINT8_MAX, np.rint(node.bounds[1] / scales[0]))
        integers |= {"zero_point": zero, "low": zero, "high": int(high) + zero}
    else:
        leak = leak_of(node.attrs.get("slope", 0))
        integers, scales = _integers(q.config, layer, wanted, uniform, leak)
        integers |= integer_bounds(node.bounds, scales[0])
    return integers, q.store(node.output, shape, scales, uniform, zero)


def _integers(
    config: Config, layer: _Layer, scales: Array, uniform: bool, leak: int = 0
) -> tuple[dict[str, Any], Array]:
    """A layer's integer attributes, and its output's scales, which may be above those wanted."""
    kernel, bias, means, residual_scales = layer
    if can_requantise(config, residual_scales is not None) and not leak:
        return requantised_weights(kernel, bias, scales, means, residual_scales), scales
    given = {"input_means": means, "residual_scales": residual_scales}
    return quantise_weights(kernel, bias, scales, adjustable=not uniform, leak=leak, **given)


def _less_zero_points(integers: dict[str, Any], zero: int, residual_zero: int) -> dict[str, Any]:
    """With a bias that cancels what the inputs' zero points add to each sum."""
    if not (zero or residual_zero):
        return integers
    excess = zero * integers["kernel"].sum((1, 2), np.int64)
    excess += residual_zero * np.asarray(integers.get("residual_factors", 0), np.int64)
    return integers | {"bias": (integers["bias"] - excess).astype(np.int32)}


def _through_table(q: Quantiser, node: Node, layer: _Layer, step: float) -> dict[str, Any]:
    """All channels share the table, so they share the scale of what goes into it."""
    curve = node.attrs["curve"]
    scale, zero = curve.grid(q.calibration.of(curve.source).peak or 1.0, step)
    # The zero point is a whole number of steps, so the bias can add it.
    raised = layer._replace(bias=layer.bias + zero * scale)
    integers, scales = _integers(q.config, raised, np.full(len(layer.bias), scale), uniform=True)
    tables: dict[str, Any] = curve.tables(
        scales[0], zero * scale / scales[0], step, **integer_bounds(node.bounds, step)
    )
    return integers | tables | integer_bounds(UNBOUNDED, 1)
