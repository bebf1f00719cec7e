"""Models that were quantised before they came here. Every form is read as floats on grids.

A `QuantizeLinear` and its `DequantizeLinear` become one `Snap`, which rounds floats to their grid.
An operator on integers becomes the float operator between such a pair. A layer can then keep the
model's own integers, or be quantised afresh within the model's ranges.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vtasim.graph.errors import require
from vtasim.graph.ir import Array, Graph, Grid, Integers, along
from vtasim.graph.ops import linear, matmul
from vtasim.graph.ops.op import Converter, Op

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder

_CHANGES_TYPE = "it changes the type"
_KEPT_BY_ONNXRUNTIME = "onnxruntime keeps the model's own integers"
#: They only move or pick values, so they may as well do it to the floats.
_PICKING = {
    *("Flatten", "MaxPool", "Pad", "Reshape", "Resize", "Slice"),
    *("Split", "Squeeze", "Transpose", "Unsqueeze"),
}
#: The difference of two bytes.
_WHOLE = Grid(np.ones((), np.float32), np.zeros((), np.int64), -255, 255)
_FLOAT = 1  # ONNX's code for the type.


def _grid(b: Builder, integers: str) -> Grid | None:
    """From the scale and the zero point, if they are constant and not in blocks."""
    dtype, rank = b.dtype(integers), len(b.graph.shape(integers))
    settings = [b.graph.constants.get(name) for name in b.inputs[1:3] if name]
    if any(x is None for x in settings) or b.attrs.get("block_size") or dtype == "int32":
        return None
    scale, zero, *_ = (*settings, np.zeros((), np.int64))
    scale, zero = (
        x.reshape(()) if x.size == 1 else along(x, b.axis(b.attrs.get("axis", 1)), rank)
        for x in (np.asarray(scale, np.float32), np.asarray(zero, np.int64))
    )
    usable = rank >= scale.ndim and (scale > 0).all() and np.isfinite(scale).all()
    return Grid(scale, zero, np.iinfo(dtype).min, np.iinfo(dtype).max) if usable else None


def _same(one: Grid | None, other: Grid | None) -> bool:
    if not one or not other or one[2:] != other[2:]:
        return False
    return np.array_equal(one.scale, other.scale) and np.array_equal(one.zero, other.zero)


def _import_quantize(b: Builder) -> str:
    (result,) = b.on_host(_CHANGES_TYPE)
    return b.describe(result, grid=_grid(b, result) if b.dtype(b.x) == "float32" else None)


def _floats_behind(b: Builder, integers: str) -> str | None:
    """The tensor that a `QuantizeLinear` made these of, rounded as it did."""
    maker, grid = b.importer.makers.get(integers), b.graph.values[integers].grid
    if not maker or maker.op != "Onnx" or not grid or grid.scale.size > 1:
        return None
    if _same(b.graph.values[maker.inputs[0]].grid, grid):
        return maker.inputs[0]
    key = (maker.inputs[0], grid.scale.item(), grid.zero.item(), grid.least)
    if key not in b.importer.snapped:  # One for all its readers, so that it can be fused.
        snapped = dataclasses.replace(b, label="DequantizeLinear").add("Snap", key[0], grid=grid)
        b.importer.snapped[key] = b.describe(snapped, grid=grid)
    return b.importer.snapped[key]


def _import_dequantize(b: Builder) -> str:
    grid = _grid(b, b.x)
    if _same(grid, b.graph.values[b.x].grid) and (floats := _floats_behind(b, b.x)):
        return floats
    return b.describe(b.on_host(_CHANGES_TYPE)[0], grid=grid)


def _snap(x: Array, grid: Grid) -> Array:
    scale, zero, least, most = grid
    return np.asarray(np.rint(x / scale).clip(least - zero, most - zero).astype(np.float32) * scale)


def without_rounding(graph: Graph) -> Graph:
    """With each `Snap` as the clip that it implies, since VTA's int8 has grids of its own."""
    nodes = list(graph.nodes)
    for at, node in enumerate(nodes):
        if node.op == "Snap":
            low, high = node.attrs["grid"].bounds
            nodes[at] = dataclasses.replace(node, op="Clip", attrs={"low": low, "high": high})
    return dataclasses.replace(graph, nodes=nodes)


def _dequantised(b: Builder, at: int, axis: int = 0) -> str:
    """The integers of input `at`, whose scale and zero point follow them."""
    scale = b.known(at + 1, "scales")
    require(scale.ndim <= 1, "its scales vary along several axes")
    zero = (
        [b.constant(np.resize(b.known(at + 2, "zero points"), scale.shape))]
        if b.given(at + 2)
        else []
    )
    return b.part("DequantizeLinear", b.inputs[at], b.inputs[at + 1], *zero, axis=axis)


def _requantised(b: Builder, floats: str, at: int, like: str) -> str:
    """On the scale of input `at` and the zero point after it, which otherwise has `like`'s type."""
    require(b.known(at, "scales").size == 1, "its output has several scales")
    zero = b.inputs[at + 1] if b.given(at + 1) else b.constant(0, b.dtype(like))
    return b.part("QuantizeLinear", floats, b.inputs[at], zero)


def _one_scale(b: Builder, at: int) -> str:
    require(b.known(at + 1, "scales").size == 1, "its input has several scales")
    return _dequantised(b, at)


def _bias(b: Builder, at: int, factor: float = 1) -> list[str]:
    if not b.given(at):
        return []
    scale = b.known(1, "scales").astype(float).ravel() * b.known(4, "scales").ravel()
    return [b.constant(b.known(at, "bias") * scale * factor, "float32")]


def _import_convolution(b: Builder) -> str:
    require(not b.attrs.get("channels_last"), "its channels are last")
    sums = b.part("Conv", _one_scale(b, 0), _dequantised(b, 3), *_bias(b, 8), **b.attrs)
    return _requantised(b, sums, 6, b.x)


def _import_matmul(b: Builder) -> str:
    return _requantised(b, b.part("MatMul", _one_scale(b, 0), _dequantised(b, 3, -1)), 6, b.x)


def _import_gemm(b: Builder) -> str:
    weights = _dequantised(b, 3, 0 if b.attrs.get("transB") else 1)
    bias = _bias(b, 6, b.attrs.get("alpha", 1))
    sums = b.part("Gemm", _one_scale(b, 0), weights, *bias, **b.attrs)
    return _requantised(b, sums, 7, b.x) if b.given(7) else sums


def _between_layers(op_type: str, inputs: int, exact_on_device: bool = True) -> Converter:
    """For an operator that is no product: `inputs` triples, then the output's scale and zero."""

    def convert(b: Builder) -> str:
        on_device = exact_on_device and b.importer.integers is Integers.ON_DEVICE
        require(on_device or b.importer.integers is Integers.CHOSEN_AFRESH, _KEPT_BY_ONNXRUNTIME)
        attrs = dict(b.attrs)
        require(not attrs.pop("channels_last", 0), "its channels are last")
        if op_type == "Concat":  # It has the output's first, and any number of triples.
            parts = [_one_scale(b, at) for at in range(2, len(b.inputs), 3)]
            return _requantised(b, b.part(op_type, *parts, **attrs), 0, b.inputs[2])
        floats = [_one_scale(b, 3 * at) for at in range(inputs)]
        return _requantised(b, b.part(op_type, *floats, **attrs), 3 * inputs, b.x)

    return convert


def _centred(b: Builder, at: int, axis: int) -> str:
    """Input `at` less its zero point, which is two inputs on and may vary along `axis`."""
    floats = b.part("Cast", b.inputs[at], to=_FLOAT)
    if b.given(at + 2):
        zero, rank = b.part("Cast", b.inputs[at + 2], to=_FLOAT), len(b.graph.shape(floats))
        shape = b.graph.shape(zero)
        if len(shape) == 1 and rank > 1:
            zero = b.reshape(zero, (*shape, *(1,) * (rank - 1 - axis % rank)))
        floats = b.add("Sub", floats, zero)
    return b.describe(floats, grid=_WHOLE)


def _import_whole_product(b: Builder) -> str:
    whole = {"whole": True, "dtype": "int32"}
    if b.op_type == "ConvInteger":
        one_zero = not b.given(2) or b.graph.shape(b.inputs[2]) in ((), (1,))
        require(one_zero, "its input has several zero points")
        convolution = b.standard("Conv", _centred(b, 0, 0), _centred(b, 1, 0), **b.attrs)
        result = linear.import_convolution(convolution, **whole)
    else:
        result = matmul.product(b, _centred(b, 0, -2), _centred(b, 1, -1), False, **whole)
    origin = b.importer.dynamic.get(b.x)
    if origin and b.given(2) and b.importer.dynamic.get(b.inputs[2]) == origin:
        b.importer.dynamic[result] = origin
    return result


def _import_dynamic(b: Builder) -> list[str]:
    integers, scale, zero = results = b.on_host(_CHANGES_TYPE)
    b.importer.dynamic.update(dict.fromkeys((integers, zero), (b.x, scale)))
    return results


def _scaled_product(b: Builder, operands: Sequence[str], scales: Sequence[str], bias: int) -> str:
    sums = b.part("Cast", b.part("MatMulInteger", *operands), to=_FLOAT)
    result = b.part("Mul", sums, b.part("Mul", *scales))
    return b.add("Add", result, b.inputs[bias]) if b.given(bias) else result


def _import_dynamic_matmul(b: Builder) -> str:
    x, scale, zero = b.standard("DynamicQuantizeLinear", b.x, outputs=3).convert()
    return _scaled_product(b, [x, b.inputs[1], zero, *b.inputs[3:4]], [scale, b.inputs[2]], 4)


def _import_dynamic_lstm(b: Builder) -> list[str]:
    """Its weights are transposed, and have a scale for each direction or each of its columns."""
    require(b.importer.integers is Integers.CHOSEN_AFRESH, _KEPT_BY_ONNXRUNTIME)

    def floats(at: int, scale_at: int) -> str:
        weights = b.known(at, "weights").swapaxes(1, 2).astype(np.float32)
        scale, zero = (
            b.known(place, "scales").reshape(len(weights), -1, 1)
            for place in (scale_at, scale_at + 1)
        )
        return b.constant((weights - zero) * scale, "float32")

    inputs = b.x, floats(1, 8), floats(2, 10), *b.inputs[3:8]
    return b.standard("LSTM", *inputs, outputs=3, **b.attrs).convert()


def _undo_dynamic(b: Builder) -> str | None:
    """`Cast(product) * (scale * constant)`, where the scale is the one found at run time, is the
    float layer that it was made from."""
    makers, constants = b.importer.makers, b.graph.constants
    cast, scales = (makers.get(name) for name in b.inputs)
    if not cast or not scales or scales.op != "Mul" or cast.reason != _CHANGES_TYPE:
        return None
    layer, (x, scale) = makers.get(cast.inputs[0]), b.importer.dynamic.get(cast.inputs[0], ("", ""))
    others = [name for name in scales.inputs if name != scale]
    if not layer or layer.op not in linear.SUMS or len(others) != 1 or others[0] not in constants:
        return None
    if b.graph.shape(x) != b.graph.shape(layer.inputs[0]) or b.dtype(cast.output) != "float32":
        return None
    attrs: dict[str, Any] = {key: value for key, value in layer.attrs.items() if key != "whole"}
    as_layer = dataclasses.replace(b, name=layer.name, label=layer.label)
    return as_layer.add("Mul", as_layer.add(layer.op, x, **attrs), others[0])


def _only_picks(b: Builder, grid: Grid) -> bool:
    """Whether each of its results is one of its input's values, or stands for zero."""
    if b.op_type == "Pad":
        filler = b.graph.constants.get(b.inputs[2]) if b.given(2) else None
        return filler is not None and np.array_equal(filler.ravel(), grid.zero.ravel())
    if b.op_type == "Resize":
        fills = b.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return b.attrs.get("mode", "nearest") == "nearest" and not fills
    return b.op_type != "MaxPool" or not any(b.proto.output[1:])


def as_floats(b: Builder) -> str | list[str] | None:
    """The results of a node that belongs with floats, unless the model's own integers are kept."""
    if b.importer.integers is Integers.ON_HOST or not b.inputs:
        return None
    if b.op_type == "Mul":
        return _undo_dynamic(b) if b.importer.integers is Integers.CHOSEN_AFRESH else None
    grid = b.graph.values[b.x].grid if b.op_type in _PICKING else None
    if not grid or b.dtype(b.x) == "float32" or not _only_picks(b, grid):
        return None
    if not (floats := _floats_behind(b, b.x)):
        return None
    others = b.inputs[1:]
    if b.op_type == "Pad":
        others[1] = b.constant(0, "float32")
    results = dataclasses.replace(b, inputs=[floats, *others]).convert()
    settings = b.constant(grid.scale), b.constant(grid.zero, b.dtype(b.x))
    return [b.part("QuantizeLinear", moved, *settings) for moved in results]


OPS = {"Snap": Op(_snap, lambda x, grid: x, note="it rounds to the model's own integers")}
_STANDARD_TOO: dict[str, Converter] = {
    "DequantizeLinear": _import_dequantize,
    "QLinearConv": _import_convolution,
    "QuantizeLinear": _import_quantize,
}
_MICROSOFT: dict[str, Converter] = {
    **_STANDARD_TOO,
    "DynamicQuantizeLSTM": _import_dynamic_lstm,
    "DynamicQuantizeMatMul": _import_dynamic_matmul,
    "MatMulIntegerToFloat": lambda b: _scaled_product(
        b, [*b.inputs[:2], *b.inputs[4:6]], b.inputs[2:4], 6
    ),
    "QGemm": _import_gemm,
    "QLinearAdd": _between_layers("Add", 2),
    "QLinearAveragePool": _between_layers("AveragePool", 1),
    "QLinearConcat": _between_layers("Concat", 0),
    "QLinearGlobalAveragePool": _between_layers("GlobalAveragePool", 1),
    "QLinearLeakyRelu": _between_layers("LeakyRelu", 1, exact_on_device=False),
    "QLinearMul": _between_layers("Mul", 2, exact_on_device=False),
    "QLinearSigmoid": _between_layers("Sigmoid", 1, exact_on_device=False),
}
IMPORTS: dict[str, Converter] = {
    **_STANDARD_TOO,
    **{f"com.microsoft.{name}": converter for name, converter in _MICROSOFT.items()},
    "ConvInteger": _import_whole_product,
    "DynamicQuantizeLinear": _import_dynamic,
    "MatMulInteger": _import_whole_product,
    "QLinearMatMul": _import_matmul,
}
