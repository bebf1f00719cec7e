"""How well 66 trials on a virtual board predict networks that were not tuned.

Each job is `tune` with its default settings and six trials for each of ResNet-18's eleven layers.
The board follows a profile that neither the tuner nor the fit is told.
"""

import dataclasses
import functools
import itertools
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import Figure, report
from vtasim.agent.virtual import VirtualBoard, stand_in_bitstream
from vtasim.autotune import BoardFit, fit_board, tune
from vtasim.board import Bitstream
from vtasim.compiler import resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.graph import Network
from vtasim.isa import Config
from vtasim.timing import PynqTiming

TRIALS, SEEDS, MOST_ERROR = 6, range(3), 3
NETWORKS = ("mobilenet_v2", "resnet50", "vit_tiny", "yolov3_tiny")
_changed = functools.partial(dataclasses.replace, PynqTiming())
HIDDEN = [
    PynqTiming(3, 90, 2.2, 1.4, 3.5, 30, 3, 0.4, 15_000, 8),
    _changed(read_row=150, read_beat=4, cached_beat=2.5, write_row=60, write_beat=5),
    _changed(alu_step=1, read_row=12, banked_beat=1, write_beat=1, contention=0, launch=500),
    _changed(alu_step=4, contention=3, launch=60_000, host_instruction=40),
]


def fitted(hidden: PynqTiming, seed: int) -> BoardFit:
    def board(config: Config) -> VirtualBoard:
        device = VirtualBoard(timing=hidden, seed=seed, check=False)
        device.flash(Bitstream.parse(stand_in_bitstream(config)), config)
        return device

    layers = {name: resnet18_layer(name) for name in RESNET18_LAYERS}
    outcomes = tune(layers, device=board, trials=TRIALS, seed=seed, workers=1)
    return fit_board(record for outcome in outcomes for record in outcome.records)


def measure() -> list[Figure]:
    truths, seeds = zip(*itertools.product(HIDDEN, SEEDS), strict=True)
    with ProcessPoolExecutor() as pool:
        fits = list(pool.map(fitted, truths, seeds))
    figures = []
    for network in map(Network, NETWORKS):
        cycles = functools.cache(lambda timing, of=network: of.profile(timing=timing).cycles)
        before, after = (
            100 * max(abs(cycles(guess) / cycles(truth) - 1) for guess, truth in pairs)
            for pairs in (
                zip(itertools.repeat("pynq"), HIDDEN),
                zip((fit.timing for fit in fits), truths, strict=True),
            )
        )
        what, beside = f"{network.name}, worst error", {"with `pynq`": f"{before:.0f}%"}
        figures.append(Figure(what, after, "%", at_most=MOST_ERROR, beside=beside))
    held_out = 100 * max(fit.errors()["held_out_mean_error"] for fit in fits)
    return [*figures, Figure("mean error on held-out layers, worst job", held_out, "%")]


if __name__ == "__main__":
    report(measure())
