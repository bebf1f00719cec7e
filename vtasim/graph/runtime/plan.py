"""For one design: each node's program, and which int8 tensors lie inside others."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vtasim.caching import cached_property
from vtasim.compiler import Operator, Schedule, ScheduleError, WorkloadError
from vtasim.compiler.lang import Within, link
from vtasim.graph.ir import Array, Graph, Node
from vtasim.graph.registry import OPS
from vtasim.graph.runtime.narrow_inputs import fold_narrow_convolutions
from vtasim.isa import Config, Program, Tensor
from vtasim.timing import cycles

Compiler = Callable[[Operator, Schedule], Program]


@dataclass(frozen=True, eq=False)
class Step:
    """`tensors` says which tensor each of the program's buffers is, constants aside. It is empty
    if the host drives the program, and writes those buffers itself.

    A node with neither a program nor a reason is a concatenation or a split with nothing to copy.
    """

    node: Node
    program: Program | None = None
    tensors: Mapping[str, str] = dataclasses.field(default_factory=dict)
    task: Operator | None = None
    schedule: Schedule | None = None
    operations: int = 0

    @cached_property
    def schedule_text(self) -> str:
        """Every run's report has it."""
        return str(self.schedule)

    @property
    def needs_host(self) -> bool:
        return bool(self.node.reason or (self.program and not self.tensors))


@dataclass(frozen=True, eq=False)
class Plan:
    """`layouts` holds the tensors in device memory, and `places` those that are part of another."""

    graph: Graph
    steps: list[Step]
    layouts: dict[str, Tensor]
    places: dict[str, Within]


class Choices(NamedTuple):
    """How to choose a layer's schedule, and between fusing two layers and running them apart.

    With `bare`, that compiles each layer, and its program gets no weights: it can only be timed.
    """

    schedule: Callable[[Operator], Schedule]
    cost: Callable[[Program], float] = cycles
    bare: Compiler | None = None


def make_plan(graph: Graph, config: Config, choices: Choices) -> Plan:
    graph = fold_narrow_convolutions(graph, config.block)
    packed = f"NCHW{config.batch}n{config.block}c"
    layouts = {
        name: Tensor(value.shape, "int8", packed)
        for name, value in graph.values.items()
        if value.packed
    }
    places, free = _share_bytes(graph, config, layouts)
    lowering = _Lowering(graph, config, choices)
    steps = {node: Step(node) if node in free else lowering.step(node) for node in graph.nodes}
    for conv, pool in _pooled_convolutions(graph):
        fused = lowering.step(_fused(conv, pool))
        apart = [steps[node].program for node in (conv, pool)]
        cost_apart = sum(choices.cost(program) if program else np.inf for program in apart)
        if fused.program and choices.cost(fused.program) < cost_apart:
            steps[conv] = fused
            del steps[pool], layouts[conv.output]
    return Plan(graph, list(steps.values()), layouts, places)


class _Lowering:
    def __init__(self, graph: Graph, config: Config, choices: Choices) -> None:
        self._graph, self._config, self._has_weights = graph, config, not choices.bare
        self._choose = functools.cache(choices.schedule)
        self._compiled = choices.bare or functools.cache(lambda op, how: op.compile(config, how))
        self._stacked = functools.cache(_stacked)

    def step(self, node: Node) -> Step:
        op = OPS[node.op]
        if node.reason:
            return Step(node)
        assert op.lower
        try:
            lowered = op.lower(node, self._graph, self._config)
            schedule = self._choose(lowered.task)
            program = self._compiled(lowered.operator, schedule)
        except (ScheduleError, WorkloadError) as error:  # The host gets the very same integers.
            return Step(dataclasses.replace(node, reason=str(error).splitlines()[0]))
        if self._has_weights and (arrays := lowered.constants()):
            program = program.with_data(_filling(program, arrays))
        if lowered.stack:
            program = self._stacked(program, lowered.stack)
        tensors = dict(zip(lowered.sources, node.inputs, strict=False), output=node.output)
        operations = lowered.operator.operations * max(1, lowered.stack)
        return Step(node, program, {} if op.drive else tensors, lowered.task, schedule, operations)


def _filling(program: Program, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """A kernel's vector of a value for each channel is repeated for the rows of the batch."""
    filled = dict(arrays)
    for name, array in arrays.items():
        if array.ndim == 1 and (tensor := program.buffer(name).tensor):
            filled[name] = np.broadcast_to(array, tensor.shape)
    return filled


def _stacked(program: Program, count: int) -> Program:
    """The program run `count` times in one launch. Its buffers with no data gain a first axis."""
    stacks = {b.name: b.tensor for b in program.buffers if b.data is None and b.tensor}

    def places(at: int) -> dict[str, str | Within]:
        shared: dict[str, str | Within] = {buffer.name: buffer.name for buffer in program.buffers}
        return shared | {name: Within(name, at * one.nbytes) for name, one in stacks.items()}

    linked = link([(program, places(at)) for at in range(count)])
    buffers = [
        dataclasses.replace(b, tensor=Tensor((count, *t.shape), t.dtype, f"S{t.layout}"))
        if (t := stacks.get(b.name))
        else b
        for b in linked.buffers
    ]
    return Program(linked.config, linked.insn, tuple(buffers))


def _pooled_convolutions(graph: Graph) -> list[tuple[Node, Node]]:
    """Each convolution on VTA that only a max-pool reads, with that pool."""
    readers = graph.readers()
    return [
        (node, pool)
        for node in graph.nodes
        if node.op == "QConv" and not node.reason and len(readers[node.output]) == 1
        for pool in readers[node.output]
        if pool.op == "QMaxPool" and not pool.reason and _keeps_order(node)
    ]


def _keeps_order(conv: Node) -> bool:
    table = conv.attrs.get("table")
    return table is None or bool((np.diff(table[np.arange(-128, 128)].astype(int)) >= 0).all())


def _fused(conv: Node, pool: Node) -> Node:
    label = f"{conv.label}+{pool.label}"
    return dataclasses.replace(conv.changed(pool=pool.attrs), outputs=pool.outputs, label=label)


def _share_bytes(
    graph: Graph, config: Config, layouts: Mapping[str, Tensor]
) -> tuple[dict[str, Within], set[Node]]:
    """With one block of the batch, whole blocks of channels lie one after another.

    So a split's parts can be read where they are, and a concatenation's written side by side.
    """
    places: dict[str, Within] = {}
    free = set()
    joins = (node for node in graph.nodes if node.op in ("QChannels", "QConcat"))
    nodes = [node for node in joins if graph.shape(node.output)[0] <= config.batch]
    for node in nodes:
        if node.op == "QChannels" and node.attrs["start"] % config.block == 0:
            source, first = layouts[node.inputs[0]], node.attrs["start"] // config.block
            offset = source.nbytes // source.packed_shape[1] * first
            places[node.output] = Within(node.inputs[0], offset)
            free.add(node)
    for node in reversed(nodes):
        whole = all(graph.shape(name)[1] % config.block == 0 for name in node.inputs[:-1])
        unplaced = len(set(node.inputs) - set(places)) == len(node.inputs)
        if node.op == "QConcat" and whole and unplaced:
            free.add(node)
            offset = 0
            for name in node.inputs:
                places[name] = Within(node.output, offset)
                offset += layouts[name].nbytes
    return places, free
