"""At `auto`, keeping a last layer's scores from clipping at calibration's range.

A score is the one value that a model makes larger on purpose, when an input is more like what it
looks for than any sample was. The host computes those that reach an end of int8 again.
"""

from dataclasses import replace

from vtasim.graph import ir
from vtasim.graph.ir import Graph, Node
from vtasim.graph.quantise.job import Job


def unclip_scores(job: Job) -> Job:
    """Each conversion of a last layer's result gains that layer's recipe and its inputs."""
    graph = job.graph
    last = {node for node in last_layers(graph) if node.precision == ir.INT8}
    last -= {node for node in last if node.is_driven or isinstance(node, ir.Call | ir.RowNode)}
    # The host has the floats that it sent, so it need not read those back.
    last |= {node for node in graph.nodes if (how := ir.quantising(node)) and not how.is_exact}
    makers = [node for node in graph.nodes if node in last]

    def with_recipe(conversion: Node) -> Node:
        if not (isinstance(conversion, ir.Convert) and isinstance(conversion.how, ir.Dequantise)):
            return conversion
        needed, steps = {*conversion.inputs}, list[Node]()
        for node in reversed(makers):
            if node.output in needed:
                steps.insert(0, node)
                needed = (needed - {node.output}) | {*node.inputs}
        match steps:
            case [] | [*_, ir.Activated(rescale=ir.Rescale(limits=(_, _)))]:
                return conversion  # With limits, the model clips them itself.
        how = conversion.how._replace(recipe=tuple(steps))
        return replace(conversion, how=how, inputs=(*conversion.inputs, *sorted(needed)))

    return job.with_nodes(map(with_recipe, graph.nodes)) if job.mode == "auto" else job


def last_layers(quantised: Graph) -> list[Node]:
    """VTA's nodes whose results no product reads, however indirectly."""
    feeding: set[str] = set()
    found = []
    for node in reversed(quantised.nodes):
        feeds = not feeding.isdisjoint(node.outputs)
        if feeds or (ir.is_product(node) and not node.is_on_host):
            feeding.update(node.inputs)
        if not feeds and not node.is_on_host:
            found.append(node)
    return found[::-1]
