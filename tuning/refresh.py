"""Tune the shipped schedules again: `uv run python tuning/refresh.py [TRIALS [LOG...]]`.

The present schedules, and the best of each LOG, are measured first, so that they compete.
"""

import dataclasses
import sys

from vtasim.autotune import Outcome, tune
from vtasim.compiler import resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.files import write_text
from vtasim.isa import Config
from vtasim.schedules import Record, read_log
from vtasim.schedules.lookup import SHIPPED

BATCHED = Config.from_name("4x8_i8w8a32_15_16_16_18")
DESIGNS = [Config(), BATCHED, dataclasses.replace(BATCHED, hw_ver="0.0.1")]
#: Trials for each layer. The closed form is nearer to the RTL than to a board.
TRIALS = {"rtl": 200, "pynq": 400}


def kept(outcome: Outcome) -> Record:
    """A tie may be slower than the default, and what ships never is."""
    assert outcome.best and outcome.default
    return min(outcome.best, outcome.default, key=lambda record: record.cost)


def main(trials: str = "0", *logs: str) -> None:
    known = [record for log in (SHIPPED, *logs) for record in read_log(log)]
    lines = ["# The best known schedules. tuning/refresh.py writes this file."]
    for config in DESIGNS:
        layers = {name: resnet18_layer(name, config.batch) for name in RESNET18_LAYERS}
        for timing, usual in TRIALS.items():
            budget = int(trials) or usual
            outcomes = tune(layers, config, timing=timing, trials=budget, warm_start=known)
            if failed := [outcome.name for outcome in outcomes if outcome.failures]:
                sys.exit(
                    f"trials of {', '.join(failed)} failed on {config.name}; nothing is written"
                )
            best = [
                dataclasses.replace(kept(o), time=None, tuner=None, body=None) for o in outcomes
            ]
            lines += [record.to_json() for record in best]
            known += best
            counts = " ".join(f"{record.cycles:,}" for record in best)
            print(f"{config.name} {config.hw_ver} {timing}: {counts}", flush=True)
    write_text(SHIPPED, "".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
