"""uint8 weights less their zero point need nine bits, so at `exact` each is split into two int8.

Their layer reads its input twice, which doubles its work and spares it the host.
"""

from dataclasses import replace

import numpy as np

from vtasim.graph import ir
from vtasim.graph.quantise.job import Job, can_keep_integers
from vtasim.graph.quantise.keep_integers import is_bytes, own_weights


def split_weights(job: Job) -> Job:
    if job.mode != "exact" or not can_keep_integers(job.config):
        return job
    values, nodes = dict(job.graph.values), list[ir.Node]()
    names = ir.Names(values)
    for node in job.graph.nodes:
        x = values[node.inputs[0]] if ir.has_kernel(node) else None
        if x and isinstance(node, ir.Product) and (kernel := _split(node, x)) is not None:
            twice = names.unused(f"{node.name}.twice")
            values[twice] = x._replace(shape=(x.shape[0], 2 * x.shape[1], *x.shape[2:]))
            joining = ir.Move(ir.Concat(), name=node.name, label="Concat", inputs=2 * node.inputs)
            nodes.append(replace(joining, outputs=(twice,)))
            node = replace(node, kernel=kernel, inputs=(twice,))
        nodes.append(node)
    return replace(job, graph=replace(job.graph, nodes=nodes, values=values))


def _split(node: ir.Product, x: ir.Value) -> ir.Array | None:
    """None if the layer's weights fit int8 already, or if splitting them would not help."""
    reads_all_channels = node.groups == 1 if node.form == "conv" else len(x.shape) == 2
    if not reads_all_channels or not is_bytes(x.grid) or (weights := own_weights(node)) is None:
        return None
    first = weights.clip(ir.INT8_MIN, ir.INT8_MAX)
    rest = weights - first
    if not rest.any() or not np.array_equal(rest, rest.clip(ir.INT8_MIN, ir.INT8_MAX)):
        return None
    assert node.steps is not None
    steps = ir.along(node.steps, 0, weights.ndim)
    return np.asarray(np.concatenate([first, rest], 1) * steps, node.kernel.dtype)
