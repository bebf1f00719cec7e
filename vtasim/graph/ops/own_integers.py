"""A pre-quantised model's layers, on a design that can keep their integers without the host.

Each is one float node, with the rounding after it, whose inputs lie on the model's own grids. On
the device an unsigned tensor is held as int8, with its zero point 128 lower.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from vtasim.compiler import RequantisedSum
from vtasim.graph.ir import EXACT, Array, Graph, Grid, Integers, Names, Node, Shape, along, as_image
from vtasim.graph.numeric import windows
from vtasim.graph.numeric.integer import requantise
from vtasim.graph.ops.op import (
    Converter,
    Lowered,
    Op,
    Role,
    image_settings,
    only_a_plan,
    window_settings,
)
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.quantise.quantiser import Quantiser, Stored

_NEEDED = {"requantise", "scale", "pad"}
_WINDOW = ("window", "strides", "pads", "dilations")
_SLIDING = ("strides", "pads", "dilations", "groups")
#: The factors of a sum have up to this many bits, so that two terms and their zeros fit in 32.
_FACTOR_BITS = 21
#: An input's distance from its zero point.
_LARGEST_INPUT = 255
#: A layer's products may fill half of the accumulator's range, and its bias the other half.
_LARGEST_TERM = 1 << 30


def integers_for(config: Config) -> Integers:
    """Where a model's own integers are kept on this design."""
    return Integers.ON_DEVICE if _NEEDED.issubset(config.extensions) else Integers.ON_HOST


def with_int8_weights(graph: Graph, config: Config) -> Graph:
    """uint8 weights less their zero point need nine bits, so each is split into two int8.

    Their layer reads its input twice, which doubles its work and spares it the host.
    """
    if integers_for(config) is not Integers.ON_DEVICE:
        return graph
    values, nodes = dict(graph.values), []
    names = Names(values)
    for node in graph.nodes:
        if (kernel := _split_kernel(node, graph)) is not None:
            x, twice = values[node.inputs[0]], names.unused(f"{node.name}.twice")
            values[twice] = x._replace(shape=(x.shape[0], 2 * x.shape[1], *x.shape[2:]))
            nodes.append(
                Node(node.name, "Concat", 2 * node.inputs, (twice,), {"axis": 1}, "Concat")
            )
            node = dataclasses.replace(node.changed(kernel=kernel), inputs=(twice,))
        nodes.append(node)
    return dataclasses.replace(graph, nodes=nodes, values=values)


def _split_kernel(node: Node, graph: Graph) -> Array | None:
    """None if the layer's weights fit int8 already, or if splitting them would not help."""
    if "steps" not in node.attrs or (node.attrs["steps"] <= 0).any():
        return None
    x, kernel = graph.values[node.inputs[0]], node.attrs["kernel"]
    reads_all_channels = node.attrs["groups"] == 1 if node.op == "Conv" else len(x.shape) == 2
    if not reads_all_channels or not _is_bytes(x.grid):
        return None
    steps = along(node.attrs["steps"], 0, kernel.ndim)
    weights = np.rint(kernel / steps)
    first = weights.clip(-128, 127)
    rest = weights - first
    if not rest.any() or not np.array_equal(rest, rest.clip(-128, 127)):
        return None
    return np.asarray(np.concatenate([first, rest], 1) * steps, kernel.dtype)


def keep_on_device(graph: Graph, config: Config) -> Graph:
    """With an "Own" node for each layer at `exact` that the device can do whole."""
    if integers_for(config) is not Integers.ON_DEVICE:
        return graph
    readers, outputs = graph.readers(), set(graph.outputs.values())
    values, nodes, absorbed = dict(graph.values), [], set[Node]()
    graph = dataclasses.replace(graph, values=values, nodes=graph.nodes)

    def only_reader(node: Node, op: str) -> Node | None:
        found = [] if node.output in outputs else readers[node.output]
        return found[0] if len(found) == 1 and found[0].op == op else None

    for node in graph.nodes:
        if node in absorbed:
            continue
        grids = [values[name].grid for name in node.inputs]
        clip = only_reader(node, "Clip")
        snap = only_reader(clip or node, "Snap")
        grid = snap.attrs["grid"] if snap else None
        if node.op in _MOVING and not snap:
            clip, grid = None, grids[0]
        usable = (
            node.precision == EXACT and node.op in _RULES and all(map(_is_bytes, [*grids, grid]))
        )
        if usable and _fits(node, graph, grid, clip):
            merged = [each for each in (clip, snap) if each]
            absorbed.update(merged)
            last = (merged or [node])[-1]
            values[last.output] = values[last.output]._replace(grid=grid)
            attrs = {"layer": node, "bounds": (clip or node).bounds}
            label = f"{node.label}+{clip.label}" if clip else node.label
            node = Node(node.name, "Own", node.inputs, last.outputs, attrs, label, "", EXACT)
        nodes.append(node)
    return dataclasses.replace(graph, nodes=nodes)


def _is_bytes(grid: Grid | None) -> bool:
    return bool(grid and grid.scale.size == 1 and grid.most - grid.least == 255)


def _fits(node: Node, graph: Graph, grid: Grid | None, clip: Node | None) -> bool:
    assert grid
    shape, inputs = graph.shape(node.output), [graph.values[name] for name in node.inputs]
    if any(name in graph.constants for name in node.inputs):
        return False
    if node.op in _MOVING:
        same = all(v.grid and _on_device(v.grid) == _on_device(grid) for v in inputs)
        if node.op == "Concat":
            same &= node.attrs["axis"] == 1 and 2 <= len(shape) <= 4
        return same and not clip
    if node.op == "Add":
        return 2 <= len(shape) <= 4 and all(value.shape == shape for value in inputs)
    if node.op == "AveragePool":
        return True
    if "steps" not in node.attrs or node.attrs.get("whole") or (node.attrs["steps"] <= 0).any():
        return False
    if not np.isfinite(node.attrs["bias"]).all():
        return False
    kernel = node.attrs["kernel"]
    weights = np.rint(kernel / along(node.attrs["steps"], 0, kernel.ndim))
    largest = np.abs(weights).reshape(len(weights), -1).sum(1).max() * _LARGEST_INPUT
    return bool(weights.min() >= -128 and weights.max() <= 127 and largest < _LARGEST_TERM)


def _on_device(grid: Grid) -> tuple[float, int]:
    """Its scale, and its zero point as int8."""
    return grid.scale.item(), int(grid.zero.item() - grid.least - 128)


def _integers(layer: Node, x: Stored) -> tuple[Array, Array, Array]:
    """The weights, a bias that also cancels the input's zero point, and one step of each sum.

    A dead channel's weights are so small that its bias can fill 32 bits. Coarser steps make room,
    and what they round away is far below a step of the output.
    """
    kernel, steps = layer.attrs["kernel"], layer.attrs["steps"].astype(float)
    bias = layer.attrs["bias"] / (steps * x.scales[0])
    coarser = 2 ** np.ceil(np.log2(np.maximum(np.abs(bias) / _LARGEST_TERM, 1)))
    weights = np.rint(kernel / along(steps * coarser, 0, kernel.ndim)).astype(np.int64)
    offsets = x.zero * weights.reshape(len(weights), -1).sum(1)
    return weights, np.rint(bias / coarser) - offsets, steps * coarser * x.scales[0]


def _emit(q: Quantiser, node: Node) -> None:
    layer = node.attrs["layer"]
    _RULES[layer.op](q, node, layer)


def _input(q: Quantiser, name: str, shape: Shape | None = None) -> Stored:
    grid = q.graph.values[name].grid
    assert grid
    return q.on_own_grid(name, shape or as_image(q.graph.shape(name)), *_on_device(grid))


def _output(q: Quantiser, node: Node, shape: Shape) -> tuple[Stored, dict[str, int]]:
    """Its tensor, and the settings of the records that put results on its grid."""
    grid = q.graph.values[node.output].grid
    assert grid
    scale, zero = _on_device(grid)
    low, high = (np.rint(np.divide(node.attrs["bounds"], scale)) + zero).clip(-128, 127)
    out = q.store_own(node.output, shape, scale, zero)
    return out, {"zero_point": zero, "low": int(low), "high": int(high)}


def _weighted(q: Quantiser, node: Node, layer: Node) -> None:
    name, logical = node.inputs[0], q.graph.shape(node.inputs[0])
    shape, attrs = as_image(q.graph.shape(node.output)), dict[str, Any]()
    if layer.op == "Dense":
        rows, stored = math.prod(logical[:-1]), q.own.get(name)
        flat = stored and stored.shape[0] == rows  # Whole images are flattened where they lie.
        x = _input(q, name, stored.shape if stored and flat else (rows, logical[-1], 1, 1))
        shape = (rows, len(layer.attrs["kernel"]), 1, 1)
    else:
        x = _input(q, name)
        attrs = {key: layer.attrs[key] for key in _SLIDING} | {"pad_value": x.zero}
    out, rounding = _output(q, node, shape)
    weights, bias, steps = _integers(layer, x)
    multipliers = steps / out.scales[0]
    attrs |= {"kernel": weights.astype(np.int8), "bias": bias.astype(np.int32), **rounding}
    q.emit(node, f"Q{layer.op}", [x], out, **attrs, multipliers=multipliers.astype(np.float32))


def _sum(q: Quantiser, node: Node, layer: Node) -> None:
    inputs = [_input(q, name) for name in node.inputs]
    out, rounding = _output(q, node, as_image(q.graph.shape(node.output)))
    ratios = [float(x.scales[0]) / float(out.scales[0]) for x in inputs]
    if layer.op == "Add":
        multiplier = 2.0 ** (math.frexp(max(ratios))[1] - _FACTOR_BITS)
        factors, taps = tuple(round(ratio / multiplier) for ratio in ratios), 1
        window = {"window": (1, 1), "strides": (1, 1), "pads": (0,) * 4, "dilations": (1, 1)}
    else:
        multiplier = float(np.float32(ratios[0] / layer.attrs["divisor"]))
        factors, taps = (1,), math.prod(layer.attrs["window"])
        window = {key: layer.attrs[key] for key in _WINDOW}
    bias = -taps * sum(factor * x.zero for factor, x in zip(factors, inputs, strict=True))
    attrs = {"factors": factors, "multiplier": multiplier, "pad_value": inputs[0].zero}
    q.emit(node, "QSum", inputs, out, **attrs, bias=bias, **rounding, **window)


def _move(q: Quantiser, node: Node, layer: Node) -> None:
    if layer.op in ("Concat", "Reshape") and q.own.keys().isdisjoint(node.inputs):
        q.add_on_floats(dataclasses.replace(layer, outputs=node.outputs).on_host(_ON_HOST))
        return
    if layer.op == "Reshape":
        q.own[node.output] = q.own[node.inputs[0]]
        return
    inputs = [_input(q, name) for name in node.inputs]
    out, _ = _output(q, node, as_image(q.graph.shape(node.output)))
    kept = {"MaxPool": _WINDOW, "Upsample": ("factors",), "Channels": ("start", "stop")}
    attrs = {key: layer.attrs[key] for key in kept.get(layer.op, ())}
    q.emit(node, f"Q{layer.op}", inputs, out, **attrs)


def _requantised_sum(
    *inputs: Array, factors: Shape, multiplier: float, pad_value: int, bias: int, **attrs: Any
) -> Array:
    window = {key: attrs.pop(key) for key in _WINDOW}
    taps = math.prod(window["window"])
    # Taking the pad value off makes the pads zeros, which is what `sum_pool` adds.
    sums = (windows.sum_pool(x.astype(np.int64) - pad_value, **window) for x in inputs)
    total = sum(
        factor * (each + taps * pad_value) for factor, each in zip(factors, sums, strict=True)
    )
    return requantise(np.asarray(total + bias), np.array(multiplier, np.float32), **attrs)


def _lower_sum(node: Node, graph: Graph, config: Config) -> Lowered:
    attrs = node.attrs
    operator = RequantisedSum(
        **image_settings(node, graph),
        **window_settings(attrs["window"], attrs["strides"], attrs["pads"]),
        channels=graph.shape(node.output)[1],
        scales=attrs["factors"],
        pad_value=attrs["pad_value"],
    )
    task = dataclasses.replace(operator, scales=tuple(range(1, len(node.inputs) + 1)), pad_value=0)
    record = {key: attrs[key] for key in ("bias", "zero_point", "low", "high")}
    constants = operator.parameters(attrs["multiplier"], **record)
    return Lowered(operator, task, operator.sources, lambda: constants)


_ON_HOST = "its input is on the host already"
#: They only move or pick values, so their outputs lie on their inputs' grid.
_MOVING = ("Channels", "Concat", "MaxPool", "Reshape", "Upsample")
_RULES: dict[str, Callable[[Quantiser, Node, Node], None]] = {
    **dict.fromkeys(("Conv", "Dense"), _weighted),
    **dict.fromkeys(("Add", "AveragePool"), _sum),
    **dict.fromkeys(_MOVING, _move),
}
OPS = {
    "Own": Op(only_a_plan, role=Role.DRIVEN, widen=_emit),
    "QSum": Op(_requantised_sum, lower=_lower_sum),
}
IMPORTS: dict[str, Converter] = {}
