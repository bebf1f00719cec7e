"""A graph: nodes in the order that they can run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from vtasim.graph.ir.nodes import Node
from vtasim.graph.ir.tensors import Array, Shape, Value


@dataclass(eq=False)
class Graph:
    """`outputs` maps the model's own names to tensors. A pass never changes the one it is given."""

    inputs: tuple[str, ...] = ()
    outputs: dict[str, str] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)

    def shape(self, name: str) -> Shape:
        return self.values[name].shape

    def readers(self) -> dict[str, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                found[name].append(node)
        return found

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        return replace(self, nodes=list(nodes))

    def pruned(self) -> Graph:
        """Without whatever no output depends on."""
        needed, nodes = {*self.outputs.values(), *self.inputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(node.inputs, node.outputs)
        values = {name: value for name, value in self.values.items() if name in needed}
        constants = {name: array for name, array in self.constants.items() if name in needed}
        return Graph(self.inputs, self.outputs, nodes[::-1], values, constants)
