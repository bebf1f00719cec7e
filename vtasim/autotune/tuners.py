"""The tuners that need no model, and every tuner by name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vtasim.autotune.boosting import BlindBoostedTuner, BoostedTuner
from vtasim.autotune.search import Tuner
from vtasim.errors import TuningError


class RandomTuner(Tuner):
    """One shuffle of the whole space, so a resumed job tries what an unbroken one would."""

    name = "random"

    def propose(self, most: int) -> Sequence[int]:
        order = np.random.default_rng(self.search.seed).permutation(len(self.search.space))
        return [int(row) for row in order[np.isin(order, self.search.untried())][:most]]


class ExhaustiveTuner(Tuner):
    """In the order of the closed-form cost, so a job that is cut short has the likely winners."""

    name = "exhaustive"
    usual_trials = None

    def propose(self, most: int) -> Sequence[int]:
        rows = self.search.untried()
        order = np.argsort(self.search.estimates[rows], kind="stable")
        return [int(row) for row in rows[order[:most]]]


TUNERS: dict[str, type[Tuner]] = {
    tuner.name: tuner for tuner in (BoostedTuner, BlindBoostedTuner, RandomTuner, ExhaustiveTuner)
}


def tuner_named(name: str) -> type[Tuner]:
    if (key := name.strip().lower()) not in TUNERS:
        raise TuningError(f"there is no tuner {name!r}; use one of {', '.join(TUNERS)}")
    return TUNERS[key]
