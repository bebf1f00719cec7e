"""What the quantising passes work on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from vtasim.errors import InputError
from vtasim.graph.ir import INT8, Arrays, Graph, Node, Product
from vtasim.graph.ir.printer import format_graph
from vtasim.graph.quantise.calibration import Calibration
from vtasim.isa import Config

MODES = ("auto", "fast", "exact")


def require_mode(mode: str) -> None:
    if mode not in MODES:
        raise InputError(f"the precision is {mode!r}; choose from {', '.join(MODES)}")


@dataclass(frozen=True, eq=False)
class Job:
    graph: Graph
    config: Config
    mode: str
    is_gradient: bool = False
    #: Whether a design with `rows` is to keep a transformer's tensors in device memory.
    may_use_rows: bool = True
    #: By pattern, and after `match_pins` by layer.
    pins: Mapping[str, str] = field(default_factory=dict)
    #: The samples. Without any, a calibration is assumed.
    feeds: Iterable[Arrays] | None = None
    #: The threads that may run them.
    workers: int = 1
    #: Whether calibration is to keep the first sample's tensors, for a report on the layers.
    keeps_first: bool = False
    calibration: Calibration = field(default_factory=lambda: Calibration(Graph()))
    #: The precision of each product that is neither pinned nor `chosen`.
    usual: str = INT8
    chosen: Mapping[str, str] = field(default_factory=dict)
    #: By output, the last wide layer before and after quantising. `auto`'s trials share it.
    widened: dict[str, tuple[Product, Product]] = field(default_factory=dict)

    def with_nodes(self, nodes: Iterable[Node]) -> Job:
        return replace(self, graph=self.graph.with_nodes(nodes))

    def __str__(self) -> str:
        return format_graph(self.graph)


def can_keep_integers(config: Config) -> bool:
    """Whether the design can round as a pre-quantised model does, zero points included."""
    return {"requantise", "scale", "pad"}.issubset(config.extensions)
