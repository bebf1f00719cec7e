"""Rewriting a fused float graph as int8 layers, with conversions where tensors change sides."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vtasim.compiler.lang import MAX_SHIFT
from vtasim.graph.errors import ModelError
from vtasim.graph.ir import Array, Graph, Node, Shape, Value, as_image, unused_name
from vtasim.graph.quantise.calibration import Statistics
from vtasim.graph.quantise.fusion import PIXELWISE, UNBOUNDED, bounds_of
from vtasim.graph.quantise.rescaling import (
    INT8_MAX,
    integer_bounds,
    quantise_ratios,
    quantise_weights,
)

#: Clips that mean the same whatever each channel's scale.
_SCALE_FREE = (UNBOUNDED, (0, math.inf))


class _Stored(NamedTuple):
    """A float tensor's int8 form: its values in the same order, as NCHW, with channel scales.

    `uniform` says that the scales are equal by design, so that which operators a model gets does
    not depend on its calibration.
    """

    name: str
    shape: Shape
    scales: Array
    uniform: bool


def quantise(graph: Graph, statistics: Mapping[str, Statistics]) -> Graph:
    quantiser = _Quantiser(graph, statistics)
    for node in graph.nodes:
        quantiser.add(node)
    for name in graph.outputs.values():
        quantiser.to_host(name)
    return quantiser.result.pruned()


class _Quantiser:
    def __init__(self, graph: Graph, statistics: Mapping[str, Statistics]) -> None:
        self.graph, self.statistics = graph, statistics
        self.result = dataclasses.replace(graph, nodes=[], values=dict(graph.values), ranges={})
        self.on_host = {*graph.inputs, *graph.constants}
        self.stored: dict[str, _Stored] = {}
        self.rules: dict[str, Callable[[Node], None]] = {
            "Add": self._add,
            "AveragePool": self._average_pool,
            "Clip": self._clip,
            "Concat": self._concat,
            "Conv": self._linear,
            "ConvTranspose": self._linear,
            "Dense": self._linear,
            "MatMul": self._matmul,
            "MaxPool": self._keeping_scales,
            "Reshape": self._reshape,
            "Scan": self._scan,
            "Upsample": self._keeping_scales,
        }

    def add(self, node: Node) -> None:
        if node.reason:
            self._add_on_floats(node)
        else:
            self.rules[node.op](node)

    def _add_on_floats(self, node: Node) -> None:
        for name in node.inputs:
            self.to_host(name)
        self.result.nodes.append(node)
        self.on_host.update(node.outputs)

    def to_host(self, name: str) -> None:
        if name not in self.on_host:
            stored = self.stored[name]
            attrs = {"shape": self.graph.shape(name), "scales": stored.scales.astype(np.float32)}
            reason = "the host works in floats"
            self.result.nodes.append(
                Node(name, "Dequantise", (stored.name,), (name,), attrs, "dequantise", reason)
            )
            self.on_host.add(name)

    def _to_device(self, name: str, shape: Shape | None = None) -> _Stored:
        shape = shape or as_image(self.graph.shape(name))
        if name in self.stored and self.stored[name].shape == shape:
            return self.stored[name]
        self.to_host(name)
        stored = self._new(name, shape, np.full(shape[1], self._scale(name)), uniform=True)
        attrs = {"shape": shape, "scales": stored.scales.astype(np.float32)}
        self.result.nodes.append(
            Node(name, "Quantise", (name,), (stored.name,), attrs, "quantise", "VTA works in int8")
        )
        return stored

    def _new(self, name: str, shape: Shape, scales: Array, uniform: bool) -> _Stored:
        stored = _Stored(unused_name(f"{name}.int8", self.result.values), shape, scales, uniform)
        self.result.values[stored.name] = Value(shape, "int8")
        self.stored[name] = stored
        return stored

    def _emit(self, node: Node, op: str, inputs: list[_Stored], out: _Stored, **attrs: Any) -> None:
        names = tuple(stored.name for stored in inputs)
        self.result.nodes.append(Node(node.name, op, names, (out.name,), attrs, node.label))

    def _scale(self, name: str, bounds: tuple[float, float] = UNBOUNDED) -> float:
        """One scale for a whole tensor."""
        if name in self.graph.ranges:
            low, high = np.clip(self.graph.ranges[name], *bounds)
            return float(max(-low / 128, high / INT8_MAX)) or 1.0
        peak = self.statistics[name].peak
        if not peak < 1e30:
            raise ModelError(
                f"tensor {name!r} reaches {peak} in floating point, so it cannot be quantised; "
                "check the weights, and the scaling of the inputs"
            )
        return (peak if peak > 1e-30 else 1.0) / INT8_MAX

    def _output_scales(self, node: Node, shape: Shape) -> tuple[Array, bool]:
        name, bounds = node.output, bounds_of(node)
        scale, logical = self._scale(name, bounds), self.graph.shape(name)
        is_image = len(logical) > 2 and node.op != "Dense"
        if not is_image or name in self.graph.ranges or bounds not in _SCALE_FREE:
            return np.full(shape[1], scale), True
        return scale * self.statistics[name].channel_shares(), False

    def _linear(self, node: Node) -> None:
        attrs, source = dict(node.attrs), node.inputs[0]
        kernel, logical = attrs["kernel"], self.graph.shape(source)
        if node.op == "Dense":
            rows = math.prod(logical[:-1])
            x = self.stored.get(source)
            if not x or x.shape[0] != rows:  # Otherwise whole images are flattened where they lie.
                x = self._to_device(source, (rows, logical[-1], 1, 1))
            shape: Shape = (rows, len(kernel), 1, 1)
            scales = x.scales.repeat(math.prod(x.shape[2:]))
        else:
            x, shape = self._to_device(source), as_image(self.graph.shape(node.output))
            scales = x.scales
        residual = [self._to_device(name, shape) for name in node.inputs[1:]]

        def per_weight(vector: Array) -> Array:
            groups = vector.astype(np.float32).reshape(-1, kernel.shape[1])
            return groups if len(groups) == 1 else groups.repeat(len(kernel) // len(groups), 0)

        means = None
        if node.op == "Conv" or (node.op == "Dense" and len(logical) == 2):
            means = per_weight(self.statistics[source].means / scales)
        wanted, uniform = self._output_scales(node, shape)
        integers, scales = quantise_weights(
            kernel.reshape(*kernel.shape[:2], -1) * per_weight(scales)[:, :, None],
            attrs["bias"],
            wanted,
            adjustable=not uniform,
            input_means=means,
            residual_scales=residual[0].scales if residual else None,
        )
        attrs |= integers | integer_bounds(bounds_of(node), scales[0])
        attrs["kernel"] = attrs["kernel"].reshape(kernel.shape)
        out = self._new(node.output, shape, scales, uniform)
        self._emit(node, f"Q{node.op}", [x, *residual], out, **attrs)

    def _by_convolution(self, node: Node) -> None:
        """An add or a clip of tensors with scales per channel, which only weights can level."""
        channels = self.graph.shape(node.output)[1]
        identity = {"kernel": np.ones((channels, 1, 1, 1), "f"), "bias": np.zeros(channels, "f")}
        attrs = {**node.attrs, **identity, **PIXELWISE, "groups": channels}
        self._linear(dataclasses.replace(node, op="Conv", attrs=attrs))

    def _add(self, node: Node) -> None:
        first = self.stored.get(node.inputs[0]) or self._to_device(node.inputs[0])
        inputs = [self._to_device(name, first.shape) for name in node.inputs]
        if not all(x.uniform for x in inputs):
            self._by_convolution(node)
            return
        scale = self._scale(node.output, bounds_of(node))
        factors, shift, growth = quantise_ratios([x.scales[0] / scale for x in inputs])
        out = self._new(node.output, first.shape, np.full(first.shape[1], scale * growth), True)
        bounds = integer_bounds(bounds_of(node), scale * growth)
        self._emit(node, "QElementwise", inputs, out, factors=factors, shift=shift, **bounds)

    def _clip(self, node: Node) -> None:
        x = self.stored.get(node.inputs[0]) or self._to_device(node.inputs[0])
        if bounds_of(node) not in _SCALE_FREE:
            self._add(node)  # Of one term.
            return
        out = self._new(node.output, x.shape, x.scales, x.uniform)
        bounds = integer_bounds(bounds_of(node), 1)
        self._emit(node, "QElementwise", [x], out, factors=(1,), shift=0, **bounds)

    def _keeping_scales(self, node: Node) -> None:
        x = self._to_device(node.inputs[0])
        out = self._new(node.output, as_image(self.graph.shape(node.output)), x.scales, x.uniform)
        self._emit(node, f"Q{node.op}", [x], out, **node.attrs)

    def _average_pool(self, node: Node) -> None:
        """Means are smaller than peaks, so the output gets finer steps than the input."""
        x, attrs = self._to_device(node.inputs[0]), dict(node.attrs)
        count, taps = float(attrs.pop("counts").max()), math.prod(attrs["window"])
        shape = as_image(self.graph.shape(node.output))
        wanted, _ = self._output_scales(node, shape)
        seen = self.statistics[node.output].peaks / INT8_MAX
        gain = (x.scales / np.maximum(np.minimum(wanted, x.scales), seen)).min()
        (factor,), shift, growth = quantise_ratios([gain / count])
        while factor * taps > 1 << 23 and factor > 1:  # The sum must fit the accumulator.
            factor, shift, growth = factor // 2, shift - 1, growth * factor / (factor // 2 * 2)
        out = self._new(node.output, shape, x.scales * growth / gain, x.uniform)
        self._emit(node, "QAveragePool", [x], out, factor=factor, shift=shift, **attrs)

    def _concat(self, node: Node) -> None:
        parts = [self._to_device(name) for name in node.inputs]
        scales = np.concatenate([part.scales for part in parts])
        out = self._new(node.output, as_image(self.graph.shape(node.output)), scales, False)
        self._emit(node, "QConcat", parts, out)

    def _reshape(self, node: Node) -> None:
        self.stored[node.output] = self.stored[node.inputs[0]]

    def _matmul(self, node: Node) -> None:
        a_scale, b_scale, scale = map(self._scale, (*node.inputs, node.output))
        # The three scales must differ by a power of two; the output's gives way.
        shift = min(max(math.ceil(math.log2(scale / a_scale / b_scale)), 0), 2 * MAX_SHIFT)
        columns = self.graph.shape(node.output)[-1]
        attrs = {
            "a_scale": a_scale,
            "b_scale": b_scale,
            "scale": a_scale * b_scale * 2**shift,
            "bias": np.full(columns, (1 << shift) // 2, np.int32),
            "shifts": np.full(columns, min(shift, MAX_SHIFT), np.int32),
            "shift": max(shift - MAX_SHIFT, 0),
        }
        self._add_on_floats(dataclasses.replace(node, op="QMatMul", attrs=attrs))

    def _scan(self, node: Node) -> None:
        states, _, _, products = node.outputs
        peaks = [self.statistics[name].peak for name in (states, node.inputs[2])]
        hidden_scale, kernel = (max(peaks) or 1.0) / INT8_MAX, node.attrs["kernel"]
        integers, scales = quantise_weights(
            kernel[:, :, None] * np.float32(hidden_scale),
            np.zeros(len(kernel)),
            np.full(len(kernel), self._scale(products)),
            adjustable=False,
        )
        attrs = {**node.attrs, **integers, "hidden_scale": hidden_scale, "scale": float(scales[0])}
        attrs["kernel"] = attrs["kernel"][:, :, 0]
        self._add_on_floats(
            dataclasses.replace(node, op="QScan", outputs=node.outputs[:3], attrs=attrs)
        )
