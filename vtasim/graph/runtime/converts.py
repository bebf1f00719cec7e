"""Describes each conversion to `core/converts.c`, which reads and writes device memory as it lies.

`graph/reference` has the same arithmetic in NumPy. It does the work where the C has no such
convert: for a layer that VTA could not hold, and a kernel with a layout or terms of its own.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from vtasim._native import converts as native
from vtasim.fsim.execution import kernel_asked_for
from vtasim.graph import ir
from vtasim.graph.ir import Array, Shape
from vtasim.graph.reference import driven, interpreter
from vtasim.graph.reference.integer import require_finite
from vtasim.graph.runtime.executable import Slot
from vtasim.isa import Tensor

#: A value is said to saturate if clipping takes over a tenth off it.
_SATURATING_STEPS = 1.1 * ir.INT8_MAX
_FLOAT32 = np.dtype(np.float32)

#: For the device's tensors in which they were counted, how many values are highest and lowest.
Extremes = Mapping[str, tuple[int, int]]
#: The outputs that stay on the host, those counts, and the share of floats well beyond int8.
Converted = tuple[Sequence[Array], Extremes, float]
#: It takes the node's inputs, with the device's as their bytes, and the bytes that it is to fill.
Converter = Callable[[Sequence[Array], Sequence[Array]], Converted]


class _Layout(NamedTuple):
    """The C's `VtaLayout`."""

    stack: int
    rows: int
    channels: int
    area: int
    block_rows: int
    lanes: int


def converter(node: ir.Node, slots: Mapping[str, Slot]) -> Converter:
    """For a node of the host that reads or writes the device's memory."""
    on_device = {name: slots[name] for name in (*node.inputs, *node.outputs) if slots[name].layout}
    layouts = {name: layout for name, slot in on_device.items() if (layout := _layout_of(slot))}
    if not isinstance(node, ir.Convert) or len(layouts) < len(on_device):
        return _by_reference(node, slots)
    first = layouts.get(node.inputs[0]) or layouts[node.output]
    match node.how:
        case ir.Quantise() as how:
            return _quantiser(node.output, first, how)
        case ir.Dequantise(shape, scales, zero, recipe):
            unclipped = _by_reference(node, slots) if recipe else None
            return _dequantiser(node.inputs[0], first, shape, scales, zero, unclipped)
        case ir.Operands(ir.Product(rows=ir.Wide() as wide) as of):
            return _splitter(of, wide, slots[node.inputs[0]].value.shape, [*layouts.values()])
        case ir.Results(ir.Product(rows=ir.Wide() as wide) as of):
            return _joiner(of, wide, first)
        case ir.Operands(ir.Product(rows=ir.Fixed() as fixed) as of):
            return _fixed_operands(layouts, fixed.scales, fixed.is_lenient, of.form == "matmul")
        case ir.Operands(ir.Call(kernel=ir.KernelUse() as use)):
            return _fixed_operands(layouts, use.scales)
        case ir.Results(ir.Product(rows=ir.Fixed() as fixed)):
            return _dequantiser(node.inputs[0], first, fixed.shape, fixed.scale)
        case ir.Results(ir.Call(kernel=ir.KernelUse() as use)):
            return _dequantiser(node.inputs[0], first, use.shapes[-1], use.scales[-1])
    raise ValueError("it converts nothing")


def _layout_of(slot: Slot) -> _Layout | None:
    """If two neighbouring axes are cut, and any int8 will do."""
    tensor = slot.layout
    if not tensor or tensor.dtype != "int8" or slot.terms.form or slot.terms.within:
        return None
    shape, cuts = tensor.shape, tensor.cuts()
    at = min(cuts, default=0)
    if [*cuts] != [at, at + 1] or cuts[at + 1].bit_count() != 1:
        return None
    sizes = math.prod(shape[:at]), shape[at], shape[at + 1], math.prod(shape[at + 2 :])
    return _Layout(*sizes, *cuts.values())


def _build() -> native.Build:
    """The fastest, unless fsim is held to a slower kernel that has one of its name."""
    return native.BUILDS.get(kernel_asked_for(), next(iter(native.BUILDS.values())))


def _each(values: Array | float, shape: Shape, dtype: type = np.float32) -> Array:
    return np.array(np.broadcast_to(values, shape), dtype, order="C")


def _aligned(x: Array) -> Array:
    return x if x.dtype == _FLOAT32 and x.flags.aligned else x.astype(np.float32)


def _by_reference(node: ir.Node, slots: Mapping[str, Slot]) -> Converter:
    function = interpreter.function_of(node)

    def unpacked(x: Array, layout: Tensor | None) -> Array:
        return layout.unpack(x.copy()) if layout else x

    def convert(inputs: Sequence[Array], targets: Sequence[Array]) -> Converted:
        results = function(*map(unpacked, inputs, (slots[name].layout for name in node.inputs)))
        unfilled, on_host = iter(targets), []
        for name, result in zip(node.outputs, interpreter.as_tuple(results), strict=True):
            if layout := slots[name].layout:
                admitted = slots[name].terms.admit(result)
                next(unfilled)[:] = layout.pack(admitted.reshape(layout.shape))
            else:
                interpreter.require_shape(node, slots[name].value, result)
                on_host.append(result)
        return on_host, {}, 0.0

    return convert


def _quantiser(name: str, layout: _Layout, how: ir.Quantise) -> Converter:
    quantise, (_, channels, *size) = _build().quantise, how.shape
    limit = math.inf if how.is_exact else float(np.max(how.scales) * _SATURATING_STEPS)
    with np.errstate(all="ignore"):
        gains = _each(np.float32(1) / how.scales, (channels,))
    folds = (how.shape[1:], *how.folds) if how.folds else None
    described = native.Quantise(layout, gains, how.zero, limit, folds)
    shape, is_image = (layout.stack, layout.rows, -1), bool(folds) or math.prod(size) > 1

    def convert(inputs: Sequence[Array], targets: Sequence[Array]) -> Converted:
        x = _aligned(np.ascontiguousarray(inputs[0]) if is_image else inputs[0]).reshape(shape)
        highest, lowest, beyond, has_non_finite = quantise(described, x, targets[0])
        if has_non_finite and not how.is_lenient:
            require_finite(x)
        return (), {name: (highest, lowest)}, beyond / x.size

    return convert


def _fixed_operands(
    layouts: Mapping[str, _Layout],
    scales: Sequence[float],
    is_lenient: bool = False,
    is_matmul: bool = False,
) -> Converter:
    each = []
    for (name, layout), scale in zip(layouts.items(), scales, strict=False):
        shape = layout.rows, layout.channels, layout.area, 1
        # The scale keeps its type, which decides how its reciprocal rounds.
        how = ir.Quantise(shape, cast(Array, scale), is_lenient=is_lenient)
        each.append(_quantiser(name, layout, how))

    def convert(inputs: Sequence[Array], targets: Sequence[Array]) -> Converted:
        extremes: dict[str, tuple[int, int]] = {}
        matrices = driven.stacked(*inputs) if is_matmul else inputs
        for quantise, x, target in zip(each, matrices, targets, strict=True):
            extremes |= quantise((x,), (target,))[1]
        return (), extremes, 0.0

    return convert


def _dequantiser(
    name: str,
    layout: _Layout,
    shape: Shape,
    scales: Array | float,
    zero: int = 0,
    unclipped: Converter | None = None,
) -> Converter:
    dequantise = _build().dequantise
    described = native.Dequantise(layout, _each(scales, (layout.channels,)), zero)

    def convert(inputs: Sequence[Array], targets: Sequence[Array]) -> Converted:
        result = np.empty(shape, np.float32)
        extremes = dequantise(described, inputs[0], result)[:2]
        if unclipped and any(extremes):
            (result,) = unclipped(inputs, targets)[0]
        return (result,), {name: extremes}, 0.0

    return convert


def _as_one_row(images: Array) -> tuple[Array]:
    return (np.ascontiguousarray(images).reshape(1, 1, -1),)


def _splitter(
    node: ir.Product, wide: ir.Wide, shape: Shape, layouts: Sequence[_Layout]
) -> Converter:
    split, (stack, rows, depth, columns) = _build().split, wide.sizes
    divisors = centres = towards = slides = None
    if wide.balance and not wide.grids:
        divisors, centres = (_each(x, (stack, 1, depth)) for x in wide.balance[:2])
        towards = centres / divisors**2 if wide.balance.spares_quiet_rows else None
    as_rows: Callable[..., Sequence[Array]] = functools.partial(driven.as_rows, node, wide)
    if node.form == "conv":
        as_rows = _as_one_row
        size, window = ir.as_image(shape)[2:], node.window
        slides = [*zip(size, *window, window.positions(size), strict=False)]
    sides = [*zip(layouts, (rows, columns), wide.grids or (None, None), strict=False)]
    shapes = [(native.FACTS, stack, count) for _, count, _ in sides]
    described = [
        native.Operand(layout, (stack, count, depth), grid, divisors, centres, towards, slides)
        for layout, count, grid in sides
    ]

    def convert(inputs: Sequence[Array], targets: Sequence[Array]) -> Converted:
        matrices = as_rows(*inputs)
        facts = [*map(np.empty, shapes)]
        if not split(described, [*map(_aligned, matrices)], targets, facts):
            require_finite(np.array(np.nan))
        return facts, {}, 0.0

    return convert


def _joiner(node: ir.Product, wide: ir.Wide, layout: _Layout) -> Converter:
    join, (stack, _, depth, columns) = _build().join, wide.sizes
    constant: list[Array] = []
    if weights := wide.weights:
        totals = weights.totals - depth * weights.zero.astype(float)
        constant.append(np.array([weights.zero, totals, weights.scale, np.ones_like(totals)]))
    # The shares that meet are added before any is rounded.
    overlaps = node.form == "transposed" and node.window[:3] != ir.Window()[:3]
    offsets = _each(wide.balance.offsets, (stack, 1, columns), float) if wide.balance else None
    bias = (
        _each(node.bias.ravel(), (stack * columns,), float)
        if node.bias.size and not overlaps
        else None
    )
    area = math.prod(wide.pixels[1:]) if node.is_convolution else 0
    described = native.Sums(layout, wide.sizes, wide.sum_bytes, wide.shift, offsets, bias, area)
    shape, dtype = wide.shape, wide.dtype
    if overlaps:
        batch, *size = wide.pixels
        shape, dtype = (batch, len(node.bias), math.prod(node.window.size), *size), "float64"

    def convert(inputs: Sequence[Array], _: Sequence[Array]) -> Converted:
        (packed, left, right), result = (*inputs, *constant), np.empty(shape, dtype)
        join(described, packed, left, right, result)
        if overlaps:
            result = driven.from_shares(node, wide, result.transpose(0, 3, 4, 1, 2))
        return (result,), {}, 0.0

    return convert
