"""Whether a log, a faster memory and the energy objective each do what they promise a network."""

import itertools
import statistics
import sys

from benchmarks.harness import Figure, report
from vtasim.autotune import tune
from vtasim.graph import Network
from vtasim.graph.frontend.shapes.architectures import ARCHITECTURES
from vtasim.isa import Config
from vtasim.timing import RtlTiming

DESIGNS = Config(), Config.load("plus")
TRIALS = 12
SLOWEST_FIRST = (
    [RtlTiming(latency) for latency in (400, 100, 60, 40, 30, 21, 20, 19, 10, 5)],
    [RtlTiming(40, bandwidth=bandwidth) for bandwidth in (2, 3, 4, 5, 8)],
    [RtlTiming(bus_bits=bits) for bits in (64, 128, 256)],
)


def measure(*names: str) -> list[Figure]:
    logged, memories, joules, cycles = [], [], [], []
    for network, config in itertools.product(map(Network, names or ARCHITECTURES), DESIGNS):
        for timing in ("rtl", "pynq"):
            outcomes = tune(network.tasks(config, timing), config, timing=timing, trials=TRIALS)
            records = [record for outcome in outcomes for record in outcome.records]
            plain = network.profile(config, timing)
            frugal = network.profile(config, timing, objective="energy")
            logged.append(network.profile(config, timing, records).cycles / plain.cycles)
            joules.append(frugal.energy.joules / plain.energy.joules)
            cycles.append(frugal.cycles / plain.cycles)
        for timings in SLOWEST_FIRST:
            counts = [network.profile(config, timing).cycles for timing in timings]
            memories += [quick / slow for slow, quick in itertools.combinations(counts, 2)]
    mean = statistics.geometric_mean
    return [
        Figure("cycles that its own log saves: least", 100 * (1 - max(logged)), "%", at_least=0),
        Figure("... most", 100 * (1 - min(logged)), "%"),
        Figure(
            "cycles that a faster memory adds: most", 100 * (max(memories) - 1), "%", at_most=0.5
        ),
        Figure("energy that its objective saves: least", 100 * (1 - max(joules)), "%", at_least=0),
        Figure("... mean", 100 * (1 - mean(joules)), "%"),
        Figure("... for more cycles: mean", 100 * (mean(cycles) - 1), "%"),
    ]


if __name__ == "__main__":
    report(measure(*sys.argv[1:]))
