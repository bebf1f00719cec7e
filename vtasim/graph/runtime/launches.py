"""The order in which a plan's steps run, with each run of device layers linked into one program."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vtasim.caching import cached_property
from vtasim.compiler.lang import Within, link
from vtasim.graph.runtime.memory import Activations, place_activations
from vtasim.graph.runtime.plan import Plan, Step
from vtasim.isa import Config, Program, count
from vtasim.timing import PynqTiming, RtlTiming, profile

#: The buffer of a linked program that holds every layer's inputs and outputs.
ACTIVATIONS = "activations"
#: Longer runs of layers are cut, since a board keeps the instructions in contiguous memory too.
_MOST_INSTRUCTIONS = 1 << 19


class Launch:
    """Layers that the device runs without the host."""

    def __init__(self, steps: Sequence[Step], activations: Activations) -> None:
        self.steps, self._programs = steps, [step.program for step in steps if step.program]
        places = (
            {buffer: Within(ACTIVATIONS, activations.offsets[n]) for buffer, n in s.tensors.items()}
            for s in steps
        )
        self.program = link(list(zip(self._programs, places, strict=True)))
        self.shares = functools.cache(self._shares)

    @cached_property
    def counters(self) -> list[dict[str, int]]:
        return [count(program) for program in self._programs]

    @cached_property
    def _last_stores(self) -> np.ndarray:
        """Each layer's, as an index into the linked program."""
        counts = [len(_stores(program)) for program in self._programs]
        return np.asarray(_stores(self.program)[np.cumsum(counts) - 1])

    def by_output(self, rows: np.ndarray) -> Iterator[tuple[str, list[int]]]:
        """Counts for each layer's output, from rows of a STORE's index and its own counts."""
        totals = np.zeros((len(self.steps), rows.shape[1] - 1), np.int64)
        np.add.at(totals, np.searchsorted(self._last_stores, rows[:, 0]), rows[:, 1:])
        return zip((step.node.output for step in self.steps), totals.tolist(), strict=True)

    def _shares(self, timing: RtlTiming | PynqTiming) -> list[float]:
        """How far through the launch each layer's last store ends, by the timing model."""
        ends = profile(self.program, timing).timeline.end[self._last_stores]
        return list((ends / ends[-1]).tolist())


def _stores(program: Program) -> np.ndarray:
    return program.transfers.instruction[program.transfers.is_store]


class Itinerary(NamedTuple):
    """`stages` are in the order that they run. A step that stands alone needs the host."""

    plan: Plan
    stages: list[Step | Launch]
    activations: Activations


def make_itinerary(plan: Plan, config: Config) -> Itinerary:
    order = list(_fewest_changes_of_side(plan.steps))
    activations = place_activations(plan, order, config.alignment)
    stages: list[Step | Launch] = []
    for on_host, steps in itertools.groupby(order, lambda step: step.needs_host):
        if on_host:
            stages += steps
        else:
            runs = _cut_to_size([step for step in steps if step.program])
            stages += [Launch(run, activations) for run in runs]
    return Itinerary(plan, stages, activations)


def _fewest_changes_of_side(steps: Sequence[Step]) -> Iterator[Step]:
    """The host does all that it can, then the device, and so on. Each keeps the model's order."""
    maker = {name: place for place, step in enumerate(steps) for name in step.node.outputs}
    waits_for = [{maker[n] for n in step.node.inputs if n in maker} for step in steps]
    readers: dict[int, list[int]] = defaultdict(list)
    ready: dict[bool, list[int]] = {True: [], False: []}
    for place, makers in enumerate(waits_for):
        for earlier in makers:
            readers[earlier].append(place)
        if not makers:
            ready[steps[place].needs_host].append(place)
    on_host = True
    while ready[True] or ready[False]:
        on_host = on_host if ready[on_host] else not on_host
        done = heapq.heappop(ready[on_host])
        yield steps[done]
        for reader in readers[done]:
            waits_for[reader].remove(done)
            if not waits_for[reader]:
                heapq.heappush(ready[steps[reader].needs_host], reader)


def _cut_to_size(steps: list[Step]) -> list[list[Step]]:
    runs: list[list[Step]] = []
    length = _MOST_INSTRUCTIONS
    for step in steps:
        assert step.program
        length += len(step.program)
        if length > _MOST_INSTRUCTIONS:
            runs.append([])
            length = len(step.program)
        runs[-1].append(step)
    return runs
