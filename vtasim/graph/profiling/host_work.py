"""How much the host has to do for a step, and an estimate of how long that takes."""

from __future__ import annotations

import math
from typing import NamedTuple

from vtasim.estimate import Costs
from vtasim.graph.ir import Graph, Node
from vtasim.graph.runtime.plan import Step

#: Operators that take an exponential, a logarithm, a root or the like for each value.
_FUNCTIONS = {
    *("BiasGelu", "Celu", "Cos", "Elu", "Erf", "Exp", "FastGelu", "Gelu", "GRU", "Log"),
    *("LogSoftmax", "LRN", "LSTM", "Mish", "Pow", "QuickGelu", "Selu", "Sigmoid", "Sin"),
    *("Softmax", "Softplus", "Sqrt", "Swish", "Tanh"),
}
#: These give another view of the same memory.
_VIEWS = {"Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
#: These read no more than they write.
_PICKING = {"Gather", "GatherElements", "GatherND", "Slice", "Split"}


class HostWork(NamedTuple):
    """The values that are read or written, the costly functions, and the terms of products."""

    values: int = 0
    functions: int = 0
    multiply_adds: int = 0

    def seconds(self, steps: int, costs: Costs) -> float:
        nanoseconds = (
            self.values * costs.host_value_ns
            + self.functions * costs.host_function_ns
            + self.multiply_adds * costs.host_multiply_add_ns
        )
        return steps * costs.host_step_us * 1e-6 + nanoseconds * 1e-9


def host_work(step: Step, graph: Graph) -> HostWork:
    """A tensor whose size depends on the inputs' values counts as one value."""
    node, operators = step.node, set(step.node.label.split("+"))
    if not step.needs_host or operators <= _VIEWS:
        return HostWork()
    read, written = (
        [math.prod(graph.shape(name)) for name in names] for names in (node.inputs, node.outputs)
    )
    return HostWork(
        values=sum(written) + sum(written if operators <= _PICKING else read),
        functions=max(read + written) if operators & _FUNCTIONS else 0,
        multiply_adds=0 if step.program else _multiply_adds(node, graph),
    )


def _multiply_adds(node: Node, graph: Graph) -> int:
    operator = node.label.split("+")[0].removeprefix("Fused")
    if "sizes" in node.attrs:
        return math.prod(node.attrs["sizes"])
    if "kernel" in node.attrs and node.op not in ("Kernel", "Registered"):
        kernel = node.attrs["kernel"].shape
    elif operator in ("Conv", "ConvTranspose") and len(node.inputs) > 1:
        kernel = graph.shape(node.inputs[1])
    elif operator in ("MatMul", "Gemm") and len(node.inputs) > 1:
        kernel = (1, *graph.shape(node.inputs[0])[-1:])
    else:
        kernel = node.attrs.get("kernel_shape", (0,))
    if operator == "ConvTranspose":  # Each pixel of the input meets the whole kernel.
        batch, _, *size = graph.shape(node.inputs[0])
        return math.prod((batch, *size, *kernel))
    return math.prod(graph.shape(node.output)) * math.prod(kernel[1:]) if kernel[0] else 0
