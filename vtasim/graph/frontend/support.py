"""Refusing, before any other work, the operators that nothing can run."""

from collections.abc import Iterable

import onnx
from onnx import checker, shape_inference

from vtasim.errors import ModelError
from vtasim.graph.reference import kernels, walk
from vtasim.graph.reference.noise import RANDOM_OPERATORS
from vtasim.graph.reference.onnx_runtime import known_operators

#: What ONNX's libraries raise for a model that they cannot handle.
ONNX_ERRORS = (RuntimeError, ValueError, checker.ValidationError, shape_inference.InferenceError)
#: It holds a program for another accelerator, or the path of one.
_FOREIGN_CODE = "com.microsoft.EPContext"


def full_type(node: onnx.NodeProto) -> str:
    return str(f"{node.domain}.{node.op_type}" if node.domain else node.op_type)


def node_name(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def draws_noise(nodes: Iterable[onnx.NodeProto]) -> bool:
    return any(full_type(node) in RANDOM_OPERATORS for node in nodes)


def require_known_operators(graph: onnx.GraphProto) -> None:
    first: dict[str, str] = {}
    for node in walk.all_nodes(graph):
        kind = full_type(node)
        ours = kind in kernels.REGISTERED and kernels.REGISTERED[kind].floats
        if kind == _FOREIGN_CODE or not (ours or kind in known_operators()):
            first.setdefault(kind, node_name(node))
    if first:
        listed = ", ".join(f"{kind!r} (node {name!r})" for kind, name in first.items())
        raise ModelError(
            f"neither VTA nor the host can run {listed}; export the model with operators that "
            "onnxruntime has, or register a kernel for each, as docs/networks.md shows"
        )
