"""Rewriting a fused float graph in integers, with conversions where tensors change sides.

Each kind of node has its rule in `rules/`, or for a transformer's, in `rows/`.
"""

from dataclasses import replace

from vtasim.graph import ir
from vtasim.graph.quantise.job import Job
from vtasim.graph.quantise.roles import Role, role
from vtasim.graph.quantise.rows import maps, products
from vtasim.graph.quantise.rows.tensors import RowTensors
from vtasim.graph.quantise.rules import calls, driven, glue, layers, own
from vtasim.graph.quantise.rules.quantiser import Quantiser


def integerise(job: Job) -> Job:
    q = Quantiser(job)
    rows = RowTensors(q)
    for node in job.graph.nodes:
        match node:
            case _ if node.is_on_host:
                q.add_on_floats(node)
            case ir.RowProduct():
                products.dense(rows, node)
            case ir.Scores():
                products.scores(rows, node)
            case ir.Mix():
                products.mix(rows, node)
            case ir.RowMap():
                maps.row_map(rows, node)
            case _ if node.precision == ir.OWN:
                own.keep(q, replace(node, precision=ir.EXACT))
            case ir.Call():
                calls.call(q, node)
            case ir.Scan():
                driven.scan(q, node)
            case ir.Product("matmul"):
                driven.matmul(q, node)
            case ir.Product():
                (layers.layer if node.precision == ir.INT8 else driven.wide_layer)(q, node)
            case _ if role(node) is Role.GLUE and q.stored.keys().isdisjoint(node.inputs):
                # It follows a user's kernel, which has turned out to give its result to the host.
                q.add_on_floats(node.on_host(glue.ON_HOST))
            case ir.Elementwise():
                glue.elementwise(q, node)
            case ir.Pool("average"):
                glue.average(q, node)
            case _:
                glue.move(q, node)
    for name in job.graph.outputs.values():
        q.to_host(name)
    return replace(job, graph=q.result.pruned())
