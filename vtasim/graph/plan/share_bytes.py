"""Splits and concatenations that need no copy.

With one block of the batch, whole blocks of channels lie one after another. So a split's parts can
be read where they are, and a concatenation's written side by side.
"""

from dataclasses import replace

from vtasim.compiler.lang import Within
from vtasim.graph import ir
from vtasim.graph.plan.state import Plan
from vtasim.graph.runtime.executable import Layer


def share_bytes(plan: Plan) -> Plan:
    graph, config, places, free = plan.graph, plan.config, dict[str, Within](), list[ir.Node]()
    on_vta = (node for node in graph.nodes if isinstance(node, ir.Move) and not node.is_on_host)
    nodes = [node for node in on_vta if graph.shape(node.output)[0] <= config.batch]
    for node in nodes:
        if isinstance(node.how, ir.Channels) and node.how.start % config.block == 0:
            whole = ir.layout_of(graph.shape(node.inputs[0]), config)
            offset = whole.nbytes // whole.packed_shape[1] * (node.how.start // config.block)
            places[node.output] = Within(node.inputs[0], offset)
            free.append(node)
    for node in reversed(nodes):
        are_whole = all(graph.shape(name)[1] % config.block == 0 for name in node.inputs[:-1])
        are_unplaced = len(set(node.inputs) - set(places)) == len(node.inputs)
        if isinstance(node.how, ir.Concat) and are_whole and are_unplaced:
            free.append(node)
            offset = 0
            for name in node.inputs:
                places[name] = Within(node.output, offset)
                offset += ir.layout_of(graph.shape(name), config).nbytes
    return replace(plan, places=places, layers={node: Layer(node) for node in free})
