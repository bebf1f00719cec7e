"""The planning passes, in their order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from vtasim.graph.ir import Graph
from vtasim.graph.ir.passes import run_passes
from vtasim.graph.plan.allocate import allocate
from vtasim.graph.plan.fold_inputs import fold_inputs
from vtasim.graph.plan.fuse_pools import fuse_pools
from vtasim.graph.plan.link import link
from vtasim.graph.plan.lower import lower
from vtasim.graph.plan.order import order
from vtasim.graph.plan.select import select
from vtasim.graph.plan.share_bytes import share_bytes
from vtasim.graph.plan.state import Choices, Plan
from vtasim.graph.runtime.executable import Executable
from vtasim.isa import Config

PASSES = (fold_inputs, share_bytes, select, fuse_pools, order, lower, allocate, link)
#: For layers that are each to be timed alone, in the model's order. The result cannot be run.
UNLINKED = (fold_inputs, share_bytes, select, fuse_pools, lower)


def planned(
    graph: Graph,
    config: Config,
    choices: Choices,
    passes: Iterable[Callable[[Plan], Plan]] = PASSES,
) -> Executable:
    choices = choices._replace(schedule=functools.cache(choices.schedule))
    return run_passes(passes, Plan(graph, config, choices, Executable(config))).executable
