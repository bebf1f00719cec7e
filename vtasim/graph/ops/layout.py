"""The operators that only move values."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from vtasim.compiler import Concat, Upsample
from vtasim.graph.errors import require
from vtasim.graph.ir import Array, Graph, Node, Shape, as_image
from vtasim.graph.numeric import windows
from vtasim.graph.ops.op import Converter, Lowered, Op, Role, image_settings, pairs
from vtasim.graph.runtime.onnx_runtime import run_node
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder
    from vtasim.graph.quantise.quantiser import Quantiser

_REARRANGES = "it rearranges values out of VTA's packed layout"


def _import_constant(b: Builder) -> str | list[str]:
    return b.constant(b.attrs["value"]) if "value" in b.attrs else b.on_host()


def _import_shape(b: Builder) -> str:
    return b.constant(b.shape[b.attrs.get("start") : b.attrs.get("end")], "int64")


def _import_reshape(b: Builder) -> str:
    """Reshape, Flatten, Squeeze and Unsqueeze, to whatever shape onnxruntime gives."""
    (result,) = b.on_host()
    value = b.graph.values[result]
    return b.reshape(b.x, value.shape) if value.fixed and 0 not in value.shape else result


def _import_transpose(b: Builder) -> str:
    order = b.attrs.get("perm", range(len(b.shape))[::-1])
    require(sorted(order) == [*range(len(b.shape))], f"{list(order)} is no order of its axes")
    return b.transpose(b.x, order)


def _import_pad(b: Builder) -> str:
    """Zeros around an image are worth recognising, since a convolution can absorb them."""
    (result,) = b.on_host(_REARRANGES)
    if any(name not in b.graph.constants for name in b.inputs[1:] if name) or b.given(3):
        return result
    pads, rank = b.setting(1, "pads"), len(b.shape)
    before, after = tuple(pads[:rank]), tuple(pads[rank:])
    zeros = b.attrs.get("mode", "constant") == "constant" and not np.any(b.setting(2, "value", 0))
    if zeros and rank > 2 and min(pads) >= 0 and not any(before[:2] + after[:2]):
        b.recognise(result, "Pad", pads=(*before[-2:], *after[-2:]))
        if b.dtype(b.x) == "float32":  # Zero lies on every grid.
            b.moved(b.x, result)
    return result


def _import_concat(b: Builder) -> str:
    axis = b.axis(b.attrs["axis"])
    parts = [name for name in b.inputs if 0 not in b.graph.shape(name)] or [b.x]
    return parts[0] if len(parts) == 1 else b.add("Concat", *parts, axis=axis)


def _concat_shape(*parts: Shape, axis: int) -> Shape:
    rests = {(len(part), part[:axis], part[axis + 1 :]) for part in parts}
    require(len(rests) == 1, f"the shapes may differ only on axis {axis}")
    return (*parts[0][:axis], sum(part[axis] for part in parts), *parts[0][axis + 1 :])


def _concat_obstacle(node: Node, graph: Graph) -> str:
    if not 2 <= len(graph.shape(node.output)) <= 4:
        return "VTA's tensors have two to four axes"
    return "" if node.attrs["axis"] == 1 else "VTA concatenates only along channels"


def _quantise_concat(q: Quantiser, node: Node) -> None:
    parts = [q.to_device(name) for name in node.inputs]
    scales = np.concatenate([part.scales for part in parts])
    out = q.store(node.output, as_image(q.graph.shape(node.output)), scales, uniform=False)
    q.emit(node, "QConcat", parts, out)


def _lower_concat(node: Node, graph: Graph, config: Config) -> Lowered:
    channels = tuple(graph.shape(name)[1] for name in node.inputs)
    operator = Concat(**image_settings(node, graph), channels=channels)
    return Lowered(operator, operator, list(operator.sources))


def _import_resize(b: Builder) -> str:
    """Whether it repeats whole pixels is found by trying it, whatever its many settings say."""
    if b.given(3) and 0 in b.graph.shape(b.inputs[3]):  # onnxruntime takes that for given sizes.
        b = dataclasses.replace(b, inputs=b.inputs[:3])
    (result,) = b.on_host("VTA resizes only by repeating pixels")
    graph, new = b.graph, b.graph.shape(result)
    if result in graph.constants or len(new) != 4 or b.dtype(b.x) != "float32":
        return result
    node, factors = graph.nodes[-1], (new[2] // b.shape[2], new[3] // b.shape[3])
    if any(name not in graph.constants for name in node.inputs[1:]):
        return result
    trial = np.random.default_rng(0).random(b.shape, np.float32)
    (resized,) = run_node(trial, *map(graph.constants.get, node.inputs[1:]), **node.attrs)
    if np.array_equal(resized, windows.upsample(trial, factors)):
        return b.add("Upsample", b.x, factors=factors)
    return result


def _lower_upsample(node: Node, graph: Graph, config: Config) -> Lowered:
    factors = pairs("factor", node.attrs["factors"])
    channels = graph.shape(node.output)[1]
    operator = Upsample(**image_settings(node, graph), channels=channels, **factors)
    return Lowered(operator, operator, list(operator.sources))


def _concatenate(*parts: Array, axis: int = 1) -> Any:
    return np.concatenate(parts, axis)


OPS = {
    "Concat": Op(_concatenate, _concat_shape, Role.GLUE, _concat_obstacle, _quantise_concat),
    "Pad": Op(run_node, note=_REARRANGES),
    "Reshape": Op(
        lambda x, shape: x.reshape(shape),
        lambda x, shape: shape,
        Role.GLUE,
        quantise=lambda q, node: q.alias(node.output, node.inputs[0]),
    ),
    "Transpose": Op(
        lambda x, order: x.transpose(order),
        lambda x, order: tuple(x[axis] for axis in order),
        note=_REARRANGES,
    ),
    "Upsample": Op(
        windows.upsample,
        lambda x, factors: (*x[:2], x[2] * factors[0], x[3] * factors[1]),
        Role.WINDOW,
        quantise=lambda q, node: q.keep_scales(node, "QUpsample", **node.attrs),
    ),
    "QConcat": Op(_concatenate, lower=_lower_concat),
    "QUpsample": Op(windows.upsample, lower=_lower_upsample),
}
IMPORTS: dict[str, Converter] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _import_reshape),
    "Concat": _import_concat,
    "Constant": _import_constant,
    "Dropout": lambda b: b.x,
    "Identity": lambda b: b.x,
    "Pad": _import_pad,
    "Resize": _import_resize,
    "Shape": _import_shape,
    "Size": lambda b: b.constant(math.prod(b.shape), "int64"),
    "Transpose": _import_transpose,
    "Upsample": _import_resize,
}
