"""Tuners against made-up costs, whose optimum is known."""

import numpy as np
import pytest

from tests.support.designs import DEFAULT
from vtasim.autotune import Search
from vtasim.autotune.search import History
from vtasim.autotune.tuners import TUNERS
from vtasim.compiler import resnet18_layer
from vtasim.compiler.space import Space

SIZES = [1, 2, 4, 8, 16, 32, 64, 128]
GRID = np.meshgrid(SIZES, SIZES, SIZES, SIZES, indexing="ij")
KNOBS = {f"tile_{a}": grid.ravel() for a, grid in zip(("h", "w", "ci", "co"), GRID, strict=True)}
#: A bowl whose one lowest point is one of 4,096.
BOWL = 100 + sum(
    (np.log2(KNOBS[f"tile_{axis}"]) - best) ** 2
    for axis, best in {"h": 2, "w": 5, "ci": 1, "co": 6}.items()
)


def space(estimate):
    return Space(KNOBS, {"cycles": estimate})


def run(name, search, truth, trials):
    tuner, order = TUNERS[name](search), []
    while len(order) < trials and len(search.untried()):
        rows = tuner.propose(trials - len(order))
        assert 1 <= len(set(rows)) == len(rows) <= trials - len(order)
        assert not search.costs.keys() & set(rows)
        search.costs |= {row: truth[row] for row in rows}
        order += rows
    return order


@pytest.mark.parametrize("model", [False, True])
@pytest.mark.parametrize("name", TUNERS)
def test_a_small_space_is_covered_once_whatever_fails(name, model):
    few = Space({k: v[:37] for k, v in KNOBS.items()}, {"cycles": BOWL[:37]})
    truth = np.where(np.arange(37) % 3, BOWL[:37], np.inf)
    search = Search(few, model=(lambda rows: truth[rows].tolist()) if model else None)
    assert sorted(run(name, search, truth, 1000)) == list(range(37))


@pytest.mark.parametrize("name", ["xgboost", "xgboost-no-model", "random"])
def test_the_seed_decides_the_search(name):
    first, again, other = (run(name, Search(space(BOWL), seed=s), BOWL, 12) for s in (1, 1, 2))
    assert first == again != other


def test_trees_need_far_fewer_trials_than_chance():
    """Chance would find the lowest point in 100 trials once in 40 times."""
    found = [
        BOWL[run("xgboost-no-model", Search(space(BOWL), seed=seed), BOWL, 100)].min()
        for seed in range(3)
    ]
    assert np.median(found) == BOWL.min()


def test_the_blind_tuner_sees_no_estimate():
    def refuse(rows):
        raise AssertionError("it asked the model")

    told, misled = (Search(space(estimate), model=refuse) for estimate in (BOWL, 1e6 / BOWL))
    assert run("xgboost-no-model", told, BOWL, 16) == run("xgboost-no-model", misled, BOWL, 16)


def test_another_search_gives_a_head_start():
    rows = np.random.default_rng(0).choice(len(BOWL), 200)
    earlier = History(space(BOWL), {row: 7 * BOWL[row] for row in rows.tolist()})
    first = run("xgboost-no-model", Search(space(BOWL), related=[earlier]), BOWL, 4)
    assert BOWL[first].max() < np.percentile(BOWL, 10)


def test_the_timing_model_corrects_a_noisy_closed_form():
    noisy = space(BOWL * np.random.default_rng(0).uniform(1, 1.3, len(BOWL)))
    search = Search(noisy, model=lambda rows: BOWL[rows].tolist())
    assert BOWL[run("xgboost", search, BOWL, 16)].min() == BOWL.min()


def test_measurements_overrule_a_biased_model():
    """The hardware turns out to dislike what both the closed form and the model like best."""
    real = resnet18_layer("C10").space(DEFAULT)
    estimate = real.costs["cycles"]
    disliked = real.knobs["tile_ci"] == real.best().tile_ci
    truth = estimate * np.where(disliked, 3, 1)
    order = run("xgboost", Search(real, model=lambda rows: estimate[rows].tolist()), truth, 48)
    assert truth[order].min() <= 1.01 * truth.min()
