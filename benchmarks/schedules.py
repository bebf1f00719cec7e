"""Compile, run and verify every divisor schedule that surely fits, and seeded ragged ones."""

import random
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import Figure, report
from tests.support.convolutions import divisor_schedules, gives_expected, ragged_schedule
from vtasim.check import check
from vtasim.cli.reports.terminal import note
from vtasim.compiler import resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.fsim import Fsim
from vtasim.isa import Config

RAGGED_PER_LAYER = 200


def sweep(name: str) -> tuple[int, int, int]:
    config, layer, chooser = Config(), resnet18_layer(name), random.Random(name)
    device, example = Fsim(config, timing=None), layer.example(config)
    divisors = list(divisor_schedules(layer))
    ragged = [ragged_schedule(layer, chooser) for _ in range(RAGGED_PER_LAYER)]
    failures = 0
    for schedule in divisors + ragged:
        program = layer.compile(config, schedule)
        if not (gives_expected(device, program, example) and check(program, target="pynq").ok):
            note(f"fails: vtasim bench conv2d --layer {name} --schedule {schedule}")
            failures += 1
    return len(divisors), len(ragged), failures


def measure() -> list[Figure]:
    with ProcessPoolExecutor() as pool:
        divisors, ragged, failures = map(
            sum, zip(*pool.map(sweep, RESNET18_LAYERS[1:]), strict=True)
        )
    return [
        Figure("divisor schedules that surely fit", divisors),
        Figure("ragged schedules", ragged, at_least=2000),
        Figure("schedules that are wrong or fail check --target pynq", failures, at_most=0),
    ]


if __name__ == "__main__":
    report(measure())
