"""Matrix products. One with a constant matrix on its right is a dense layer of `linear`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from vtasim.compiler import Dense
from vtasim.compiler.lang import MAX_SHIFT
from vtasim.graph.errors import require
from vtasim.graph.ir import EXACT, INT8, WIDE, Array, Graph, Node, Shape
from vtasim.graph.numeric import wide
from vtasim.graph.numeric.integer import narrow_product, require_finite, to_int8
from vtasim.graph.ops import linear, wide_products
from vtasim.graph.ops.arithmetic import broadcast
from vtasim.graph.ops.op import Converter, Launch, Lowered, Op, Role, driven
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder
    from vtasim.graph.quantise.quantiser import Quantiser

#: A longer sum of int8 products, with the half that rounds it, could overflow 32 bits.
_MAX_INT8_DEPTH = 1 << 16


def product(b: Builder, left: str, right: str, transposed: bool = False, **extra: Any) -> str:
    """As NumPy's `matmul`. If `transposed`, `right` is a matrix that holds its columns as rows."""
    shape, other = b.graph.shape(left), b.graph.shape(right)
    require(shape and other, "it cannot multiply scalars")
    if len(other) == 2 and right in b.graph.constants:
        attrs = linear.weights_of(b, right, lambda weights: weights if transposed else weights.T)
        bias = np.zeros(len(attrs["kernel"]), np.float32)
        rows = b.reshape(left, (1, *shape)) if len(shape) == 1 else left
        result = b.add("Dense", rows, **attrs, bias=bias, **extra)
        return b.reshape(result, (*shape[:-1], len(bias)))
    if len(shape) == 1:
        result = product(b, b.reshape(left, (1, *shape)), right, **extra)
        return b.reshape(result, (*other[:-2], *other[1:][-1:]))
    if len(other) == 1:
        return b.reshape(product(b, left, b.reshape(right, (*other, 1)), **extra), shape[:-1])
    return b.add("MatMul", left, b.transpose(right, (1, 0)) if transposed else right, **extra)


def _import_matmul(b: Builder) -> str:
    b.require_floats()
    return product(b, b.x, b.inputs[1])


def _import_gemm(b: Builder) -> str:
    b.require_floats()
    require(all(len(b.graph.shape(name)) == 2 for name in b.inputs[:2]), "it needs two matrices")
    left = b.transpose(b.x, (1, 0)) if b.attrs.get("transA") else b.x
    result = product(b, left, b.inputs[1], bool(b.attrs.get("transB")))
    result = b.scaled(result, b.attrs.get("alpha", 1))
    if b.given(2):
        result = b.add("Add", result, b.scaled(b.inputs[2], b.attrs.get("beta", 1)))
    return result


def _import_fused_matmul(b: Builder) -> str:
    b.require_floats()
    require(not b.attrs.get("transBatchA") and not b.attrs.get("transBatchB"), "it moves the batch")
    operands = []
    for name, flag in zip(b.inputs, ("transA", "transB"), strict=True):
        axes = range(len(b.graph.shape(name)))
        order = (*axes[:-2], *axes[-2:][::-1])
        operands.append(b.transpose(name, order) if b.attrs.get(flag) else name)
    return b.scaled(product(b, operands[0], operands[1]), b.attrs.get("alpha", 1))


def _shape(a: Shape, b: Shape, **_: Any) -> Shape:
    require(a[-1] == b[-2], f"rows of {a[-1]} values cannot multiply columns of {b[-2]}")
    return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])


def _in_floats(a: Array, b: Array, whole: bool = False) -> Any:
    return (a.astype(np.int64) @ b.astype(np.int64)).astype(np.int32) if whole else a @ b


def _quantise(q: Quantiser, node: Node) -> None:
    if q.graph.shape(node.inputs[0])[-1] > _MAX_INT8_DEPTH:
        _widen(q, dataclasses.replace(node, precision=WIDE))
        return
    a_scale, b_scale, scale = map(q.scale, (*node.inputs, node.output))
    # The three scales must differ by a power of two; the output's gives way.
    shift = min(max(math.ceil(math.log2(scale / a_scale / b_scale)), 0), 2 * MAX_SHIFT)
    columns = q.graph.shape(node.output)[-1]
    q.drive(
        node,
        "QMatMul",
        INT8,
        a_scale=a_scale,
        b_scale=b_scale,
        scale=a_scale * b_scale * 2**shift,
        bias=np.full(columns, (1 << shift) // 2, np.int32),
        shifts=np.full(columns, min(shift, MAX_SHIFT), np.int32),
        shift=max(shift - MAX_SHIFT, 0),
    )


def _drive_int8(launch: Launch, a: Array, b: Array, **attrs: Any) -> Array:
    """The second operand takes the place of a kernel. One launch does the whole stack."""
    if not attrs.get("lenient"):
        require_finite(a)
        require_finite(b)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows = np.broadcast_to(to_int8(a, attrs["a_scale"]), (*stack, *a.shape[-2:]))
    kernels = np.broadcast_to(to_int8(b, attrs["b_scale"]), (*stack, *b.shape[-2:]))
    rows, kernels = (x.reshape(-1, *x.shape[-2:]) for x in (rows, kernels.swapaxes(-1, -2)))
    results = launch({"data": rows, "kernel": kernels[..., None, None]})
    return results.reshape(*stack, *results.shape[1:]) * np.float32(attrs["scale"])


def lower_narrow_product(
    rows: int, depth: int, attrs: Mapping[str, Any], config: Config
) -> Lowered:
    operator = Dense(rows=rows, in_features=depth, out_features=len(attrs["bias"]))
    unwritten = np.zeros(operator.kernel_shape, np.int8)
    return linear.lowered(operator, attrs, config, lambda: attrs.get("kernel", unwritten))


def _lower_int8(node: Node, graph: Graph, config: Config) -> Lowered:
    rows, depth = graph.shape(node.inputs[0])[-2:]
    one = lower_narrow_product(rows, depth, node.attrs, config)

    def constants() -> dict[str, Array]:
        return {name: array for name, array in one.constants().items() if name != "kernel"}

    return one._replace(constants=constants, stack=math.prod(graph.shape(node.output)[:-2]))


def _widen(q: Quantiser, node: Node) -> None:
    *stack, rows, columns = q.graph.shape(node.output)
    sizes = math.prod(stack), rows, q.graph.shape(node.inputs[0])[-1], columns
    grids = [q.graph.values[name].grid for name in node.inputs]
    precision, bits, own = node.precision, wide_products.BITS[node.precision], {}
    if all(map(wide_products.has_own_integers, grids)):
        precision, bits, own = EXACT, (8, 8), {"grids": tuple(map(wide_products.grid_attr, grids))}
    program = wide_products.program_attrs(precision, bits, sizes)
    dtype = q.graph.values[node.output].dtype
    q.drive(node, "WideMatMul", precision, **program, **own, dtype=dtype)


def _balance(a: Array, b: Array) -> Array:
    """What to divide `a` and multiply `b` by, so that they share each depth's size evenly."""
    a_peaks, b_peaks = (
        np.maximum(x.max(1, keepdims=True), -x.min(1, keepdims=True)) for x in (a, b)
    )
    tiny = np.finfo(np.float32).tiny
    a_peaks, b_peaks = (x / x.max(-1, keepdims=True).clip(tiny) for x in (a_peaks, b_peaks))
    return np.asarray(np.sqrt(a_peaks.clip(1e-4) / b_peaks.clip(1e-4)))


def _drive_wide(launch: Launch, a: Array, b: Array, *, dtype: str, **attrs: Any) -> Array:
    if attrs.get("unrounded") and "grids" not in attrs:
        return np.asarray(a @ b)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (
        np.broadcast_to(x, (*stack, *x.shape[-2:])).reshape(-1, *x.shape[-2:])
        for x in (a, b.swapaxes(-1, -2))
    )
    if "grids" in attrs:
        left, right = map(wide_products.own_operand, (a, b), attrs["grids"])
    else:
        balance = _balance(a, b)
        left, right = map(wide.quantise_rows, (a / balance, b * balance), attrs["bits"])
    sums = wide.multiply(launch, left, right, attrs["read_out"][1], resident=False)
    return wide_products.typed(sums, dtype).reshape(*stack, *sums.shape[1:])


OPS = {
    "MatMul": Op(_in_floats, _shape, Role.DRIVEN, quantise=_quantise, widen=_widen),
    "QMatMul": driven(
        _drive_int8, narrow_product, _lower_int8, "the host packs the second operand as weights"
    ),
    "WideMatMul": wide_products.wide_op(_drive_wide),
}
IMPORTS: dict[str, Converter] = {
    "Gemm": _import_gemm,
    "MatMul": _import_matmul,
    "com.microsoft.FusedMatMul": _import_fused_matmul,
}
