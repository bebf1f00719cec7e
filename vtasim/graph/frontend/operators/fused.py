"""The operators that onnxruntime's optimiser and quantisers write, as the layers that they hold."""

import dataclasses
import math
from typing import Any

import numpy as np

from vtasim.graph.errors import require
from vtasim.graph.frontend.builder import Builder, converts
from vtasim.graph.frontend.operators import matmul
from vtasim.graph.ir import Array, require_size

#: What a convolution's `activation_params` are, in order.
_PARAMETERS = {
    **dict.fromkeys(("", "HardSwish", "Relu", "Sigmoid", "Tanh"), ()),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
}
#: ONNX has dropped these. Each is `alpha * f(beta * x)` for one that it keeps.
_SCALED = {"ParametricSoftplus": "Softplus", "ScaledTanh": "Tanh"}
_PREFIX = "activation_"
_BYTE_BITS = 8
_ZEROS, _GROUPS, _BIAS = 3, 4, 5


def _own_settings(b: Builder) -> dict[str, Any]:
    return {name: value for name, value in b.attrs.items() if not name.startswith("activation")}


def _activated(b: Builder, x: str, op_type: str, settings: dict[str, Any]) -> str:
    """It has its own label, by which a design with tables knows it."""
    if not op_type:
        return x
    b = dataclasses.replace(b, label=op_type)
    if op_type in _SCALED:
        curve = _activated(b, b.scaled(x, settings["beta"]), _SCALED[op_type], {})
        return b.scaled(curve, settings["alpha"])
    inputs = [x]
    if op_type == "Clip":
        inputs += [b.constant(settings.pop(end), "float32") for end in _PARAMETERS[op_type]]
    try:
        return b.part(op_type, *inputs, **settings)
    except ValueError as error:  # The product before it is still VTA's.
        return b.standard(op_type, *inputs, **settings).on_host(str(error))[0]


@converts("com.microsoft.FusedConv")
def convolution(b: Builder) -> str:
    activation, values = b.attrs.get("activation", ""), b.attrs.get("activation_params", ())
    names = _PARAMETERS[activation]
    require(len(values) >= len(names), f"{activation} needs {len(names)} activation_params")
    sums = b.part("Conv", *b.inputs[:3], **_own_settings(b))
    if b.given(3):
        sums = dataclasses.replace(b, label="Add").part("Add", sums, b.inputs[3])
    return _activated(b, sums, activation, dict(zip(names, values, strict=False)))


@converts("com.microsoft.FusedGemm")
def _gemm(b: Builder) -> str:
    settings = {k.removeprefix(_PREFIX): v for k, v in b.attrs.items() if k.startswith(_PREFIX)}
    sums = b.part("Gemm", *b.inputs, **_own_settings(b))
    return _activated(b, sums, b.attrs.get("activation", ""), settings)


def _unpacked(packed: Array, rows: int, bits: int) -> Array:
    """Each byte holds its first number in its lowest bits."""
    shifts = np.arange(0, _BYTE_BITS, bits, dtype=np.uint8)
    return np.asarray(packed.reshape(rows, -1, 1) >> shifts & (1 << bits) - 1).reshape(rows, -1)


@converts("com.microsoft.MatMulNBits")
def _blocked_product(b: Builder) -> str:
    b.require_floats()
    depth, columns, bits = b.attrs["K"], b.attrs["N"], b.attrs.get("bits", 4)
    require(bits in (2, 4, 8), f"its weights have {bits} bits, and not 2, 4 or 8")
    require(not b.attrs.get("weight_prepacked"), "its weights are packed for a GPU")
    require_size((columns, depth))
    integers = _unpacked(b.known(1, "weights"), columns, bits)[:, :depth]
    blocks = np.arange(depth) // b.attrs["block_size"]
    scales = b.known(2, "scales").reshape(columns, blocks[-1] + 1)
    if b.given(_GROUPS):
        blocks = b.known(_GROUPS, "groups")[:depth]
    zeros = np.full(scales.shape, 1 << bits - 1)
    if b.given(_ZEROS):
        given = b.known(_ZEROS, "zero points")
        is_packed = given.dtype == np.uint8
        zeros = _unpacked(given, columns, bits) if is_packed else given.reshape(scales.shape)
    weights = (integers - zeros.astype(np.float32)[:, blocks]) * scales[:, blocks]
    sums = matmul.product(b, b.x, b.constant(np.ascontiguousarray(weights)), transposed=True)
    return b.arithmetic("add", sums, b.inputs[_BIAS]) if b.given(_BIAS) else sums


@converts("com.microsoft.MatMulBnb4")
def _coded_product(b: Builder) -> str:
    """Its blocks ignore the rows, so onnxruntime decodes all the weights as one row, times one."""
    b.require_floats()
    require(b.attrs.get("transB", 1), "its weights are not transposed")
    require_size(shape := (b.attrs["N"], b.attrs["K"]))
    attrs: dict[str, Any] = b.attrs | {"K": 1, "N": math.prod(shape), "domain": b.proto.domain}
    (row,) = b.standard(b.op_type, b.constant([[1]], "float32"), *b.inputs[1:], **attrs).on_host()
    return matmul.product(b, b.x, b.reshape(row, shape), transposed=True)
