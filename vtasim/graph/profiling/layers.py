"""What each layer of a network costs, by the timing model and the estimates."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from vtasim.estimate import Costs, Energy
from vtasim.estimate.energy import activity_of, priced
from vtasim.graph.ir import Graph, Names
from vtasim.graph.profiling.host_work import HostWork, host_work
from vtasim.graph.registry import OPS
from vtasim.graph.runtime.launches import Launch
from vtasim.graph.runtime.plan import Step
from vtasim.graph.runtime.report import blank_report
from vtasim.isa import Program
from vtasim.timing import Profile, PynqTiming, RtlTiming, cycles, profile


@dataclass(frozen=True)
class LayerProfile:
    """One layer of a `NetworkProfile`. The fields that `LayerReport` also has mean the same.

    `limit` names its bottleneck in a word or two. `dram_bytes` is its traffic, by what that holds.
    `energy` and `host_seconds` are estimates, the latter from `host_work`, which counts values,
    functions and multiply-adds. A layer is `refused` if VTA has its operator but cannot hold it.
    """

    name: str
    operator: str
    placement: str
    reason: str = ""
    precision: str = ""
    schedule: str | None = None
    runs: int = 0
    cycles: int | None = None
    operations: int = 0
    utilisation: float | None = None
    limit: str = ""
    dram_bytes: dict[str, int] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)
    energy: Energy = Energy()  # noqa: RUF009
    host_work: HostWork = HostWork()  # noqa: RUF009
    host_seconds: float = 0.0
    refused: bool = False

    def summary(self) -> dict[str, Any]:
        """Ready for JSON."""
        parts = {"energy": self.energy._asdict(), "host_work": self.host_work._asdict()}
        return {**vars(self), **parts, "energy_joules": self.energy.joules}


class Accountant:
    """Prices layers under one timing. `profiles` gains each layer's own, by its name."""

    def __init__(self, timing: RtlTiming | PynqTiming, costs: Costs) -> None:
        self._timing, self._costs = timing, costs
        self.profiles: dict[str, Profile] = {}
        self._names = Names(self.profiles)
        self._profile, self._activity = functools.cache(profile), functools.cache(activity_of)

    def layers(self, stages: Sequence[Step | Launch], graph: Graph) -> Iterator[LayerProfile]:
        for stage in stages:
            if isinstance(stage, Step):
                yield self._step(stage, graph)
                continue
            total, ends = cycles(stage.program, self._timing), [0, *stage.shares(self._timing)]
            for step, (start, end) in zip(stage.steps, itertools.pairwise(ends), strict=True):
                yield self._step(step, graph, round(total * end) - round(total * start))

    def _step(self, step: Step, graph: Graph, share: int | None = None) -> LayerProfile:
        node, blank, op = step.node, blank_report(step), OPS[step.node.op]
        runs, work = op.runs(node, graph) if step.program else 0, host_work(step, graph)
        layer = LayerProfile(
            *(blank.name, blank.operator, blank.placement, blank.reason, blank.precision),
            schedule=blank.schedule,
            operations=step.operations,
            host_work=work,
            host_seconds=work.seconds(max(1, runs), self._costs) if work.values else 0.0,
            refused=bool(node.reason and op.lower),
        )
        return self.with_program(layer, step.program, runs, share) if step.program else layer

    def with_program(
        self, layer: LayerProfile, program: Program, runs: int = 1, share: int | None = None
    ) -> LayerProfile:
        """`share` is the layer's part of a launch's cycles, if it has no launch of its own."""
        timing, config = self._timing, program.config
        if share is not None and isinstance(timing, PynqTiming):
            timing = dataclasses.replace(timing, launch=0)
        name, alone = self._names.unused(layer.name), self._profile(program, timing)
        self.profiles[name] = alone
        total = runs * alone.cycles if share is None else share
        return dataclasses.replace(
            layer,
            name=name,
            runs=runs,
            cycles=total,
            operations=runs * layer.operations,
            utilisation=runs * layer.operations / (2 * config.multipliers * max(1, total)),
            limit=alone.limit,
            dram_bytes={what: runs * size for what, size in alone.traffic.items()},
            counters={what: runs * size for what, size in alone.counters.items()},
            energy=priced(
                self._activity(program), runs, total, config, timing.bus_bits, self._costs
            ),
        )


def total_energy(layers: Sequence[LayerProfile]) -> Energy:
    return Energy(*map(sum, zip(*(layer.energy for layer in layers), strict=True)))
