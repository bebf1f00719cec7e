"""Rewriting a fused float graph in integers, with conversions where tensors change sides.

Each operator's own rule, in `graph.ops`, does its part through a `Quantiser`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vtasim.graph.ir import INT8, Array, Graph, Grid, Names, Node, Shape, Value, along, as_image
from vtasim.graph.numeric.integer import INT8_MAX
from vtasim.graph.ops.op import Role
from vtasim.graph.quantise.calibration import Calibration
from vtasim.graph.quantise.rescaling import SCALE_FREE
from vtasim.graph.registry import OPS
from vtasim.isa import Config

#: A tensor with no larger magnitude was all zeros in calibration.
_SILENT = 1e-30


class Stored(NamedTuple):
    """A float tensor's int8 form: its values in the same order, as NCHW, with channel scales.

    `uniform` says that the scales are equal by design, so that which operators a model gets does
    not depend on its calibration.
    """

    name: str
    shape: Shape
    scales: Array
    uniform: bool
    zero: int = 0


def quantise(graph: Graph, calibration: Calibration, config: Config) -> Graph:
    quantiser = Quantiser(graph, calibration, config)
    for node in graph.nodes:
        op = OPS[node.op]
        if node.reason:
            quantiser.add_on_floats(node)
        else:
            rule = op.quantise if node.precision == INT8 else op.widen
            assert rule
            rule(quantiser, node)
    for name in graph.outputs.values():
        quantiser.to_host(name)
    return quantiser.result.pruned()


class Quantiser:
    def __init__(self, graph: Graph, calibration: Calibration, config: Config) -> None:
        self.graph, self.calibration, self.config = graph, calibration, config
        self.result = dataclasses.replace(graph, nodes=[], values=dict(graph.values))
        self.stored: dict[str, Stored] = {}
        #: The tensors that lie in device memory on a pre-quantised model's own grid.
        self.own: dict[str, Stored] = {}
        self._on_host = {*graph.inputs, *graph.constants}
        self._names, self._readers = Names(self.result.values), graph.readers()
        self._read_on_device = self._find_read_on_device()
        self._peaks = self._find_peaks()

    def _find_peaks(self) -> dict[str, float]:
        """The range of each tensor that VTA touches."""
        graph, peaks = self.graph, dict[str, float]()
        for node in reversed(graph.nodes):
            for name in () if node.reason else (*node.outputs, *node.inputs):
                value = graph.values[name]
                if value.dtype != "float32" or peaks.get(name):
                    continue
                if value.grid:
                    peaks[name] = float(np.abs(value.grid.bounds).max())
                elif (peak := self.calibration.of(name).peak) > _SILENT:
                    peaks[name] = peak
                else:  # A range of its own could swamp what it is joined to.
                    is_factor = OPS[node.op].role in (Role.LAYER, Role.DRIVEN)
                    joined = not is_factor or (name in node.inputs[1:] and "kernel" in node.attrs)
                    peaks[name] = peaks.get(node.output, 0.0) if joined else 0.0
        return peaks

    def scale(self, name: str) -> float:
        """One scale for a whole tensor."""
        return (self._peaks[name] or 1.0) / INT8_MAX

    def output_scales(self, node: Node, shape: Shape) -> tuple[Array, bool]:
        """A scale for each channel, and whether they are uniform."""
        name, scale = node.output, self.scale(node.output)
        is_image = len(self.graph.shape(name)) > 2 and node.op != "Dense"
        if not is_image or node.bounds not in SCALE_FREE:
            return np.full(shape[1], scale), True
        seen = self.calibration.of(name)
        return scale * seen.channel_shares(min(seen.peak / (scale * INT8_MAX), 1)), False

    def _find_read_on_device(self) -> set[str]:
        found: set[str] = set()
        for node in reversed(self.graph.nodes):
            packed = node.precision == INT8 and OPS[node.op].role is not Role.DRIVEN
            if packed and (node.op != "Reshape" or node.output in found):
                found.update(node.inputs)
        return found

    def is_for_host(self, name: str) -> bool:
        """Whether no node reads the tensor from device memory, and the model gives it no range."""
        return name not in self._read_on_device and not self.graph.values[name].grid

    def can_be_unsigned(self, node: Node) -> bool:
        """Whether its output is never negative, and all its readers can take a zero point."""
        if not {"requantise", "scale", "pad"}.issubset(self.config.extensions):
            return False
        readers = self._readers[node.output]
        return (
            node.bounds[0] == 0
            and "slope" not in node.attrs
            and node.output not in self.graph.outputs.values()
            and all(
                reader.op in ("Conv", "Dense")
                and (reader.precision, reader.reason) == (INT8, "")
                and "slope" not in reader.attrs
                for reader in readers
            )
        )

    def add_on_floats(self, node: Node) -> None:
        for name in node.inputs:
            self.to_host(name)
        self.result.nodes.append(node)
        self._on_host.update(node.outputs)

    def drive(
        self, node: Node, op: str, precision: str, outputs: Sequence[str] = (), /, **attrs: Any
    ) -> None:
        """Add an integer operator that takes the host's floats, and gives floats."""
        changes: dict[str, Any] = {"op": op, "precision": precision, "attrs": attrs}
        self.add_on_floats(
            dataclasses.replace(node, outputs=tuple(outputs or node.outputs), **changes)
        )

    def to_host(self, name: str) -> None:
        if name not in self._on_host:
            stored = self.stored.get(name) or self.own[name]
            attrs: dict[str, Any] = {
                "shape": self.graph.shape(name),
                "scales": stored.scales.astype(np.float32),
            }
            attrs |= {"zero": stored.zero} if stored.zero else {}
            reason = "the host works in floats"
            self.result.nodes.append(
                Node(name, "Dequantise", (stored.name,), (name,), attrs, "dequantise", reason)
            )
            self._on_host.add(name)

    def to_device(self, name: str, shape: Shape | None = None) -> Stored:
        shape = shape or as_image(self.graph.shape(name))
        if name in self.stored and self.stored[name].shape == shape:
            return self.stored[name]
        self.to_host(name)
        stored = self.store(name, shape, np.full(shape[1], self.scale(name)), uniform=True)
        attrs = {"shape": shape, "scales": stored.scales.astype(np.float32)}
        self.result.nodes.append(
            Node(name, "Quantise", (name,), (stored.name,), attrs, "quantise", "VTA works in int8")
        )
        return stored

    def store(self, name: str, shape: Shape, scales: Array, uniform: bool, zero: int = 0) -> Stored:
        """A new int8 tensor in device memory, for the float tensor `name`."""
        self.stored[name] = self._declare(name, shape, scales, uniform, zero)
        return self.stored[name]

    def on_own_grid(self, name: str, shape: Shape, scale: float, zero: int) -> Stored:
        """`to_device` for a tensor whose values all lie on this grid, so that none is rounded."""
        if name in self.own and self.own[name].shape == shape:
            return self.own[name]
        self.to_host(name)
        stored = self.store_own(name, shape, scale, zero)
        attrs = {"shape": shape, "scales": stored.scales.astype(np.float32), "zero": zero}
        self.result.nodes.append(
            Node(name, "Quantise", (name,), (stored.name,), attrs, "quantise", "VTA works in int8")
        )
        return stored

    def store_own(self, name: str, shape: Shape, scale: float, zero: int) -> Stored:
        self.own[name] = self._declare(name, shape, np.full(shape[1], scale), True, zero)
        return self.own[name]

    def _declare(self, name: str, shape: Shape, scales: Array, uniform: bool, zero: int) -> Stored:
        stored = Stored(self._names.unused(f"{name}.int8"), shape, scales, uniform, zero)
        grid = Grid(along(scales.astype(np.float32), 1, 4), np.array(zero, np.int8))
        self.result.values[stored.name] = Value(shape, "int8", grid, packed=True, source=name)
        return stored

    def alias(self, name: str, source: str) -> None:
        self.stored[name] = self.stored[source]

    def emit(self, node: Node, op: str, inputs: list[Stored], out: Stored, /, **attrs: Any) -> None:
        names = tuple(stored.name for stored in inputs)
        grid = self.graph.values[node.output].grid
        rescales = "low" in attrs or op == "QAveragePool"
        bounds = np.clip(grid.bounds, *node.bounds) if grid else node.bounds
        if node.precision == INT8 and rescales and tuple(bounds) not in SCALE_FREE:
            # At an end of int8, only these tell the model's own clip from saturation.
            attrs["limits"] = tuple(bound / out.scales + out.zero for bound in bounds)
        self.result.nodes.append(
            Node(node.name, op, names, (out.name,), attrs, node.label, "", node.precision)
        )

    def keep_scales(self, node: Node, op: str, /, **attrs: Any) -> None:
        """Add an integer operator that only moves or picks the values of an image."""
        x = self.to_device(node.inputs[0])
        out = self.store(node.output, as_image(self.graph.shape(node.output)), x.scales, x.uniform)
        self.emit(node, op, [x], out, **attrs)
