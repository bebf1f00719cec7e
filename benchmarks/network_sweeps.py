"""How near the cycles of `vtasim sweep` are to those of `infer`."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Figure, report
from benchmarks.models import write_built_in
from benchmarks.whole_networks import compiled
from vtasim.fsim import Fsim
from vtasim.graph import Network
from vtasim.graph.frontend.shapes.architectures import ARCHITECTURES
from vtasim.isa import Config

_DESIGNS = ("plus", "1x32_i8w8a32_15_13_16_15", "2x8_i8w8a32_14_13_14_15+requantise")


def differences(name: str, folder: Path) -> list[float]:
    path, image_path = write_built_in(name, folder)
    network, image, found = Network(name), np.load(image_path), []
    for config in (Config(), *map(Config.load, _DESIGNS)):
        with Fsim(config) as device, compiled(path, image, config).open(device) as session:
            found.append(abs(network.profile(config).cycles / session.run(image).cycles - 1))
    return found


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        apart = [share for name in ARCHITECTURES for share in differences(name, Path(folder))]
    return [
        Figure(f"cycles against a run's, worst of {len(apart)}", 100 * max(apart), "%", at_most=1),
    ]


if __name__ == "__main__":
    report(measure())
