"""The area model against Yosys, on the designs of hw/syn/areas.csv that it was not fitted to."""

import numpy as np

from benchmarks.harness import Figure, report
from hw.syn.fit_area import read_samples
from hw.syn.synthesise import RESOURCES
from vtasim.estimate.area import estimate_area

MOST_ERRORS = (10, None, 5, 5)


def measure() -> list[Figure]:
    unseen = [sample for sample in read_samples() if sample.use == "test"]
    ratios = [np.divide(estimate_area(one.config, one.bus_bits), one.area) for one in unseen]
    worst = 100 * np.abs(np.array(ratios) - 1).max(axis=0)
    return [
        Figure("designs left out of the fit", len(unseen), at_least=6),
        *(
            Figure(f"worst error in {resource}", error, "%", at_most=most)
            for resource, error, most in zip(RESOURCES, worst, MOST_ERRORS, strict=True)
        ),
    ]


if __name__ == "__main__":
    report(measure())
