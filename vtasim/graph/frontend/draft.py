"""The graph while it is being imported, with what converters remember of its tensors."""

import itertools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from vtasim.graph.errors import require
from vtasim.graph.ir import Array, Graph, Names, Node, Value, require_size

#: What becomes of a pre-quantised model's own integers. They are chosen afresh; or they are kept,
#: and onnxruntime runs all but the products; or they are kept on a design that rounds as they do.
Integers = Literal["afresh", "on host", "on device"]


class Draft:
    def __init__(self, opsets: Mapping[str, int], integers: Integers) -> None:
        self.graph, self.opsets, self.integers = Graph(), dict(opsets), integers
        #: The graph's name for each of the model's tensors.
        self.scope = ChainMap({"": ""})
        #: The node that gives each computed tensor.
        self.makers: dict[str, Node] = {}
        #: For integers that were quantised at run time, and their products: the floats and scale.
        self.dynamic: dict[str, tuple[str, str]] = {}
        #: Each float tensor that has been rounded to a grid, by its name and that grid.
        self.snapped: dict[tuple[object, ...], str] = {}
        #: For a tensor whose channels are in onnxruntime's blocks, the same as an image.
        self.unblocked: dict[str, str] = {}
        #: The float32 form of each float64 tensor that has one.
        self.narrowed: dict[str, str] = {}
        #: The float64 tensors that were computed in float32, and so lose nothing by going back.
        self.widened: set[str] = set()
        #: For each sequence whose shapes are fixed, tensors of those shapes.
        self.sequences: dict[str, list[Any]] = {}
        #: Each random node takes one, so that no two draw the same numbers.
        self.salts = itertools.count()
        self._names = Names(self.graph.values)

    def tensor(self, name: str) -> str:
        require(name in self.scope, f"it reads {name!r}, which no node gives")
        return self.scope[name]

    def constant(self, stem: str, array: Array) -> str:
        name = self._names.unused(stem)
        self.graph.values[name] = Value(array.shape, array.dtype.name)
        self.graph.constants[name] = array
        return name

    def append(self, node: Node, values: Sequence[Value]) -> list[str]:
        """Add a node, with a new output for each value."""
        outputs = []
        for value in values:
            require_size(value.shape)
            outputs.append(self._names.unused(node.name))
            self.graph.values[outputs[-1]] = value
        self.graph.nodes.append(replace(node, outputs=tuple(outputs)))
        self.makers.update(dict.fromkeys(outputs, self.graph.nodes[-1]))
        return outputs
