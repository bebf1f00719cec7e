"""For one design: each node's program, and where each int8 tensor lies."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vtasim.compiler import Operator, Schedule, ScheduleError, WorkloadError
from vtasim.graph.ir import Array, Graph, Node
from vtasim.graph.registry import OPS
from vtasim.graph.runtime.space_to_depth import fold_narrow_convolutions
from vtasim.isa import Config, Program, Tensor


@dataclass(frozen=True, eq=False)
class Step:
    """`tensors` says which tensor each of the program's buffers is, constants aside. It is empty
    if the host drives the program, and writes those buffers itself.

    A node with neither a program nor a reason is a concatenation that has nothing to copy.
    """

    node: Node
    program: Program | None = None
    tensors: Mapping[str, str] = dataclasses.field(default_factory=dict)
    task: Operator | None = None
    schedule: Schedule | None = None
    operations: int = 0


class Place(NamedTuple):
    """Part of another tensor."""

    owner: str
    offset: int


@dataclass(frozen=True, eq=False)
class Plan:
    """`layouts` holds the tensors in device memory. `places` has owners before their parts."""

    graph: Graph
    steps: list[Step]
    layouts: dict[str, Tensor]
    places: dict[str, Place]


def make_plan(graph: Graph, config: Config, choose: Callable[[Operator], Schedule]) -> Plan:
    graph = fold_narrow_convolutions(graph, config.block)
    packed = f"NCHW{config.batch}n{config.block}c"
    layouts = {
        name: Tensor(value.shape, "int8", packed)
        for name, value in graph.values.items()
        if value.packed
    }
    places, free = _concatenate_in_place(graph, config, layouts)
    choose = functools.cache(choose)
    compiled = functools.cache(lambda operator, schedule: operator.compile(config, schedule))

    def step(node: Node) -> Step:
        op = OPS[node.op]
        if node.reason or node in free:
            return Step(node)
        assert op.lower
        try:
            operator, task, sources, constants = op.lower(node, graph, config)
            schedule = choose(task)
            program = compiled(operator, schedule)
        except (ScheduleError, WorkloadError) as error:  # The host gets the very same integers.
            return Step(dataclasses.replace(node, reason=str(error).splitlines()[0]))
        if arrays := constants():
            program = program.with_data(_filling(program, arrays))
        tensors = dict(zip(sources, node.inputs, strict=False), output=node.output)
        return Step(node, program, {} if op.drive else tensors, task, schedule, operator.operations)

    return Plan(graph, [step(node) for node in graph.nodes], layouts, places)


def _filling(program: Program, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """A kernel's vector of a value for each channel is repeated for the rows of the batch."""
    filled = dict(arrays)
    for name, array in arrays.items():
        if array.ndim == 1 and (tensor := program.buffer(name).tensor):
            filled[name] = np.broadcast_to(array, tensor.shape)
    return filled


def _concatenate_in_place(
    graph: Graph, config: Config, layouts: Mapping[str, Tensor]
) -> tuple[dict[str, Place], set[Node]]:
    """With one block of the batch, whole blocks of channels can be written side by side."""
    places: dict[str, Place] = {}
    free = set()
    for node in reversed(graph.nodes):
        if node.op != "QConcat" or graph.shape(node.output)[0] > config.batch:
            continue
        whole = all(graph.shape(name)[1] % config.block == 0 for name in node.inputs[:-1])
        if whole and len(set(node.inputs) - set(places)) == len(node.inputs):
            free.add(node)
            offset = 0
            for name in node.inputs:
                places[name] = Place(node.output, offset)
                offset += layouts[name].nbytes
    return places, free
