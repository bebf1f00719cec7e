"""The four whole networks on the design `plus`, beside the default design."""

import sys
from pathlib import Path

import numpy as np

from benchmarks import whole_networks
from benchmarks.harness import Figure, report
from benchmarks.whole_networks import compiled, error_percent, on_rtl
from vtasim.isa import Config

MOST_CYCLES = {
    "resnet18": 8_000_000,
    "resnet50": 18_300_000,
    "mobilenet_v2": 2_600_000,
    "yolov3_tiny": 12_300_000,
}


def figures(name: str, path: Path, image: np.ndarray) -> list[Figure]:
    plus, default = (compiled(path, image, config) for config in (Config.load("plus"), Config()))
    errors = error_percent(plus, image), error_percent(default, image)
    cycles = on_rtl(plus, image, target=None).cycles
    return [
        Figure(f"{name} on tsim", cycles, "cycles", at_most=MOST_CYCLES[name]),
        Figure(
            "... error against float, over the default's", errors[0] / errors[1], "x", at_most=1
        ),
    ]


def measure(*names: str) -> list[Figure]:
    return whole_networks.measure(*names, each=figures)


if __name__ == "__main__":
    report(measure(*sys.argv[1:]))
