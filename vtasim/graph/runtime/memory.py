"""One stretch of device memory for all activations, shared by those whose lives do not overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vtasim.compiler.lang import Within
from vtasim.graph.runtime.plan import Plan, Step


class Activations(NamedTuple):
    nbytes: int
    offsets: dict[str, int]


class _Block(NamedTuple):
    offset: int
    end: int
    last_use: int


def place_activations(plan: Plan, order: Sequence[Step], alignment: int) -> Activations:
    """Each tensor takes the lowest gap that holds it when it is first written."""
    homes = {name: _home(plan, name) for name in plan.layouts}
    lives: dict[str, tuple[int, int]] = {}
    for time, step in enumerate(order):
        for name in (*step.node.inputs, *step.node.outputs):
            if home := homes.get(name):
                lives[home.name] = lives.get(home.name, (time,))[0], time

    offsets: dict[str, int] = {}
    in_use: list[_Block] = []
    nbytes = 0
    for name, (first_use, last_use) in lives.items():
        in_use = sorted(block for block in in_use if block.last_use >= first_use)
        size, offset = plan.layouts[name].nbytes, 0
        for block in in_use:
            if offset + size <= block.offset:
                break
            offset = -(-block.end // alignment) * alignment
        offsets[name], nbytes = offset, max(nbytes, offset + size)
        in_use.append(_Block(offset, offset + size, last_use))
    return Activations(nbytes, {name: offsets[at.name] + at.offset for name, at in homes.items()})


def _home(plan: Plan, name: str) -> Within:
    """Its place in the outermost tensor that holds it, which may be itself."""
    offset = 0
    while name in plan.places:
        name, offset = plan.places[name].name, offset + plan.places[name].offset
    return Within(name, offset)
