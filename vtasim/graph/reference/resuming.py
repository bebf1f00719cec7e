"""Running only as much of a graph as the tensors that are known already leave to do."""

from collections.abc import Collection, Iterator

from vtasim.graph.ir import Array, Arrays, Graph
from vtasim.graph.reference import interpreter
from vtasim.graph.reference.interpreter import Compute


def resumed(
    graph: Graph, known: Arrays, wanted: Collection[str], compute: Compute = interpreter.evaluate
) -> Iterator[tuple[str, Array]]:
    """The `wanted` tensors, as they are computed. Those `known` include the graph's inputs."""
    needed, nodes = set(wanted), []
    for node in reversed(graph.nodes):
        if any(name in needed and name not in known for name in node.outputs):
            nodes.append(node)
            needed.update(node.inputs)
    tensors = interpreter.tensors(graph.with_nodes(reversed(nodes)), known, compute)
    return ((name, array) for name, array in tensors if name in wanted)


def downstream(graph: Graph, names: Collection[str]) -> set[str]:
    """These tensors, and all that depend on them."""
    reached = set(names)
    for node in graph.nodes:
        if not reached.isdisjoint((*node.inputs, *node.outputs)):
            reached.update(node.outputs)
    return reached
