"""What a converter sees of one ONNX node, and how it adds nodes to the graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from vtasim.graph.errors import require
from vtasim.graph.frontend import types
from vtasim.graph.frontend.support import full_type
from vtasim.graph.interpreter import evaluate
from vtasim.graph.ir import Array, Graph, Node, Shape, Value, require_size
from vtasim.graph.ops import prequantised
from vtasim.graph.registry import IMPORTS, OPS

if TYPE_CHECKING:
    from onnx import NodeProto

    from vtasim.graph.frontend.importer import Importer

#: Around a product these keep their own label, or the product would seem to be on the host.
_GLUE = ("Concat", "Overlap", "Reshape", "Sub", "Transpose", "Unfold")
#: The ONNX operators that are nothing but a `Reshape`, and keep their label.
_ONLY_GLUE = ("Flatten", "Squeeze", "Unsqueeze")


@dataclass
class Builder:
    """Tensors go by name. `inputs` has an empty name where an optional input is left out."""

    importer: Importer
    proto: NodeProto
    name: str
    label: str
    inputs: list[str]
    attrs: dict[str, Any]
    opset: int

    @property
    def graph(self) -> Graph:
        return self.importer.graph

    @property
    def op_type(self) -> str:
        return str(self.proto.op_type)

    @property
    def x(self) -> str:
        """The first input."""
        return self.inputs[0]

    @property
    def shape(self) -> Shape:
        return self.graph.shape(self.x)

    def dtype(self, name: str) -> str:
        return self.graph.values[name].dtype

    def require_floats(self) -> None:
        dtype = self.dtype(self.x)
        require(dtype != "float64", "it keeps the model's double precision")
        require(dtype == "float32", f"its values are {dtype}, and only floats are quantised")

    def axis(self, axis: int, rank: int | None = None) -> int:
        rank = len(self.shape) if rank is None else rank
        require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
        return axis % rank

    def given(self, at: int) -> bool:
        return at < len(self.inputs) and bool(self.inputs[at])

    def known(self, at: int, what: str) -> Array:
        """An input that must not depend on the model's inputs."""
        require(self.given(at), f"its {what} must be given")
        require(self.inputs[at] in self.graph.constants, f"VTA needs its {what} to be constant")
        return self.graph.constants[self.inputs[at]]

    def setting(self, at: int, name: str, default: Any = None) -> Any:
        """What early opsets give as an attribute and later ones as a constant input."""
        return self.known(at, name).tolist() if self.given(at) else self.attrs.get(name, default)

    def type_setting(self, name: str, default: str) -> str:
        """The type that an attribute names."""
        return types.DTYPES[self.attrs[name]] if name in self.attrs else default

    def constant(self, values: ArrayLike, dtype: str | None = None) -> str:
        return self.importer.constant(self.name, np.asarray(values, dtype))

    def describe(self, name: str, **facts: Any) -> str:
        """Add to what the graph knows of a tensor."""
        self.graph.values[name] = self.graph.values[name]._replace(**facts)
        return name

    def add_many(self, op: str, *inputs: str, dtype: str = "", **attrs: Any) -> list[str]:
        """Add a node, or if its inputs are all constant, just its results.

        They have the first input's type, unless `dtype` names another.
        """
        rule = OPS[op].shape
        assert rule
        found = rule(*map(self.graph.shape, inputs), **attrs)
        shapes = found if isinstance(found, list) else [found]
        for shape in shapes:
            require_size(shape)
        is_glue = op in _GLUE and self.label not in _ONLY_GLUE
        node = Node(self.name, op, inputs, (), attrs, op if is_glue else self.label)
        if all(name in self.graph.constants for name in inputs):
            results = evaluate(node, [self.graph.constants[name] for name in inputs])
            return [self.constant(result) for result in results]
        values = [Value(shape, dtype or self.dtype(inputs[0])) for shape in shapes]
        return self.importer.append(node, values)

    def add(self, op: str, *inputs: str, **attrs: Any) -> str:
        return self.add_many(op, *inputs, **attrs)[0]

    def reshape(self, name: str, shape: Sequence[int]) -> str:
        if self.graph.shape(name) == tuple(shape):
            return name
        return self.moved(name, self.add("Reshape", name, shape=tuple(shape)))

    def transpose(self, name: str, order: Sequence[int]) -> str:
        return self.moved(name, self.add("Transpose", name, order=tuple(order)))

    def moved(self, old: str, new: str) -> str:
        """Say that `new` holds the values of `old`, and so lies on its grid."""
        grid = self.graph.values[old].grid
        return self.describe(new, grid=grid) if grid and grid.scale.size == 1 else new

    def part(self, op_type: str, *inputs: str, **attrs: Any) -> str:
        """The result of a standard ONNX node that is part of this one's work."""
        inner = self.standard(op_type, *inputs, **attrs)
        return (inner.convert() if op_type in IMPORTS else inner.on_host())[0]

    def scaled(self, name: str, factor: float) -> str:
        return name if factor == 1 else self.add("Mul", name, self.constant(factor, "float32"))

    def standard(self, op_type: str, *inputs: str, outputs: int = 1, **attrs: Any) -> Builder:
        proto, opset = self.importer.standard_node(op_type, inputs, outputs, attrs)
        return dataclasses.replace(self, proto=proto, inputs=[*inputs], attrs=attrs, opset=opset)

    def convert(self) -> list[str]:
        """By the registry's converter, which must exist."""
        results = prequantised.as_floats(self) or IMPORTS[full_type(self.proto)](self)
        return [results] if isinstance(results, str) else list(results)

    def on_host(self, reason: str = "") -> list[str]:
        """Leave the node to onnxruntime."""
        return self.importer.host.add(self, reason)

    def recognise(self, name: str, op: str, **attrs: Any) -> str:
        """Say which of the registry's operators the node just left to onnxruntime is."""
        nodes = self.graph.nodes
        if name not in self.graph.constants:
            assert nodes[-1].outputs == (name,)
            nodes[-1] = dataclasses.replace(nodes[-1].changed(**attrs), op=op, reason="")
        return name
