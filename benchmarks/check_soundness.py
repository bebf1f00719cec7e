"""Whether the checker flags every broken token pair and every quirk that shows on fsim."""

import random

from benchmarks.harness import Figure, report
from tests.check.mutations import broken_pairs, quirky_edits
from tests.support.convolutions import gives_expected
from tests.support.designs import BATCHED, DEFAULT, SMALL
from tests.support.random_programs import random_image
from vtasim.check import check
from vtasim.compiler import resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.fsim import Fsim

SEEDS = 40
SCHEDULES_OF_A_LAYER = 10


def portable_schedules():
    rng = random.Random(0)
    for config in (DEFAULT, BATCHED):
        for name in RESNET18_LAYERS:
            layer, board = resnet18_layer(name, config.batch), Fsim(config, quirks="pynq")
            space, example = layer.space(config), layer.example(config)
            modest = (space.costs["instructions"] < 100_000).nonzero()[0].tolist()
            for at in rng.sample(modest, SCHEDULES_OF_A_LAYER):
                program = layer.compile(config, space[at])
                yield check(program, "pynq").ok and gives_expected(board, program, example)


def measure() -> list[Figure]:
    cases = [(config, seed) for config in (DEFAULT, BATCHED, SMALL) for seed in range(SEEDS)]
    programs = (random_image(*case, expected=False).program for case in cases)
    shares = {
        "check flags, of {} removed token pairs that change a result": [
            flag for program in programs for flag in broken_pairs(program, interleavings=12)
        ],
        "check flags, of {} programs that the quirks change": [
            flag for case in cases for flag in quirky_edits(*case)
        ],
        "clean and right under the quirks, of {} compiled layers": list(portable_schedules()),
    }
    return [
        Figure(what.format(f"{len(flags):,}"), 100 * sum(flags) / len(flags), "%", at_least=100)
        for what, flags in shares.items()
    ]


if __name__ == "__main__":
    report(measure())
