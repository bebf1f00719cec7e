"""The rtl timing profile against tsim: its error over many programs."""

import random
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Figure, report
from tests.support.designs import BATCHED, DEFAULT, SMALL
from tests.support.random_programs import random_image
from vtasim.compiler import Schedule, ScheduleError, resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.isa import Config, Program, execute
from vtasim.timing import RtlTiming, cycles
from vtasim.tsim import Tsim

MEMORIES = [{"latency": 20}, {"latency": 100}]
SHORT_LAYERS = ("C4", "C7", "C10", "C6")


def random_schedules(config: Config, choices: random.Random, wanted: int) -> Iterator[Program]:
    while wanted:
        tiles = {
            name: choices.randint(1, 14) for name in ("tile_h", "tile_w", "tile_ci", "tile_co")
        }
        threads = {name: choices.randint(1, 2) for name in ("oc_nthread", "h_nthread")}
        try:
            layer = resnet18_layer(choices.choice(SHORT_LAYERS))
            yield layer.compile(config, Schedule(**tiles, **threads))
            wanted -= 1
        except ScheduleError:
            continue  # It does not fit.


def errors(config: Config, programs: list[Program], **memory: int) -> list[float]:
    timing = RtlTiming(**memory)
    with Tsim(config, **memory) as device:
        return [abs(cycles(p, timing) / execute(device, p)[1].cycles - 1) for p in programs]


def measure() -> list[Figure]:
    found, choices = [], random.Random(0)
    for config in (DEFAULT, BATCHED, SMALL):
        fuzzed = [
            random_image(config, seed, instructions=50 + 20 * seed, expected=False).program
            for seed in range(70)
        ]
        programs = [*fuzzed, *random_schedules(config, choices, 8)]
        if config == DEFAULT:
            programs += [resnet18_layer(name).compile(config) for name in RESNET18_LAYERS]
            found += errors(config, fuzzed, bandwidth=3)
            found += errors(config, fuzzed, bus_bits=256)
        for memory in MEMORIES:
            found += errors(config, programs, **memory)

    percent = 100 * np.array(found)
    return [
        Figure("rtl timing: programs compared with tsim", len(found), at_least=500),
        Figure("rtl timing: exact to the cycle", 100 * np.mean(percent == 0), "%"),
        Figure("rtl timing: mean error", percent.mean(), "%", at_most=0.5),
        Figure("rtl timing: worst error", percent.max(), "%", at_most=2),
    ]


if __name__ == "__main__":
    report(measure())
