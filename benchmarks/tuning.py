"""How fast tuning runs, and how few trials it needs.

Finding each layer's optimum compiles its whole space, which takes minutes. The model's cycles
are therefore kept in `build/exhaustive`, and used for as long as the space is the same and a
sample of it still gives the same cycles.
"""

import dataclasses
import functools
import hashlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import Figure, best_seconds, report, scalar_seconds
from vtasim.autotune import Search, tune
from vtasim.autotune.search import History
from vtasim.autotune.tuners import TUNERS
from vtasim.compiler import resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.isa import Config
from vtasim.schedules import best_schedule, read_log
from vtasim.timing import cycles
from vtasim.tsim import Tsim

ROOT = Path(__file__).resolve().parents[1]
TEN_LAYERS = RESNET18_LAYERS[1:]
#: TVM's trial takes 100 ms on a core whose scalar yardstick is 16 GOPS.
TVM_TRIAL_OPERATIONS = 0.1 * 16e9
CLOSE_ENOUGH = 1.01
SEEDS = range(10)


def whole_job(folder: Path) -> list[Figure]:
    command = [sys.executable, "-m", "vtasim", "tune", ROOT / "tuning/resnet18.toml"]
    start = time.perf_counter()
    output = subprocess.check_output([*command, "--workers", "2", "--json"], cwd=folder)
    seconds, rows = time.perf_counter() - start, json.loads(output)
    assert [(row["trials"], row["failed"]) for row in rows] == [(200, 0)] * 11
    return [Figure("tune 11 layers on fsim, 200 trials each, two cores", seconds, "s", at_most=60)]


def one_trial() -> list[Figure]:
    """Random schedules, which are larger programs than those that a good tuner picks."""
    layers = {name: resnet18_layer(name) for name in TEN_LAYERS}
    start = time.process_time()
    outcomes = tune(layers, tuner="random", trials=50, workers=1)
    seconds = (time.process_time() - start) / sum(len(o.records) for o in outcomes)
    share = 100 * seconds / scalar_seconds(TVM_TRIAL_OPERATIONS)
    return [
        Figure("a trial on fsim: compile, run, verify", seconds * 1e3, "ms"),
        Figure("that trial against TVM's", share, "%", at_most=25),
    ]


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


def log_scaling(folder: Path) -> list[Figure]:
    """Resuming a job from its log, then looking its schedule up."""
    layer, config = resnet18_layer("C10"), Config()
    (outcome,) = tune({"C10": layer}, trials=1, workers=1)
    space, truth = _space("C10"), exhaustive("C10")

    def cost(length: int) -> tuple[float, int]:
        log = folder / f"{length}.jsonl"
        records = (
            dataclasses.replace(outcome.best, schedule=str(space[row]), cycles=int(truth[row]))
            for row in np.arange(length) % len(space)
        )
        log.write_text("".join(f"{record.to_json()}\n" for record in records))

        def use() -> None:
            tune({"C10": layer}, trials=1, log=log, workers=1)
            best_schedule(layer, config, records=read_log(log))

        seconds = best_seconds(use, repeat=3)
        tracemalloc.start()
        use()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak

    (short_time, short_memory), (long_time, long_memory) = cost(2_000), cost(20_000)
    return [
        Figure("ten times the log's length: time", long_time / short_time, "x", at_most=12),
        Figure("ten times the log's length: memory", long_memory / short_memory, "x", at_most=12),
    ]


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        speed = [*whole_job(folder), *one_trial()]
        return [*speed, *on_tsim(), *without_the_model(), *log_scaling(folder)]


if __name__ == "__main__":
    report(measure())
