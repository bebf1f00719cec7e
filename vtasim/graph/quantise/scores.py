"""Keeping a last layer's scores from clipping at calibration's range.

A score is the one value that a model makes larger on purpose, when an input is more like what it
looks for than any sample was. The host computes those that reach an end of int8 again.
"""

from __future__ import annotations

import dataclasses

from vtasim.graph.ir import INT8, Graph, Node
from vtasim.graph.judged import is_product
from vtasim.graph.numeric.unrounded import UNROUNDED


def last_layers(quantised: Graph) -> list[Node]:
    """VTA's nodes whose results no product reads, however indirectly."""
    feeding: set[str] = set()
    found = []
    for node in reversed(quantised.nodes):
        feeds = not feeding.isdisjoint(node.outputs)
        if feeds or (is_product(node) and not node.reason):
            feeding.update(node.inputs)
        if not feeds and not node.reason:
            found.append(node)
    return found[::-1]


def with_unclipped_scores(quantised: Graph) -> Graph:
    """Each conversion of a last layer's result gains that layer's recipe and its inputs."""
    last = {node for node in last_layers(quantised) if node.precision == INT8}
    # The host has the floats that it sent, so it need not read those back.
    last |= {node for node in quantised.nodes if node.op == "Quantise" and "zero" not in node.attrs}
    makers = [node for node in quantised.nodes if node in last and node.op in UNROUNDED]
    makers = [node for node in makers if quantised.values[node.output].packed]

    def with_recipe(conversion: Node) -> Node:
        needed, steps = {*conversion.inputs}, list[Node]()
        for node in reversed(makers):
            if node.output in needed:
                steps.insert(0, node)
                needed = (needed - {node.output}) | {*node.inputs}
        if not steps or "limits" in steps[-1].attrs:  # Then the model clips them itself.
            return conversion
        recipes = tuple((n.op, n.inputs, n.output, tuple(n.attrs.items())) for n in steps)
        sources = tuple(sorted(needed))
        changed = conversion.changed(recipes=recipes, sources=sources)
        return dataclasses.replace(changed, inputs=(*conversion.inputs, *sources))

    nodes = [with_recipe(node) if node.op == "Dequantise" else node for node in quantised.nodes]
    return dataclasses.replace(quantised, nodes=nodes)
