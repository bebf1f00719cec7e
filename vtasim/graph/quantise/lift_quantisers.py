"""A pre-quantised model's rounding becomes the clip that it implies, unless it is to be `exact`."""

from vtasim.graph import ir
from vtasim.graph.quantise.job import Job


def lift_quantisers(job: Job) -> Job:
    """VTA's int8 has grids of its own."""

    def lifted(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Convert) and isinstance(node.how, ir.Snap):
            return ir.Elementwise("clip").clipped_to(*node.how.grid.bounds).standing_for(node)
        return node

    return job if job.mode == "exact" else job.with_nodes(map(lifted, job.graph.nodes))
