"""tsim on the ten layers: its time against the scalar yardstick, and against the timing model.

It runs the recorded programs where they are present, and otherwise our compiler's.
"""

import sys
import time

from benchmarks.harness import Figure, best_seconds, recorded_layers, report, scalar_seconds
from vtasim import autotune, timing
from vtasim.compiler import resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.fsim import Fsim
from vtasim.isa import Config, Image, Loaded, count
from vtasim.schedules import best_schedule
from vtasim.tsim import Tsim


def layer_images() -> list[Image]:
    if paths := recorded_layers():
        return [Image.load(path) for path in paths]
    layers, device = map(resnet18_layer, RESNET18_LAYERS[1:]), Fsim(Config())
    return [autotune.measure(op, device, best_schedule(op, Config())).image() for op in layers]


def ten_layers() -> list[tuple[Image, int, float]]:
    """Each layer, with its cycles and the least processor time that tsim took for it."""
    measured = []
    with Tsim() as device:
        for name, image in zip(RESNET18_LAYERS[1:], layer_images(), strict=True):
            times = []
            after, result = image.run(device)
            if after.mismatches(result):
                sys.exit(f"{name} is wrong on tsim: {after.mismatches(result)[0]}")
            with Loaded(device, image.program) as loaded:
                for _ in range(3):
                    start = time.thread_time()
                    loaded.run()
                    times.append(time.thread_time() - start)
            measured.append((image, result.cycles, min(times)))
    return measured


def measure() -> list[Figure]:
    images, cycles, seconds = zip(*ten_layers(), strict=True)
    operations = sum(2 * 16 * 16 * count(image.program)["gemm_counter"] for image in images)
    model = best_seconds(lambda: [timing.cycles(image.program) for image in images], 50)
    ratio = sum(seconds) / scalar_seconds(operations)
    return [
        Figure("tsim's time over the scalar yardstick's, the ten layers", ratio, "x", at_most=35),
        Figure("tsim's rate", sum(cycles) / sum(seconds), "cycles/s"),
        Figure("the `rtl` timing model's speed over tsim's", sum(seconds) / model, "x", 1000),
    ]


if __name__ == "__main__":
    report(measure())
