"""Random networks on inputs that are scaled, offset and quietened after calibration."""

from benchmarks.harness import Figure, report
from tests.support.random_networks import stray_runs

NETWORKS, RUNS_EACH = 150, 20
LOST, GOOD = 1 / 3, 0.1


def measure() -> list[Figure]:
    runs = [run for seed in range(NETWORKS) for run in stray_runs(seed, RUNS_EACH)]
    lost = [run.refused for run in runs if run.error > LOST]
    good = [run.refused for run in runs if run.error <= GOOD]
    return [
        Figure(f"runs of {NETWORKS} random networks", len(runs), at_least=1000),
        Figure(
            f"of the {len(lost):,} over a third wrong, not refused", lost.count(False), at_most=0
        ),
        Figure(
            f"of the {len(good):,} within 10%, refused", 100 * sum(good) / len(good), "%", at_most=1
        ),
    ]


if __name__ == "__main__":
    report(measure())
