"""Random programs on tsim, fsim and the timing model: 10,000 without extensions, 10,000 with."""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.harness import Figure, report
from hw.tb.campaign import DESIGNS, EXTENDED_DESIGNS, Trial
from tests.support.verilator import provide_verilator

PROGRAMS = 10_000
FAILURES_SHOWN = 10


def attempt(designs, seed: int) -> tuple[int, bool, str | None]:
    trial = Trial(designs[seed % len(designs)], seed)
    as_meant = bool(trial.program.config.extensions) == bool(trial.config.extensions)
    return len(trial.program), as_meant and trial.overlaps(), trial.failure()


def campaign(kind: str, designs, workers: int | None = None) -> list[Figure]:
    lengths, overlapping, failures = [], 0, 0
    with ProcessPoolExecutor(workers) as pool:
        # Programs whose units never all overlap are run and checked too, but do not count.
        while overlapping < PROGRAMS and failures < FAILURES_SHOWN:
            seeds = range(len(lengths), len(lengths) + min(500, PROGRAMS - overlapping))
            outcomes = pool.map(partial(attempt, designs), seeds, chunksize=10)
            for length, overlaps, failure in outcomes:
                lengths.append(length)
                overlapping += overlaps
                failures += bool(failure)
                if failure and failures <= FAILURES_SHOWN:
                    print(failure, file=sys.stderr)
            print(f"{len(lengths):,} programs {kind}, {failures} failed", file=sys.stderr)
    return [
        Figure(f"random programs {kind} run on tsim", len(lengths)),
        Figure("those with all three units at work at once", overlapping, at_least=PROGRAMS),
        Figure("instructions in the shortest", min(lengths), at_least=50),
        Figure("those that differ from fsim or from the timing model", failures, at_most=0),
    ]


def measure() -> list[Figure]:
    provide_verilator()
    return campaign("without extensions", DESIGNS) + campaign("with extensions", EXTENDED_DESIGNS)


if __name__ == "__main__":
    report(measure())
