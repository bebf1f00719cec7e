"""How much the host has to do for a layer, in the few terms that flat rates price."""

import math
from typing import NamedTuple

from vtasim.estimate import Costs
from vtasim.graph import ir
from vtasim.graph.ir.activations import COSTLY_ACTIVATIONS
from vtasim.graph.runtime.executable import Executable, Layer

#: Operators that take an exponential, a logarithm, a root or the like for each value.
FUNCTIONS = COSTLY_ACTIVATIONS | {
    *("BiasGelu", "Cos", "GRU", "Log", "LogSoftmax", "LRN", "LSTM", "Sin", "Softmax", "Sqrt")
}
#: These give another view of the same memory.
VIEWS = {"Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
#: These read no more than they write.
PICKING = {"Gather", "GatherElements", "GatherND", "Slice", "Split"}


class HostWork(NamedTuple):
    """The values that are read or written, the costly functions, and the terms of products."""

    values: int = 0
    functions: int = 0
    multiply_adds: int = 0

    def seconds(self, steps: int, costs: Costs) -> float:
        rates = costs.stated()
        nanoseconds = (
            self.values * rates["host_value_ns"]
            + self.functions * rates["host_function_ns"]
            + self.multiply_adds * rates["host_multiply_add_ns"]
        )
        return steps * rates["host_step_us"] * 1e-6 + nanoseconds * 1e-9


def host_work(layer: Layer, executable: Executable) -> HostWork:
    """A tensor whose size depends on the inputs' values counts as one value."""
    node, operators = layer.node, set(layer.node.label.split("+"))
    if not layer.needs_host or operators <= VIEWS:
        return HostWork()
    inputs, outputs = (
        [executable.tensors[n].value.shape for n in names] for names in (node.inputs, node.outputs)
    )
    read, written = [*map(math.prod, inputs)], [*map(math.prod, outputs)]
    if isinstance(node, ir.Convert) and isinstance(node.how, ir.Dequantise):
        del read[1:]  # These are read only for the rare value that was clipped.
    is_costly = operators & FUNCTIONS or isinstance(node, ir.Scores)
    return HostWork(
        values=sum(written) + sum(written if operators <= PICKING else read),
        functions=max(read + written) if is_costly else 0,
        multiply_adds=0 if layer.program else _multiply_adds(node, written[0], *inputs),
    )


def _multiply_adds(
    node: ir.Node, results: int, x: ir.Shape = (), other: ir.Shape = (), *_: object
) -> int:
    operator = node.label.split("+")[0].removeprefix("Fused")
    match node.product if isinstance(node, ir.Scan) else node:
        case ir.Product(rows=ir.Wide(bits, sizes)):
            return math.prod((*sizes, *(count // 8 for count in bits)))
        case ir.RowProduct(weights):
            kernel = weights.shape
        case ir.Scores(heads) | ir.Mix(heads):
            kernel = (1, x[-1] // heads)
        case ir.Product(form, weights) if form != "matmul":
            kernel = weights.shape
        case _ if other and operator in ("Conv", "ConvTranspose"):
            kernel = other
        case _ if other and operator in ("MatMul", "Gemm"):
            kernel = (1, *x[-1:])
        case _:
            return 0
    if operator == "ConvTranspose":  # Each pixel of the input meets the whole kernel.
        return math.prod((x[0], *x[2:], *kernel))
    return results * math.prod(kernel[1:])
