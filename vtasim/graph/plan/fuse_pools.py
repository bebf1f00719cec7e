"""A convolution that only a max-pool reads takes the pool into its program, if that is better."""

from dataclasses import replace

import numpy as np

from vtasim.estimate.objectives import best_of, total
from vtasim.graph import ir
from vtasim.graph.plan.choices import Choices
from vtasim.graph.plan.select import Selector
from vtasim.graph.plan.state import Plan
from vtasim.isa import Program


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
                if fused.program and _pays(plan.choices, fused.program, apart):
                    layers[conv] = fused
                    del layers[pool]
    return plan.with_layers([*layers.values()])


def _pays(choices: Choices, fused: Program, apart: list[Program | None]) -> bool:
    if choices.always_fuses or any(one is None for one in apart):
        return True
    aim = choices.aim
    both = aim.spending(fused), total((aim.spending(one), 1) for one in apart if one)
    return best_of(both, lambda spent: spent, aim.objective) is both[0]


def _keeps_order(table: ir.Array | None) -> bool:
    levels = np.arange(ir.INT8_MIN, ir.INT8_MAX + 1)
    return table is None or bool((np.diff(table[levels].astype(int)) >= 0).all())
