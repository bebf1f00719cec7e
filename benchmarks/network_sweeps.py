"""How long `vtasim sweep resnet18` takes, and how near its cycles are to those of `infer`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import Figure, report
from benchmarks.whole_networks import compiled, write_built_in
from vtasim.fsim import Fsim
from vtasim.graph import Network
from vtasim.graph.frontend.shapes.architectures import ARCHITECTURES
from vtasim.isa import Config

#: Twenty designs, and ten times as many. No two of those have the same scratchpads and tile.
_FEW = "--block 16,32 --inp-kib 2,4,8,16,32 --wgt-kib 128 --acc-kib 32,128"
_MANY = "--block 16,32 --inp-kib 2,4,8,16,32 --wgt-kib 16,32,64,128,256 --acc-kib 16,32,64,128"
_DESIGNS = ("plus", "1x32_i8w8a32_15_13_16_15", "2x8_i8w8a32_14_13_14_15+requantise")


def sweep_seconds(axes: str) -> tuple[int, float]:
    """The designs that ran, and the command's wall time."""
    command = [Path(sys.executable).with_name("vtasim"), "sweep", "resnet18", *axes.split()]
    start = time.perf_counter()
    done = subprocess.run([*command, "--no-resume", "--json"], capture_output=True, check=True)
    seconds = time.perf_counter() - start
    return sum(bool(point["cycles"]) for point in json.loads(done.stdout)), seconds


def differences(name: str, folder: Path) -> list[float]:
    path, image_path = write_built_in(name, folder)
    network, image, found = Network(name), np.load(image_path), []
    for config in (Config(), *map(Config.load, _DESIGNS)):
        with Fsim(config) as device, compiled(path, image, config).open(device) as session:
            found.append(abs(network.profile(config).cycles / session.run(image).cycles - 1))
    return found


def measure() -> list[Figure]:
    (few, brief), (many, long) = sweep_seconds(_FEW), sweep_seconds(_MANY)
    with tempfile.TemporaryDirectory() as folder:
        apart = [share for name in ARCHITECTURES for share in differences(name, Path(folder))]
    return [
        Figure(f"{many} designs on ResNet-18", long, "s", at_most=60),
        Figure(f"... over the time for {few}", long / brief, "x", at_most=12),
        Figure(f"cycles against a run's, worst of {len(apart)}", 100 * max(apart), "%", at_most=1),
    ]


if __name__ == "__main__":
    report(measure())
