"""Models that were quantised before they came here. Every form is read as floats on grids.

A `QuantizeLinear` and its `DequantizeLinear` become one `Snap`, which rounds floats to their grid.
An operator on integers becomes the float operator between such a pair. A layer can then keep the
model's own integers, or be quantised afresh within the model's ranges.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vtasim.graph import ir
from vtasim.graph.errors import require
from vtasim.graph.frontend.builder import REWRITES, Builder, converts
from vtasim.graph.frontend.operators import convolutions, matmul
from vtasim.graph.ir import Grid, along

_CHANGES_TYPE = "it changes the type"
_KEPT_BY_ONNXRUNTIME = "onnxruntime keeps the model's own integers"
#: They only move or pick values, so they may as well do it to the floats.
_PICKING = {
    *("Flatten", "MaxPool", "Pad", "Reshape", "Resize", "Slice"),
    *("Split", "Squeeze", "Transpose", "Unsqueeze"),
}
#: The difference of two bytes.
_WHOLE = Grid(np.ones((), np.float32), np.zeros((), np.int64), -255, 255)
#: For each operator that is no product: its inputs, each of which has a scale and a zero point.
_BETWEEN_LAYERS = {"Add": 2, "AveragePool": 1, "Concat": 0, "GlobalAveragePool": 1}
#: VTA cannot give just the integers of these.
_INEXACT = {"LeakyRelu": 1, "Mul": 2, "Sigmoid": 1}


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


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(b: Builder) -> str:
    (result,) = b.on_host(_CHANGES_TYPE)
    return b.describe(result, grid=_grid(b, result) if b.dtype(b.x) == "float32" else None)


def _floats_behind(b: Builder, integers: str) -> str | None:
    """The tensor that a `QuantizeLinear` made these of, rounded as it did."""
    maker, grid = b.draft.makers.get(integers), b.graph.values[integers].grid
    if not ir.is_onnx(maker) or not grid or grid.scale.size > 1:
        return None
    if _same(b.graph.values[maker.inputs[0]].grid, grid):
        return maker.inputs[0]
    key = (maker.inputs[0], grid.scale.item(), grid.zero.item(), grid.least)
    if key not in b.draft.snapped:  # One for all its readers, so that it can be fused.
        snapped = replace(b, label="DequantizeLinear").add(ir.Convert(ir.Snap(grid)), key[0])
        b.draft.snapped[key] = b.describe(snapped, grid=grid)
    return b.draft.snapped[key]


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(b: Builder) -> str:
    grid = _grid(b, b.x)
    if _same(grid, b.graph.values[b.x].grid) and (floats := _floats_behind(b, b.x)):
        return floats
    return b.describe(b.on_host(_CHANGES_TYPE)[0], grid=grid)


def _dequantised(b: Builder, at: int, axis: int = 0) -> str:
    """The integers of input `at`, whose scale and zero point follow them."""
    scale = b.known(at + 1, "scales")
    require(scale.ndim <= 1, "its scales vary along several axes")
    operands = b.inputs[at : at + 2]
    if b.given(at + 2):
        operands.append(b.constant(np.resize(b.known(at + 2, "zero points"), scale.shape)))
    return b.part("DequantizeLinear", *operands, axis=axis)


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


@converts("QLinearConv", "com.microsoft.QLinearConv")
def _convolution(b: Builder) -> str:
    require(not b.attrs.get("channels_last"), "its channels are last")
    sums = b.part("Conv", _one_scale(b, 0), _dequantised(b, 3), *_bias(b, 8), **b.attrs)
    return _requantised(b, sums, 6, b.x)


@converts("QLinearMatMul")
def _matmul(b: Builder) -> str:
    return _requantised(b, b.part("MatMul", _one_scale(b, 0), _dequantised(b, 3, -1)), 6, b.x)


@converts("com.microsoft.QGemm")
def _gemm(b: Builder) -> str:
    weights = _dequantised(b, 3, 0 if b.attrs.get("transB") else 1)
    bias = _bias(b, 6, b.attrs.get("alpha", 1))
    sums = b.part("Gemm", _one_scale(b, 0), weights, *bias, **b.attrs)
    return _requantised(b, sums, 7, b.x) if b.given(7) else sums


@converts(*(f"com.microsoft.QLinear{op}" for op in _BETWEEN_LAYERS | _INEXACT))
def _between_layers(b: Builder) -> str:
    op_type, attrs = b.op_type.removeprefix("QLinear"), dict(b.attrs)
    on_device = op_type in _BETWEEN_LAYERS and b.draft.integers == "on device"
    require(on_device or b.draft.integers == "afresh", _KEPT_BY_ONNXRUNTIME)
    require(not attrs.pop("channels_last", 0), "its channels are last")
    if op_type == "Concat":  # It has the output's scale first, and any number of inputs.
        parts = [_one_scale(b, at) for at in range(2, len(b.inputs), 3)]
        return _requantised(b, b.part(op_type, *parts, **attrs), 0, b.inputs[2])
    floats = [_one_scale(b, 3 * at) for at in range((_BETWEEN_LAYERS | _INEXACT)[op_type])]
    return _requantised(b, b.part(op_type, *floats, **attrs), 3 * len(floats), b.x)


def _centred(b: Builder, at: int, axis: int) -> str:
    """Input `at` less its zero point, which is two inputs on and may vary along `axis`."""
    floats = b.cast(b.inputs[at], "float32")
    if b.given(at + 2):
        zero, rank = b.cast(b.inputs[at + 2], "float32"), len(b.graph.shape(floats))
        shape = b.graph.shape(zero)
        if len(shape) == 1 and rank > 1:
            zero = b.reshape(zero, (*shape, *(1,) * (rank - 1 - axis % rank)))
        floats = b.arithmetic("sub", floats, zero)
    return b.describe(floats, grid=_WHOLE)


@converts("ConvInteger", "MatMulInteger")
def _whole_product(b: Builder) -> str:
    if b.op_type == "ConvInteger":
        one_zero = not b.given(2) or b.graph.shape(b.inputs[2]) in ((), (1,))
        require(one_zero, "its input has several zero points")
        inner = b.standard("Conv", _centred(b, 0, 0), _centred(b, 1, 0), **b.attrs)
        result = convolutions.convolution(inner, is_whole=True)
    else:
        result = matmul.product(b, _centred(b, 0, -2), _centred(b, 1, -1), is_whole=True)
    origin = b.draft.dynamic.get(b.x)
    if origin and b.given(2) and b.draft.dynamic.get(b.inputs[2]) == origin:
        b.draft.dynamic[result] = origin
    return result


@converts("DynamicQuantizeLinear")
def _dynamic(b: Builder) -> list[str]:
    integers, scale, zero = results = b.on_host(_CHANGES_TYPE)
    b.draft.dynamic.update(dict.fromkeys((integers, zero), (b.x, scale)))
    return results


def _scaled_product(b: Builder, operands: Sequence[str], scales: Sequence[str], bias: int) -> str:
    sums = b.cast(b.part("MatMulInteger", *operands), "float32")
    result = b.part("Mul", sums, b.part("Mul", *scales))
    return b.arithmetic("add", result, b.inputs[bias]) if b.given(bias) else result


@converts("com.microsoft.MatMulIntegerToFloat")
def _scaled_matmul(b: Builder) -> str:
    return _scaled_product(b, [*b.inputs[:2], *b.inputs[4:6]], b.inputs[2:4], 6)


@converts("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(b: Builder) -> str:
    x, scale, zero = b.standard("DynamicQuantizeLinear", b.x, outputs=3).convert()
    return _scaled_product(b, [x, b.inputs[1], zero, *b.inputs[3:4]], [scale, b.inputs[2]], 4)


@converts("com.microsoft.DynamicQuantizeLSTM")
def _dynamic_lstm(b: Builder) -> list[str]:
    """Its weights are transposed, and have a scale for each direction or each of its columns."""
    require(b.draft.integers == "afresh", _KEPT_BY_ONNXRUNTIME)

    def floats(at: int, scale_at: int) -> str:
        weights = b.known(at, "weights").swapaxes(1, 2).astype(np.float32)
        by_column = len(weights), -1, 1
        scale, zero = (b.known(n, "scales").reshape(by_column) for n in (scale_at, scale_at + 1))
        return b.constant((weights - zero) * scale, "float32")

    inputs = b.x, floats(1, 8), floats(2, 10), *b.inputs[3:8]
    return b.standard("LSTM", *inputs, outputs=3, **b.attrs).convert()


def _undo_dynamic(b: Builder) -> str | None:
    """`Cast(product) * (scale * constant)`, where the scale is the one found at run time, is the
    float layer that it was made from."""
    makers, constants = b.draft.makers, b.graph.constants
    cast, scales = (makers.get(name) for name in b.inputs)
    if not cast or not ir.does(scales, "mul") or cast.reason != _CHANGES_TYPE:
        return None
    layer, (x, scale) = makers.get(cast.inputs[0]), b.draft.dynamic.get(cast.inputs[0], ("", ""))
    others = [name for name in scales.inputs if name != scale]
    if not ir.has_kernel(layer) or len(others) != 1 or others[0] not in constants:
        return None
    if b.graph.shape(x) != b.graph.shape(layer.inputs[0]) or b.dtype(cast.output) != "float32":
        return None
    as_layer = replace(b, name=layer.name, label=layer.label)
    sums = as_layer.add(replace(layer, is_whole=False), x)
    return as_layer.arithmetic("mul", sums, others[0])


def _only_picks(b: Builder, grid: Grid) -> bool:
    """Whether each of its results is one of its input's values, or stands for zero."""
    if b.op_type == "Pad":
        filler = b.graph.constants.get(b.inputs[2]) if b.given(2) else None
        return filler is not None and np.array_equal(filler.ravel(), grid.zero.ravel())
    if b.op_type == "Resize":
        fills = b.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return b.attrs.get("mode", "nearest") == "nearest" and not fills
    return b.op_type != "MaxPool" or not any(b.proto.output[1:])


@REWRITES.append
def _as_floats(b: Builder) -> str | list[str] | None:
    """The results of a node that belongs with floats, unless the model's own integers are kept."""
    if b.draft.integers == "on host" or not b.inputs:
        return None
    if b.op_type == "Mul":
        return _undo_dynamic(b) if b.draft.integers == "afresh" else None
    grid = b.graph.values[b.x].grid if b.op_type in _PICKING else None
    if not grid or b.dtype(b.x) == "float32" or not _only_picks(b, grid):
        return None
    if not (floats := _floats_behind(b, b.x)):
        return None
    others = b.inputs[1:]
    if b.op_type == "Pad":
        others[1] = b.constant(0, "float32")
    results = replace(b, inputs=[floats, *others]).convert()
    settings = b.constant(grid.scale), b.constant(grid.zero, b.dtype(b.x))
    return [b.part("QuantizeLinear", moved, *settings) for moved in results]
