"""Jobs of one size and of ten times that, whose time and memory should grow no faster."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.logs import LAYER, write_log
from vtasim.autotune import tune
from vtasim.compiler import Conv2D, Schedule, resnet18_layer
from vtasim.fsim import Fsim
from vtasim.isa import Config, execute
from vtasim.schedules import best_schedule, read_log

Job = Callable[[], object]
#: The most that ten times the work may multiply a cost by.
MOST_GROWTH = 12


def _compile_run_and_verify(layer: Conv2D, schedule: Schedule) -> None:
    config = Config()
    example = layer.example(config)
    outputs, _ = execute(Fsim(config), layer.compile(config, schedule), example.inputs)
    assert (outputs["output"] == example.expected).all(), f"{layer} is wrong"


def _layer_job(**changes: int) -> Job:
    layer = dataclasses.replace(resnet18_layer("C2", batch=2), **changes)
    return partial(_compile_run_and_verify, layer, layer.default_schedule(Config()))


def _log_job(folder: Path, length: int) -> Job:
    """Resuming a job from its log, then looking its schedule up."""
    layer, config, log = resnet18_layer(LAYER), Config(), folder / f"{length}.jsonl"
    write_log(log, length)

    def use() -> None:
        tune({LAYER: layer}, trials=1, log=log, workers=1)
        best_schedule(layer, config, records=read_log(log))

    return use


def pairs(folder: Path) -> dict[str, tuple[Job, Job]]:
    return {
        "ten times the batch": (_layer_job(), _layer_job(batch=20)),
        "ten times the image area": (_layer_job(), _layer_job(height=280, width=112)),
        "ten times the log's length": (_log_job(folder, 2_000), _log_job(folder, 20_000)),
    }
