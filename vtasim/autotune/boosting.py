"""The XGBoost tuner: trees learn to rank schedules, starting from the estimate of their cost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from vtasim.autotune.features import cost_features, knob_features
from vtasim.autotune.search import History, Search, Tuner

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vtasim.autotune.features import Matrix, Rows

_PARAMETERS = {
    "objective": "rank:pairwise",
    "lambdarank_pair_method": "mean",
    "lambdarank_num_pair_per_sample": 4,
    "lambdarank_normalization": False,
    "max_depth": 4,
    "eta": 0.3,
    "min_child_weight": 0.1,
    "colsample_bynode": 0.5,
    "max_bin": 64,
    "nthread": 1,  # The other cores run trials, and these matrices are tiny.
    "verbosity": 0,
}
_TREES = 24
_SMALLEST_BATCH = 4
#: A batch is this share of the trials so far, so the number of fits grows only as their log.
_BATCH_SHARE = 4
#: One trial in so many is random, in case both the estimate and the trees overlook something.
_EXPLORE_EVERY = 8
#: No estimate is so far out that a schedule this many times the best is worth a random trial.
_HOPELESS = 3
#: How many schedules the timing model is asked about, for each that is measured.
_SHORTLIST = 8
#: The most rows that a fit takes from this search, and from each related one.
_OWN_ROWS, _RELATED_ROWS = 1024, 64
_RELATED_WEIGHT = 0.25


class _Group(NamedTuple):
    """Schedules whose costs compare with each other."""

    features: Matrix
    priors: Matrix
    costs: NDArray[np.float64]
    weight: float


class BoostedTuner(Tuner):
    """Ranks the whole space by its closed-form costs and what the trials so far have taught.

    Where trials are slow, it asks the timing model about a short list, and ranks that again.
    """

    name = "xgboost"
    warm_starts = True
    probes = True
    uses_model: ClassVar[bool] = True

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._random = np.random.default_rng([search.seed, len(search.costs)])
        self._features, self._priors = self._describe(search, slice(None))
        self._related = [self._lesson(history) for history in search.related]
        self._modelled: dict[int, float] = {}

    def propose(self, most: int) -> Sequence[int]:
        search, done = self.search, len(self.search.costs)
        count = min(most, max(_SMALLEST_BATCH, search.slots, done // _BATCH_SHARE))
        if self.uses_model and search.model:
            ranked = self._by_model(count)
        else:
            ranked = self._by_trees(search.untried(), [search.costs], count)
        exploring = (done + count) // _EXPLORE_EVERY - done // _EXPLORE_EVERY
        chosen = ranked[: count - exploring]
        others = self._random.permutation(
            np.setdiff1d(search.untried(), chosen, assume_unique=True)
        )
        if self.uses_model:
            estimates = search.estimates
            hopeless = estimates[others] > _HOPELESS * estimates.min()
            others = others[np.argsort(hopeless, kind="stable")]
        return [int(row) for row in (*chosen, *others[:exploring])]

    def _describe(self, history: History, rows: Rows) -> tuple[Matrix, Matrix]:
        """The features of these rows, and their scores before anything is learnt."""
        knobs = knob_features(history.space, list(self.search.space.knobs), rows)
        if not self.uses_model:
            return knobs, np.zeros(len(knobs), np.float32)
        costs = cost_features(history.space, sorted(self.search.space.costs), rows)
        return np.hstack([knobs, costs]), _prior(history.estimates)[rows]

    def _sample(
        self, costs: Mapping[int, float], most: int
    ) -> tuple[list[int], NDArray[np.float64]]:
        rows = sorted(costs, key=lambda row: (costs[row], row))
        if len(rows) > most:  # The best, and a sample of the rest.
            sample = self._random.choice(rows[most // 2 :], most // 2, replace=False)
            rows = [*rows[: most // 2], *sample.tolist()]
        return rows, np.array([costs[row] for row in rows])

    def _lesson(self, related: History) -> _Group:
        rows, costs = self._sample(related.costs, _RELATED_ROWS)
        return _Group(*self._describe(related, rows), costs, _RELATED_WEIGHT)

    def _group(self, features: Matrix, priors: Matrix, known: Mapping[int, float]) -> _Group:
        rows, costs = self._sample(known, _OWN_ROWS)
        return _Group(features[rows], priors[rows], costs, 1)

    def _by_trees(
        self, rows: NDArray[np.intp], lessons: Sequence[Mapping[int, float]], most: int
    ) -> NDArray[np.intp]:
        own = [self._group(self._features, self._priors, costs) for costs in lessons]
        scores = self._scores([*own, *self._related], self._features[rows], self._priors[rows])
        return self._best_first(rows, scores, most)

    def _by_model(self, count: int) -> NDArray[np.intp]:
        search, modelled = self.search, self._modelled
        assert search.model
        fresh = np.setdiff1d(search.untried(), list(modelled), assume_unique=True)
        shortlist = self._by_trees(fresh, [search.costs, modelled], _SHORTLIST * count).tolist()
        shortlist += [row for row in search.costs if row not in modelled][:_OWN_ROWS]
        modelled.update(zip(shortlist, search.model(shortlist), strict=True))

        predicted = np.full(len(search.space), np.inf)
        predicted[list(modelled)] = list(modelled.values())
        priors = _prior(predicted)
        features = np.column_stack([self._features, priors])
        known = {row: cost for row, cost in search.costs.items() if row in modelled}
        rows = np.intersect1d(search.untried(), list(modelled)).astype(np.intp)
        group = self._group(features, priors, known)
        ranked = self._best_first(
            rows, self._scores([group], features[rows], priors[rows]), len(rows)
        )
        # Whatever the trees make of a few noisy trials, the model's favourite is worth one.
        favourite = rows[np.argmin(predicted[rows])]
        return np.concatenate([[favourite], ranked[ranked != favourite]]).astype(np.intp)

    def _best_first(self, rows: NDArray[np.intp], scores: Matrix, most: int) -> NDArray[np.intp]:
        """Ties go by lot."""
        lots = self._random.random(len(rows))
        if most < len(rows):
            contenders = np.flatnonzero(~(scores < np.partition(scores, -most)[-most]))
            rows, scores, lots = rows[contenders], scores[contenders], lots[contenders]
        return rows[np.lexsort((lots, -scores))[:most]]

    def _scores(self, groups: Sequence[_Group], features: Matrix, priors: Matrix) -> Matrix:
        """Higher is faster."""
        groups = [group for group in groups if len(np.unique(group.costs)) > 1]
        if not groups or not len(features):
            return priors
        import xgboost

        data = xgboost.DMatrix(
            np.vstack([group.features for group in groups]),
            label=np.concatenate([group.costs.min() / group.costs for group in groups]),
            base_margin=np.concatenate([group.priors for group in groups]),
            group=[len(group.costs) for group in groups],
            weight=[group.weight for group in groups],
            nthread=1,
        )
        parameters: dict[str, Any] = {**_PARAMETERS, "seed": int(self._random.integers(1 << 31))}
        trees = xgboost.train(parameters, data, _TREES)
        return np.asarray(trees.inplace_predict(features, base_margin=priors), np.float32)


class BlindBoostedTuner(BoostedTuner):
    """The same trees on the knobs alone: no closed-form cost and no timing model."""

    name = "xgboost-no-model"
    uses_model = probes = False


def _prior(costs: NDArray[np.float64]) -> Matrix:
    """A score that parts 1% from 3% above the best about as firmly as 30% from 100%."""
    capped = np.clip(costs, 1e-18, 1e18)
    return np.asarray(-2 * np.log(np.log(capped / capped.min()) + 0.01), np.float32)
