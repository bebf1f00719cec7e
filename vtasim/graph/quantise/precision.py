"""Giving each layer its precision: by a mode, by the user's pins, or as `widening` has found."""

from __future__ import annotations

import dataclasses
import difflib
import fnmatch
import warnings
from collections.abc import Mapping

from vtasim.graph.errors import InputError
from vtasim.graph.ir import EXACT, FLOAT, HOST, INT8, PRECISIONS, WIDE, Graph, Node
from vtasim.graph.ops.own_integers import keep_on_device
from vtasim.graph.quantise.calibration import Calibration
from vtasim.graph.quantise.curves import POINTWISE
from vtasim.graph.quantise.fusion import fuse
from vtasim.graph.quantise.quantiser import quantise
from vtasim.graph.registry import OPS
from vtasim.isa import Config

MODES = ("auto", "fast", "exact")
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
            is_wanted = node.op == "Registered" and usual == WIDE  # It has no wide form.
            return dataclasses.replace(node, precision=precision or (INT8 if is_wanted else usual))

        def placed(node: Node) -> Node:
            if node.precision in (INT8, FLOAT) or OPS[node.op].widen:
                return node
            return node.on_host(node.reason or OPS[node.op].note or _ONLY_PRODUCTS)

        graph = dataclasses.replace(self.graph, nodes=[*map(assigned, self.graph.nodes)])
        graph = keep_on_device(graph, self.config)
        graph = dataclasses.replace(graph, nodes=[*map(placed, graph.nodes)])
        return quantise(fuse(graph, self.calibration, self.config), self.calibration, self.config)
