"""The order with the fewest launches: the host does all that it can, then the device, and so on.

Each side keeps the model's order.
"""

from dataclasses import replace

from vtasim.graph.ir import in_order
from vtasim.graph.plan.state import Plan


def order(plan: Plan) -> Plan:
    nodes = plan.graph.nodes
    maker = {name: place for place, node in enumerate(nodes) for name in node.outputs}
    needs = {at: [maker[n] for n in node.inputs if n in maker] for at, node in enumerate(nodes)}
    places = in_order(needs, [plan.layers[node].needs_host for node in nodes])
    return replace(plan, graph=plan.graph.with_nodes(nodes[place] for place in places))
