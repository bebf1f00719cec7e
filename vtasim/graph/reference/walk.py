"""Going through ONNX nodes, with those of their branches and bodies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, and those of its branches and bodies."""
    yield node
    for graph in subgraphs(node):
        yield from all_nodes(graph)


def all_nodes(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in body.node:
        yield from nested(node)


def graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """Its branches and bodies at any depth, each before the graph around it, and then itself."""
    return [*(g for node in graph.node for one in subgraphs(node) for g in graphs(one)), graph]


def outer_names(node: onnx.NodeProto) -> list[str]:
    """The tensors that the node's branches or body read from around it."""
    read, own = dict[str, None](), {""}
    for graph in subgraphs(node):
        own.update(one.name for one in (*graph.input, *graph.initializer))
        for inner in graph.node:
            read.update(dict.fromkeys([*inner.input, *outer_names(inner)]))
            own.update(inner.output)
        read.update(dict.fromkeys(one.name for one in graph.output))
    return [name for name in read if name not in own]
