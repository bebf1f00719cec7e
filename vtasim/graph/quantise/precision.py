"""Choosing each layer's precision: by a mode, by the user's pins, or by measuring."""

from __future__ import annotations

import dataclasses
import difflib
import fnmatch
import warnings
from collections.abc import Collection, Mapping, Sequence

from vtasim.graph import interpreter
from vtasim.graph.accuracy import (
    MAX_LAYER_SAMPLES,
    Comparison,
    affordable,
    compare_layers,
    compare_outputs,
)
from vtasim.graph.errors import InputError
from vtasim.graph.ir import EXACT, FLOAT, HOST, INT8, PRECISIONS, Array, Graph, Node
from vtasim.graph.ops.own_integers import keep_on_device
from vtasim.graph.quantise.calibration import Calibration
from vtasim.graph.quantise.curves import POINTWISE
from vtasim.graph.quantise.fusion import fuse
from vtasim.graph.quantise.quantiser import quantise
from vtasim.graph.registry import OPS
from vtasim.isa import Config

MODES = ("auto", "fast", "exact")
#: The outputs are close if their norm, their worst value and their worst channel are within these.
_CLOSE, _CLOSE_PEAK, _CLOSE_CHANNEL = 0.05, 0.04, 0.25
#: Until they are close, a layer is widened if that costs little and its own error is above this,
_CHEAP = 0.005
#: or whatever it costs if its error is above this.
_RUINED = 0.25
#: If the cheap layers have less of the squared error than this, only those far off are widened.
_WORTHWHILE = 0.25
#: While the outputs are further away than this, the worst layers are widened whatever it costs.
_TOLERABLE = 0.15
#: A run of layers on the device with no more convolutions than this is cheap to break up.
_SHORT_RUN = 1
_ONLY_PRODUCTS = "above int8, only products are VTA's work"


def require_mode(mode: str) -> None:
    if mode not in MODES:
        raise InputError(f"the precision is {mode!r}; choose from {', '.join(MODES)}")


def _stays_on_host(node: Node) -> bool:
    return node.op == "Onnx" and node.label not in POINTWISE


def matched_pins(graph: Graph, pins: Mapping[str, str]) -> dict[str, str]:
    """By layer. A pin is a layer's name, or a pattern with `*`; a later one overrides."""
    names, matched = list(dict.fromkeys(node.name for node in graph.nodes)), dict[str, str]()
    hosted = set(names) - {node.name for node in graph.nodes if not _stays_on_host(node)}
    for pattern, choice in pins.items():
        if choice not in (*PRECISIONS, HOST):
            choices = ", ".join((*PRECISIONS, HOST))
            raise InputError(f"{pattern!r} is pinned to {choice!r}; choose from {choices}")
        found = (
            [pattern] if pattern in names else [n for n in names if fnmatch.fnmatchcase(n, pattern)]
        )
        if not found:
            near = difflib.get_close_matches(pattern, names, 1)
            hint = f"did you mean {near[0]!r}?" if near else "use a name from the table of layers"
            raise InputError(f"the model has no layer {pattern!r} to pin; {hint}")
        if choice != HOST and hosted.issuperset(found):
            warnings.warn(
                f"pinning {pattern!r} to {choice} does nothing, since onnxruntime runs it",
                stacklevel=3,
            )
        matched |= dict.fromkeys(found, choice)
    return matched


@dataclasses.dataclass
class Chooser:
    """`graph` is folded, and `pins` are by layer."""

    graph: Graph
    calibration: Calibration
    config: Config
    pins: Mapping[str, str]

    def quantised(self, usual: str, chosen: Mapping[str, str] | None = None) -> Graph:
        """With the `usual` precision for each product that is neither pinned nor `chosen`."""

        def assigned(node: Node) -> Node:
            pin = self.pins.get(node.name)
            if pin == HOST:
                return node.on_host("it is pinned to the host")
            precision = EXACT if node.attrs.get("whole") else pin or (chosen or {}).get(node.name)
            return dataclasses.replace(node, precision=precision or usual)

        def placed(node: Node) -> Node:
            if node.precision in (INT8, FLOAT) or OPS[node.op].widen:
                return node
            return node.on_host(node.reason or OPS[node.op].note or _ONLY_PRODUCTS)

        graph = dataclasses.replace(self.graph, nodes=[*map(assigned, self.graph.nodes)])
        graph = keep_on_device(graph, self.config)
        graph = dataclasses.replace(graph, nodes=[*map(placed, graph.nodes)])
        return quantise(fuse(graph, self.calibration, self.config), self.calibration, self.config)

    def measured(self, samples: Sequence[Mapping[str, Array]]) -> Graph:
        """Start from int8, and widen layers until the outputs are close to the float graph's."""
        chosen: dict[str, str] = {}
        quantised = self.quantised(INT8)
        if all(node.reason for node in quantised.nodes):
            return quantised
        samples = affordable(self.graph, samples)
        expected = [interpreter.run(self.graph, feed) for feed in samples]
        while True:
            actual = [interpreter.run(quantised, feed) for feed in samples]
            outputs = compare_outputs(self.graph, zip(expected, actual, strict=True)).values()
            if all(map(_is_close, outputs)):
                return quantised
            wider = self._widened(quantised, samples[:MAX_LAYER_SAMPLES], outputs, chosen)
            if not wider:
                return quantised
            chosen |= wider
            quantised = self.quantised(INT8, chosen)

    def _widened(
        self,
        quantised: Graph,
        samples: Sequence[Mapping[str, Array]],
        outputs: Collection[Comparison],
        chosen: Mapping[str, str],
    ) -> dict[str, str]:
        """The layers to move up one precision next."""
        errors = {
            node: own.severity
            for node, own in compare_layers(self.graph, quantised, samples).items()
            if node.name not in self.pins
            and node.op != "Kernel"  # Its owner wants it to run.
            and EXACT not in (node.precision, chosen.get(node.name))
        }
        cheap = _cheap_to_widen(quantised)
        squares = [error**2 for node, error in errors.items() if node in cheap]
        matter = sum(squares) > _WORTHWHILE * sum(error**2 for error in errors.values())
        needs_equal = any(output.is_whole for output in outputs)
        least = (0 if needs_equal else _CHEAP) if matter else _CLOSE
        picked = [n for n, error in errors.items() if error > (least if n in cheap else _RUINED)]
        if not picked and max(output.error for output in outputs) > _TOLERABLE:
            worst = max(errors.values(), default=0)
            picked = [n for n, error in errors.items() if error > max(worst / 2, _CHEAP)]
        return {
            node.name: PRECISIONS[PRECISIONS.index(chosen.get(node.name, INT8)) + 1]
            for node in picked
        }


def _is_close(output: Comparison) -> bool:
    if output.is_whole:
        return output.identical
    _, channel_error = output.worst_channel
    close = output.error <= _CLOSE and output.peak_error <= _CLOSE_PEAK
    return close and (channel_error or 0) <= _CLOSE_CHANNEL


def _cheap_to_widen(quantised: Graph) -> set[Node]:
    """The int8 layers whose tensors pass through the host anyway, or nearly so.

    Wide sums cost them no more cycles than their int8 epilogue does.
    """
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import, and seldom needed.

    layers = [node for node in quantised.nodes if node.precision == INT8]
    runs = DisjointSet(layers)
    makers = {node.output: node for node in layers if quantised.values[node.output].packed}
    for node in layers:
        for name in node.inputs:
            if name in makers:
                runs.merge(node, makers[name])
    short = (
        run for run in runs.subsets() if sum("groups" in node.attrs for node in run) <= _SHORT_RUN
    )
    return {node for run in short for node in run}
