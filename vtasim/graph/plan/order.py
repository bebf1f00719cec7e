"""The order with the fewest launches: the host does all that it can, then the device, and so on.

Each side keeps the model's order.
"""

import heapq
from collections import defaultdict
from dataclasses import replace

from vtasim.graph.plan.state import Plan


def order(plan: Plan) -> Plan:
    nodes, ordered = plan.graph.nodes, []
    maker = {name: place for place, node in enumerate(nodes) for name in node.outputs}
    waits_for = [{maker[name] for name in node.inputs if name in maker} for node in nodes]
    readers: dict[int, list[int]] = defaultdict(list)
    ready: dict[bool, list[int]] = {True: [], False: []}
    for place, makers in enumerate(waits_for):
        for earlier in makers:
            readers[earlier].append(place)
        if not makers:
            ready[plan.layers[nodes[place]].needs_host].append(place)
    on_host = True
    while ready[True] or ready[False]:
        on_host = on_host if ready[on_host] else not on_host
        done = heapq.heappop(ready[on_host])
        ordered.append(nodes[done])
        for reader in readers[done]:
            waits_for[reader].remove(done)
            if not waits_for[reader]:
                heapq.heappush(ready[plan.layers[nodes[reader]].needs_host], reader)
    return replace(plan, graph=plan.graph.with_nodes(ordered))
