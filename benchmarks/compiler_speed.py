"""Compile time, start-up time, and how both time and memory grow with the workload."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tracemalloc
from pathlib import Path

from benchmarks.harness import Figure, best_seconds, report, scalar_seconds
from vtasim.compiler import Conv2D, resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.fsim import Fsim
from vtasim.isa import Config, execute

VTASIM = Path(sys.executable).with_name("vtasim")


def run_command(*command: str | Path) -> tuple[bytes, float]:
    """Its output, and its peak memory in MB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} failed")
    return output, usage.ru_maxrss / 1024


def compile_figures() -> list[Figure]:
    budget, config = scalar_seconds(resnet18_layer("C2").operations), Config()
    runs = [run_command(VTASIM, "bench", "conv2d", "--json") for _ in range(3)]
    shipped = min(
        statistics.median(row["compile_seconds"] for row in json.loads(output)[1:])
        for output, _ in runs
    )
    layers = [resnet18_layer(name) for name in RESNET18_LAYERS[1:]]
    chosen = statistics.median(best_seconds(lambda op=op: op.compile(config)) for op in layers)
    return [
        Figure("median compile of the ten layers", shipped * 1e3, "ms"),
        Figure("... over the scalar yardstick's time for C2", shipped / budget, "x", at_most=0.5),
        Figure("... when the schedule must be chosen first", chosen / budget, "x", at_most=1),
        Figure("bench conv2d, peak memory", max(mb for _, mb in runs), "MB", at_most=300),
    ]


def start_up_figures() -> list[Figure]:
    def seconds(*command: str | Path) -> float:
        return best_seconds(lambda: run_command(*command), repeat=10)

    numpy = seconds(sys.executable, "-c", "import numpy")
    layer = seconds(VTASIM, "bench", "conv2d", "--layer", "C2")
    return [
        Figure(
            "vtasim --help, over import numpy", seconds(VTASIM, "--help") / numpy, "x", at_most=3
        ),
        Figure("bench conv2d --layer C2, over import numpy", layer / numpy, "x", at_most=5),
    ]


def cost(layer: Conv2D) -> tuple[float, float]:
    """Seconds and peak bytes to compile, run and verify it."""
    config = Config()
    schedule = layer.default_schedule(config)

    def job() -> None:
        example = layer.example(config)
        outputs, _ = execute(Fsim(config), layer.compile(config, schedule), example.inputs)
        if not (outputs["output"] == example.expected).all():
            sys.exit(f"{layer} is wrong")

    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return best_seconds(job, repeat=3), peak


def scaling_figures() -> list[Figure]:
    base, figures = resnet18_layer("C2", batch=2), []
    seconds, memory = cost(base)
    for what, changes in (("batch", {"batch": 20}), ("image area", {"height": 280, "width": 112})):
        more_seconds, more_memory = cost(dataclasses.replace(base, **changes))
        figures += [
            Figure(f"ten times the {what}: time", more_seconds / seconds, "x", at_most=12),
            Figure(f"ten times the {what}: memory", more_memory / memory, "x", at_most=12),
        ]
    return figures


def measure() -> list[Figure]:
    return compile_figures() + start_up_figures() + scaling_figures()


if __name__ == "__main__":
    report(measure())
