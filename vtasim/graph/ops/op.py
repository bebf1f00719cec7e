"""What the registry knows of one operator."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from vtasim.compiler import Operator
from vtasim.graph.ir import Array, Graph, Node, Shape
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder
    from vtasim.graph.quantise.quantiser import Quantiser

Function = Callable[..., Any]
#: Gives the tensors that stand for an ONNX node's outputs. If it raises `ValueError`, the node is
#: left to onnxruntime, and the complaint is the reason.
Converter = Callable[["Builder"], str | Sequence[str]]
#: Adds the integer nodes that stand for a float node.
Rule = Callable[["Quantiser", Node], None]
#: Writes arrays to the buffers of their names, runs the node's program, and gives its `output`.
Launch = Callable[[Mapping[str, Array]], Array]


class Role(enum.Enum):
    """What placement needs to know of a float operator."""

    #: Sums of products, with int8 inputs and outputs that stay in device memory.
    LAYER = enum.auto()
    #: VTA's work too, but the host hands it its operands and takes its results.
    DRIVEN = enum.auto()
    #: It slides a window over a tensor, which is worth doing beside a layer.
    WINDOW = enum.auto()
    #: Too little work to move a tensor for.
    GLUE = enum.auto()
    HOST = enum.auto()


class Lowered(NamedTuple):
    """An integer node as the compiler sees it.

    `task` is the operator with typical values for the numbers that calibration chooses. Logs know
    layers by it, so that they outlive a change of weights or calibration. `sources` names the
    buffer for each of the node's inputs, and `constants` gives the arrays of the others. With a
    `stack`, one launch runs the operator that many times, on buffers with that many of each tensor.
    """

    operator: Operator
    task: Operator
    sources: Sequence[str] = ()
    constants: Callable[[], Mapping[str, Array]] = dict
    stack: int = 0


@dataclass(frozen=True)
class Op:
    """`compute` is the definition of the operator, in NumPy or by onnxruntime.

    A float operator has a `shape` rule if converters add it. If VTA can run it, it has a rule to
    `quantise` it to int8, and perhaps one to `widen` it to the other precisions; `obstacle` says
    why VTA cannot run a particular node. An integer operator has a way to `lower` it, and perhaps
    to `drive` it. `note` tells the user why the host does the work, or its part of it.
    """

    compute: Function
    shape: Callable[..., Shape | list[Shape]] | None = None
    role: Role = Role.HOST
    obstacle: Callable[[Node, Graph], str] | None = None
    quantise: Rule | None = None
    widen: Rule | None = None
    lower: Callable[[Node, Graph, Config], Lowered] | None = None
    drive: Function | None = None
    note: str = ""
    #: What it would give with no rounding, if `numeric.unrounded` does not say.
    unrounded: Function | None = None
    #: How many times one inference launches its program.
    runs: Callable[[Node, Graph], int] = lambda node, graph: 1


def only_a_plan(*_: Any, **__: Any) -> NoReturn:
    """For an operator that stands in a graph only between placing and quantising."""
    raise AssertionError("it is rewritten before anything runs")


def driven(
    drive: Function,
    emulate: Callable[[Mapping[str, Any], Mapping[str, Array]], Array],
    lower: Callable[[Node, Graph, Config], Lowered],
    note: str,
) -> Op:
    """An operator on host tensors, computed by `drive(launch, *inputs, **attrs)`.

    `emulate(attrs, buffers)` is what its program gives, in NumPy.
    """

    def compute(*inputs: Array, **attrs: Any) -> Any:
        return drive(functools.partial(emulate, attrs), *inputs, **attrs)

    return Op(compute, lower=lower, drive=drive, note=note)


def pairs(name: str, values: Shape) -> dict[str, Any]:
    """The compiler's two settings for something that has a height and a width."""
    return {f"h{name}": values[0], f"w{name}": values[1]}


def image_settings(node: Node, graph: Graph) -> dict[str, Any]:
    batch, _, height, width = graph.shape(node.inputs[0])
    return {"batch": batch, "height": height, "width": width}


def window_settings(window: Shape, strides: Shape, pads: Shape) -> dict[str, Any]:
    ends = pairs("pad_end", tuple(max(pad, 0) for pad in pads[2:]))
    return pairs("kernel", window) | pairs("stride", strides) | pairs("pad", pads) | ends
