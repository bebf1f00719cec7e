"""How few trials tuning needs.

Finding each layer's optimum compiles its whole space, which takes minutes. The model's cycles
are therefore kept in `build/exhaustive`, and used for as long as the space is the same and a
sample of it still gives the same cycles.
"""

import functools
import hashlib
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.harness import ROOT, Figure, report
from vtasim.autotune import Search, tune
from vtasim.autotune.search import History
from vtasim.autotune.tuners import TUNERS
from vtasim.compiler import resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.isa import Config
from vtasim.timing import cycles
from vtasim.tsim import Tsim

TEN_LAYERS = RESNET18_LAYERS[1:]
CLOSE_ENOUGH = 1.01
SEEDS = range(10)


@functools.cache
def _space(layer: str):
    return resnet18_layer(layer).space(Config())


def _model_cycles(layer: str, rows: np.ndarray) -> list[int]:
    operator, space = resnet18_layer(layer), _space(layer)
    return [cycles(operator.compile(Config(), space[row])) for row in rows]


@functools.cache
def exhaustive(layer: str) -> np.ndarray:
    """The model's cycles for every schedule of the layer's space."""
    space = _space(layer)
    digest = hashlib.sha256(np.stack(list(space.knobs.values()))).hexdigest()[:16]
    kept = ROOT / "build" / "exhaustive" / f"{layer}-{digest}.npy"
    if kept.exists():
        found = np.load(kept)
        sample = np.r_[np.argsort(found)[:16], np.random.default_rng().choice(len(found), 48)]
        if _model_cycles(layer, sample) == found[sample].tolist():
            return found
    print(f"compiling all {len(space):,} schedules of {layer}", file=sys.stderr)
    chunks = np.array_split(np.arange(len(space)), 64)
    with ProcessPoolExecutor() as pool:
        found = np.concatenate(list(pool.map(functools.partial(_model_cycles, layer), chunks)))
    kept.parent.mkdir(parents=True, exist_ok=True)
    np.save(kept, found)
    return found


def on_tsim() -> list[Figure]:
    """Each layer is a job of its own, so none learns from another."""
    excess = []
    for layer in TEN_LAYERS:
        (outcome,) = tune({layer: resnet18_layer(layer)}, device=Tsim, trials=32)
        assert not outcome.failures
        excess.append(100 * (outcome.best.cycles / exhaustive(layer).min() - 1))
    what = "XGBoost on tsim, 32 trials: worst layer over its optimum"
    return [Figure(what, max(excess), "%", at_most=1)]


def trials_needed(tuner: str, layer: str, seed: int, earlier: list[History]) -> int:
    """Until a schedule within 1% of the optimum is measured. The search is added to `earlier`."""
    truth = exhaustive(layer)
    search = Search(_space(layer), seed=seed, related=earlier[::-1][:8])
    proposer, goal = TUNERS[tuner](search), truth.min() * CLOSE_ENOUGH
    while len(search.costs) < proposer.usual_trials or min(search.costs.values()) > goal:
        search.costs |= {row: truth[row] for row in proposer.propose(len(truth))}
    earlier.append(search)
    return 1 + next(at for at, cost in enumerate(search.costs.values()) if cost <= goal)


def without_the_model() -> list[Figure]:
    def needed(tuner: str, learning: bool = False) -> np.ndarray:
        """A row for each seed and a column for each layer."""
        jobs = [(seed, []) for seed in SEEDS]
        return np.array(
            [
                [trials_needed(tuner, name, seed, done if learning else []) for name in TEN_LAYERS]
                for seed, done in jobs
            ]
        )

    trials = {
        "random": needed("random"),
        "each layer alone": needed("xgboost-no-model"),
        "as one job": needed("xgboost-no-model", learning=True),
    }
    for name, table in trials.items():
        medians = dict(zip(TEN_LAYERS, np.median(table, axis=0).tolist(), strict=True))
        print(f"median trials, {name}: {medians}", file=sys.stderr)
    totals = {name: statistics.median(table.sum(axis=1).tolist()) for name, table in trials.items()}
    baseline = totals.pop("random")
    return [
        Figure("trials to within 1% on the ten layers: random search", baseline),
        *(
            Figure(f"XGBoost without the model, {name}", 100 * total / baseline, "%", at_most=40)
            for name, total in totals.items()
        ),
    ]


def measure() -> list[Figure]:
    return [*on_tsim(), *without_the_model()]


if __name__ == "__main__":
    report(measure())
