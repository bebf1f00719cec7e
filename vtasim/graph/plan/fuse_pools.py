"""A convolution that only a max-pool reads takes the pool into its program, if that is quicker."""

import math
from dataclasses import replace

import numpy as np

from vtasim.graph import ir
from vtasim.graph.plan.select import Selector
from vtasim.graph.plan.state import Plan


def fuse_pools(plan: Plan) -> Plan:
    readers, layers, selector = plan.graph.readers(), dict(plan.layers), Selector(plan)
    for conv in plan.graph.nodes:
        match conv, readers[conv.output]:
            case ir.Product("conv", rows=None, rescale=ir.Rescale(table=table)), [
                ir.Pool("max", window) as pool
            ] if _keeps_order(table):
                label = f"{conv.label}+{pool.label}"
                both = replace(conv, pool=window, outputs=pool.outputs, label=label)
                both = replace(both, place=ir.Place.DEVICE, reason="")  # Alone, it may not fit.
                fused, apart = selector.layer(both), [layers[node].program for node in (conv, pool)]
                cost_apart = sum(plan.choices.cost(one) if one else math.inf for one in apart)
                if fused.program and plan.choices.cost(fused.program) < cost_apart:
                    layers[conv] = fused
                    del layers[pool]
    return plan.with_layers([*layers.values()])


def _keeps_order(table: ir.Array | None) -> bool:
    levels = np.arange(ir.INT8_MIN, ir.INT8_MAX + 1)
    return table is None or bool((np.diff(table[levels].astype(int)) >= 0).all())
