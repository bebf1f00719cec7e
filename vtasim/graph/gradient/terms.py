"""What a rule sees of one ONNX node, and how it writes ONNX nodes as formulas."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from vtasim.graph.errors import require
from vtasim.graph.frontend.types import CODES, attributes
from vtasim.graph.ir import Array, Graph, Names, Shape

_FIRST_OPSET_WITH_WHERE = 9


class Writer:
    """Collects nodes and constants. Their names start with `stem`, and are not in `taken`."""

    def __init__(self, opset: int, taken: set[str]) -> None:
        self.opset, self.stem = opset, ""
        #: The type of the floats that are being written.
        self.dtype = "float32"
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._taken, self._names = taken, Names(taken)

    def unused(self, stem: str) -> str:
        self._taken.add(name := self._names.unused(stem))
        return name

    def constant(self, values: ArrayLike, dtype: str = "") -> Term:
        name = self.unused(f"{self.stem}.constant")
        array = np.asarray(values, dtype or self.dtype)
        self.constants.append(numpy_helper.from_array(array, name))
        return Term(self, name)

    def zeros(self, shape: Shape) -> Term:
        return self.constant(0).expand(shape)

    def further_output(self) -> Term:
        """Of the node that was added last."""
        self.nodes[-1].output.append(name := self.unused(self.nodes[-1].name))
        return Term(self, name)

    def add(self, op: str, *inputs: Term | ArrayLike, **settings: Any) -> Term:
        """A setting becomes an attribute or an input of integers, whichever the opset has."""
        schema = onnx.defs.get_schema(op, self.opset)
        terms = [one if isinstance(one, Term) else self.constant(one) for one in inputs]
        for formal in schema.inputs[len(terms) :]:
            if formal.name in settings:
                terms.append(self.constant(settings.pop(formal.name), "int64"))
        name = self.unused(f"{self.stem}.{op}")
        self.nodes.append(helper.make_node(op, [t.name for t in terms], [name], name, **settings))
        return Term(self, name)


@dataclass(frozen=True)
class Term:
    """A tensor of the model that is being written. Arithmetic on it adds nodes."""

    writer: Writer
    name: str

    def then(self, op: str, *others: Term | ArrayLike, **settings: Any) -> Term:
        return self.writer.add(op, self, *others, **settings)

    def __add__(self, other: Term | ArrayLike) -> Term:
        return self.then("Add", other)

    def __sub__(self, other: Term | ArrayLike) -> Term:
        return self.then("Sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.writer.add("Sub", other, self)

    def __mul__(self, other: Term | ArrayLike) -> Term:
        return self.then("Mul", other)

    def __truediv__(self, other: Term | ArrayLike) -> Term:
        return self.then("Div", other)

    def __neg__(self) -> Term:
        return self.then("Neg")

    def floats(self) -> Term:
        return self.then("Cast", to=CODES[self.writer.dtype])

    def above(self, other: Term | float) -> Term:
        """One where it is, and zero elsewhere."""
        return self.then("Greater", other).floats()

    def below(self, other: Term | float) -> Term:
        return self.then("Less", other).floats()

    def only_if(self, condition: Term) -> Term:
        """Zero elsewhere, even in place of an infinity."""
        if self.writer.opset < _FIRST_OPSET_WITH_WHERE:
            return self * condition.floats()
        return condition.then("Where", self, 0)

    def is_zero(self) -> Term:
        return 1 - self.then("Abs").above(0)

    def sign(self) -> Term:
        return self.above(0) - self.below(0)

    def equals(self, integers: ArrayLike) -> Term:
        own = self.then("Cast", to=onnx.TensorProto.INT64)
        return own.then("Equal", self.writer.constant(integers, "int64")).floats()

    def reshape(self, *shape: int) -> Term:
        return self.then("Reshape", shape=shape)

    def expand(self, shape: Shape) -> Term:
        return self.then("Expand", shape=shape)

    def swap(self, first: int, second: int, rank: int) -> Term:
        order = list(range(rank))
        order[first], order[second] = order[second], order[first]
        return self.then("Transpose", perm=order)

    def sum(self, axes: Iterable[int]) -> Term:
        """The axes stay, with one value each."""
        listed = list(axes)
        return self.then("ReduceSum", axes=listed) if listed else self

    def unbroadcast(self, own: Shape, wanted: Shape) -> Term:
        """Summed over the axes along which a tensor of `wanted` was repeated to make `own`."""
        if own == wanted:
            return self
        aligned = (1,) * (len(own) - len(wanted)) + wanted
        return self.sum(at for at, size in enumerate(own) if aligned[at] != size).reshape(*wanted)


class Step:
    """A node, and `at`, the input whose gradient is wanted.

    `x` and `y` are its first input and output. `gradients` has one for each output, and `dy` is
    the first. `shapes` and `constants` are those of its inputs, with None if one is computed.
    """

    def __init__(
        self, writer: Writer, tensors: Graph, node: onnx.NodeProto, at: int, gradients: list[Term]
    ) -> None:
        self.writer, self.node, self.at, self.gradients = writer, node, at, gradients
        self.attrs = attributes(node)
        self.x, self.y, self.dy = self.input(0), Term(writer, node.output[0]), gradients[0]
        self.constants = [tensors.constants.get(name) for name in node.input]
        self.shapes = [tensors.shape(name) if name else () for name in node.input]
        #: That of the input whose gradient is wanted.
        self.shape = self.shapes[at]
        self.rank, self.output_shape = len(self.shapes[0]), tensors.shape(node.output[0])

    def given(self, at: int) -> bool:
        return any(self.node.input[at : at + 1])

    def input(self, at: int) -> Term:
        return Term(self.writer, self.node.input[at])

    def factor(self, name: str, default: float) -> float:
        return float(self.attrs.get(name, default))

    def known(self, at: int) -> Array:
        constant = self.constants[at]
        require(constant is not None, f"its input {self.node.input[at]!r} must be constant")
        return np.asarray(constant)

    def require_first(self) -> None:
        require(self.at == 0, f"there is no rule for its input {self.node.input[self.at]!r}")
