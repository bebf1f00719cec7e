"""The operators that a user has registered a kernel for."""

import numpy as np

from vtasim.graph import ir
from vtasim.graph.errors import require
from vtasim.graph.frontend.builder import Builder
from vtasim.graph.reference import kernels


def convert(b: Builder, kind: str) -> str:
    require(len(b.proto.output) == 1, "a registered operator must have one output")
    names, graph, attributes = [name for name in b.inputs if name], b.graph, tuple(b.attrs.items())
    require(all(graph.values[name].fixed for name in names), "its shapes must be fixed")
    if not kernels.REGISTERED[kind].floats:
        constants = tuple(graph.constants[name] for name in names if name in graph.constants)
        return b.recognise(b.on_host()[0], lambda onnx: ir.Call(kind, attributes, onnx, constants))
    node = b.named(ir.Call(kind, attributes), *names)
    trial = kernels.in_floats(
        node, *(graph.constants.get(n, np.ones(*graph.values[n][:2])) for n in names)
    )
    if all(name in graph.constants for name in names):
        return b.constant(trial)
    return b.draft.append(node, [ir.Value(trial.shape, "float32")])[0]
