"""Tuning logs of any length. The release imports this too, so it keeps to the public API."""

import dataclasses
from pathlib import Path

from vtasim.autotune import tune
from vtasim.compiler import resnet18_layer
from vtasim.isa import Config

LAYER = "C10"


def write_log(path: Path | str, length: int) -> None:
    """One measured trial, repeated under other schedules with made-up cycles."""
    layer = resnet18_layer(LAYER)
    (outcome,) = tune({LAYER: layer}, trials=1, workers=1)
    space, best = layer.space(Config()), outcome.best
    records = (
        dataclasses.replace(best, schedule=str(space[at % len(space)]), cycles=best.cycles + at)
        for at in range(length)
    )
    Path(path).write_text("".join(f"{record.to_json()}\n" for record in records))
