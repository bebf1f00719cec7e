"""The one form that a network has from import to lowering: nodes in order, over named tensors."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

MAX_TENSOR_VALUES = 1 << 28
UNBOUNDED = (-math.inf, math.inf)

#: A layer's precisions, from the narrowest. `docs/networks.md` explains them.
INT8, WIDE, INT16, EXACT = PRECISIONS = ("int8", "wide", "int16", "exact")
#: What a layer can be pinned to besides those, and the precision that it then reports.
HOST, FLOAT = "host", "float"
#: The constant that every random node reads. A feed of this name gives a run other noise.
NOISE_SEED = "vtasim.seed"


class Integers(enum.Enum):
    """What becomes of a pre-quantised model's own integers."""

    CHOSEN_AFRESH = enum.auto()
    #: They are kept, and onnxruntime runs all but the products.
    ON_HOST = enum.auto()
    #: They are kept, on a design that can round as the model does.
    ON_DEVICE = enum.auto()


class Grid(NamedTuple):
    """The numbers `scale * (n - zero)` for whole `n` from `least` to `most`.

    `scale` and `zero` broadcast against the tensor.
    """

    scale: Array
    zero: Array
    least: int = -128
    most: int = 127

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = ((end - self.zero.astype(float)) * self.scale for end in self[2:])
        return float(low.min()), float(high.max())


class Value(NamedTuple):
    """What is known of a tensor before it has been computed.

    An int8 tensor that is `packed` lies in device memory, as NCHW in the design's blocks, and holds
    the float tensor `source` on its `grid`. A float tensor has a `grid` if a pre-quantised model
    has put it on one. A shape that depends on the inputs' values is not `fixed`, and is left empty.
    """

    shape: Shape
    dtype: str
    grid: Grid | None = None
    packed: bool = False
    source: str = ""
    fixed: bool = True


@dataclass(frozen=True, eq=False)
class Node:
    """`op` is an entry of the registry, which takes the inputs in order and `attrs` as keywords.

    `label` is the ONNX operators that the node stands for. `reason` says why it is on the host,
    and is empty on VTA.
    """

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""
    reason: str = ""
    precision: str = FLOAT

    @property
    def output(self) -> str:
        return self.outputs[0]

    @property
    def bounds(self) -> tuple[float, float]:
        """What its result is clipped to."""
        return self.attrs.get("low", -math.inf), self.attrs.get("high", math.inf)

    def changed(self, **attrs: Any) -> Node:
        return dataclasses.replace(self, attrs={**self.attrs, **attrs})

    def on_host(self, reason: str) -> Node:
        return dataclasses.replace(self, reason=reason, precision=FLOAT)

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.label})"


@dataclass(eq=False)
class Graph:
    """`outputs` maps the model's own names to tensors."""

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

    def pruned(self) -> Graph:
        """Without whatever no output depends on."""
        needed, nodes = {*self.outputs.values(), *self.inputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(node.inputs, node.outputs)
        return dataclasses.replace(
            self,
            nodes=nodes[::-1],
            values={name: value for name, value in self.values.items() if name in needed},
            constants={name: array for name, array in self.constants.items() if name in needed},
        )


class Names:
    """Gives names that are not in `taken`: `stem`, `stem.2`, and so on, each in constant time."""

    def __init__(self, taken: Container[str]) -> None:
        self._taken, self._counts = taken, Counter[str]()

    def unused(self, stem: str) -> str:
        while True:
            self._counts[stem] += 1
            name = stem if self._counts[stem] == 1 else f"{stem}.{self._counts[stem]}"
            if name not in self._taken:
                return name


def require_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_TENSOR_VALUES:
        raise OverflowError(
            f"a tensor of {tuple(shape)} is over the limit of {MAX_TENSOR_VALUES:,} values"
        )


def as_image(shape: Shape) -> Shape:
    """A shape of two to four axes as NCHW, the only form that tensors have on the device."""
    return (*shape[:2], *(1,) * (4 - len(shape)), *shape[2:])


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape(-1, *(1,) * (rank - 1 - axis))


def clipped(x: Array, low: float = -math.inf, high: float = math.inf) -> Array:
    return x if (low, high) == UNBOUNDED else np.asarray(x.clip(low, high), x.dtype)
