"""A graph: nodes in the order that they can run."""

from __future__ import annotations

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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


def in_order(needs: Mapping[int, Iterable[int]], sides: Sequence[bool] = ()) -> Iterator[int]:
    """Places, each after those that it needs, and as near to their own order as can be.

    With `sides`, all that can go on one side goes before any of the other, starting with True.
    """
    sorter, side = graphlib.TopologicalSorter(needs), True
    ready: dict[bool, list[int]] = {True: [], False: []}
    sorter.prepare()
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready[not sides or sides[place]], place)
        side = side if ready[side] else not side
        sorter.done(place := heapq.heappop(ready[side]))
        yield place
