"""tsim on the ten layers: cycles, time against the scalar yardstick, and memory.

It runs the recorded programs where they are present, and otherwise our compiler's.
"""

import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from benchmarks.harness import Figure, recorded_layers, report, scalar_seconds
from vtasim import autotune
from vtasim.compiler import resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.fsim import Fsim
from vtasim.isa import Config, Image, Loaded, count
from vtasim.schedules import best_schedule
from vtasim.tsim import Tsim

# ru_maxrss is in bytes on macOS, and in KiB elsewhere.
_PEAK_MEMORY = """
import resource, sys
from vtasim.isa import Image
from vtasim.tsim import Tsim
with Tsim() as device:
    for path in sys.argv[1:]:
        Image.load(path).run(device)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)
"""


def layer_images() -> list[Image]:
    if paths := recorded_layers():
        return [Image.load(path) for path in paths]
    layers, device = map(resnet18_layer, RESNET18_LAYERS[1:]), Fsim(Config())
    return [autotune.measure(op, device, best_schedule(op, Config())).image() for op in layers]


def peak_memory(images) -> int:
    """In bytes, of a new process that runs them."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{number}.npz" for number in range(len(images))]
        for image, path in zip(images, paths, strict=True):
            image.save(path)
        return int(subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY, *paths]))


@cache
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
    source = "recorded" if recorded_layers() else "compiled"
    ratio = sum(seconds) / scalar_seconds(operations)
    return [
        Figure(f"RTL, the {source} C2", cycles[0], "cycles", at_most=550_000),
        Figure(f"RTL, the ten {source} layers", sum(cycles), "cycles", at_most=3_050_000),
        Figure("tsim's time over the scalar yardstick's, the ten layers", ratio, "x", at_most=35),
        Figure("tsim's rate", sum(cycles) / sum(seconds), "cycles/s"),
        Figure("tsim's peak memory", peak_memory(images) / 1e6, "MB", at_most=500),
    ]


if __name__ == "__main__":
    report(measure())
