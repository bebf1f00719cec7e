"""Finding a good schedule for each layer on each design, and counting its cycles."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vtasim.compiler import Conv2D, Schedule, ScheduleError, WorkloadError
from vtasim.errors import ProgramError
from vtasim.isa import Config, Memory
from vtasim.schedules import best_schedule
from vtasim.schedules.rates import rates_for
from vtasim.sweep.grid import Grid
from vtasim.timing import PynqTiming, RtlTiming, Timing, cycles, load_timing


@dataclass(frozen=True)
class Point:
    """One design with one bus. If it cannot run the layers, `reason` says why.

    `cycles` is the sum over the layers. `cycles_per_image` divides each by its batch, and so
    compares designs whose batches differ.
    """

    design: str
    bus_bits: int
    multipliers: int | None = None
    scratchpad_bytes: int | None = None
    cycles: int | None = None
    cycles_per_image: int | None = None
    utilisation: float | None = None
    reason: str | None = None
    layer_cycles: dict[str, int] = field(default_factory=dict)
    schedules: dict[str, str] = field(default_factory=dict)


def sweep(
    grid: Grid,
    layers: Callable[[Config], Mapping[str, Conv2D]],
    timings: Sequence[Timing] = ("rtl",),
    candidates: int = 4,
) -> Iterator[Point]:
    """A point for each design and timing. `layers` gives the named layers for a design.

    Each layer takes the quickest, by the timing model, of its best known schedule, the
    `candidates` that the closed-form cost ranks first, and the winners on the design before.
    """
    profiles = [load_timing(timing) for timing in timings]
    chooser = _Chooser(candidates)
    for name, design in grid.designs().items():
        for timing in profiles:
            if isinstance(design, str):
                yield Point(name, timing.bus_bits, reason=design)
            else:
                yield _measure(design, timing, layers(design), chooser)


def _measure(
    config: Config,
    timing: RtlTiming | PynqTiming,
    layers: Mapping[str, Conv2D],
    chooser: "_Chooser",
) -> Point:
    multipliers = config.batch * config.block**2
    scratchpads = (Memory.UOP, Memory.INP, Memory.WGT, Memory.ACC)
    size = sum(config.depth(memory) * config.element_bytes(memory) for memory in scratchpads)
    hardware = (config.name, timing.bus_bits, multipliers, size)
    counts, schedules = {}, {}
    for name, layer in layers.items():
        try:
            counts[name], schedule = chooser.quickest(layer, config, timing)
        except (ScheduleError, WorkloadError, ProgramError) as error:
            return Point(*hardware, reason=f"{name}: {' '.join(str(error).split())}")
        schedules[name] = str(schedule)
    total = sum(counts.values())
    operations = sum(layer.operations for layer in layers.values())
    return Point(
        *hardware,
        cycles=total,
        cycles_per_image=round(sum(counts[name] / layer.batch for name, layer in layers.items())),
        utilisation=operations / (2 * multipliers * max(1, total)),
        layer_cycles=counts,
        schedules=schedules,
    )


class _Chooser:
    """Remembers recent winners, so that a larger design does not lose by an unluckier schedule."""

    def __init__(self, candidates: int) -> None:
        self._candidates = candidates
        self._winners: dict[tuple[Conv2D, int, int], dict[int, Schedule]] = {}

    def quickest(
        self, layer: Conv2D, config: Config, timing: RtlTiming | PynqTiming
    ) -> tuple[int, Schedule]:
        space = layer.space(config, rates_for(timing))
        ranked = np.argsort(space.costs["cycles"], kind="stable")[: self._candidates].tolist()
        fresh = dict.fromkeys([best_schedule(layer, config, timing), *(space[at] for at in ranked)])
        counts = {schedule: cycles(layer.compile(config, schedule), timing) for schedule in fresh}
        by_bus = self._winners.setdefault((layer, config.batch, config.block), {})
        for schedule in by_bus.values():
            if schedule not in counts:
                with contextlib.suppress(ScheduleError):  # It may need larger scratchpads.
                    counts[schedule] = cycles(layer.compile(config, schedule), timing)
        best = by_bus[timing.bus_bits] = min(counts, key=counts.__getitem__)
        return counts[best], best
