"""On a design with `rows`, which nodes keep their tensors in device memory as rows.

Norms and attention do, with the dense layers that are joined to them through such work. Sums and
activations follow only where they lie between those.
"""

from dataclasses import replace

from vtasim.graph import ir
from vtasim.graph.ir import Graph, Node
from vtasim.graph.quantise.job import Job
from vtasim.graph.quantise.rewriting import Rewriter
from vtasim.graph.quantise.rows.offers import Offers
from vtasim.graph.reference.resuming import downstream


def choose_rows(job: Job) -> Job:
    if not any(isinstance(node, ir.RowNode) for node in job.graph.nodes):
        return job
    graph, offering = job.graph, Offers(job)
    offers = dict(offering.all())
    chosen = _worthwhile(_joined_to_transformer([*offers], graph))
    replaced: dict[Node, Node | None] = {}
    for node in chosen:
        replaced |= dict.fromkeys(offers[node])
        replaced[offers[node][-1]] = node
    after_rows = downstream(graph, [node.output for node in chosen])

    def left(node: Node) -> Node:
        refusal = offering.refusals.get(node.output, "")
        if isinstance(node, ir.RowNode):
            return node.on_host(refusal or node.reason)
        return node.on_host(refusal) if refusal and node.output in after_rows else node

    nodes = filter(None, (replaced.get(node, left(node)) for node in graph.nodes))
    return replace(job, graph=_with_residuals(graph.with_nodes(nodes)))


def _joined_to_transformer(offers: list[ir.RowNode], graph: Graph) -> list[ir.RowNode]:
    """Those that come after a norm or attention, as a classifier does, and those that share a
    tensor with one of these, however indirectly."""
    users: dict[str, list[ir.RowNode]] = {}
    for node in offers:
        for name in (*node.inputs, node.output):
            users.setdefault(name, []).append(node)
    anchors = [node.output for node in offers if isinstance(node, ir.Scores) or _is_norm(node)]
    after = downstream(graph, anchors)
    waiting = [node for node in offers if node.output in after]
    reached = set(waiting)
    for node in waiting:
        for name in (*node.inputs, node.output):
            new = [other for other in users.pop(name, ()) if other not in reached]
            reached.update(new)
            waiting += dict.fromkeys(new)
    return [node for node in offers if node in reached]


def _is_norm(node: Node) -> bool:
    return isinstance(node, ir.RowMap) and node.is_norm


def _worthwhile(offers: list[ir.RowNode]) -> list[ir.RowNode]:
    """Products are. Other work is if it lies between those, and a norm even if beside one."""
    for_product, for_norm = set[str](), set[str]()
    for node in reversed(offers):
        if ir.is_product(node) or node.output in for_product:
            for_product.update(node.inputs)
        if _is_norm(node) or node.output in for_norm:
            for_norm.update(node.inputs)
    chosen, on_vta = [], set[str]()
    for node in offers:
        follows, leads = not on_vta.isdisjoint(node.inputs), node.output in for_product
        is_between = follows and (leads or node.output in for_norm)
        if ir.is_product(node) or is_between or (_is_norm(node) and (follows or leads)):
            chosen.append(node)
            on_vta.add(node.output)
    return chosen


def _with_residuals(graph: Graph) -> Graph:
    """A plain sum joins the dense layer that alone gives one of its terms."""
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        rewriter.made[node.output] = node
        match node:
            case ir.RowMap("sum", gains, inputs=[_, _]) if gains == (1, 1):
                for name, other in (node.inputs, node.inputs[::-1]):
                    layer = rewriter.sole_source(name)
                    if isinstance(layer, ir.RowProduct) and not layer.inputs[1:]:
                        whole = replace(layer, inputs=(*layer.inputs, other))
                        rewriter.made[node.output] = rewriter.merged(whole, node)
                        break
    return rewriter.result()
