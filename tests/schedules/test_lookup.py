import dataclasses
import subprocess
import sys

import pytest

from tests.support.designs import BATCHED, DEFAULT, OLD, SMALL, WIDE
from tests.support.tuning import LAYER, TINY, WORKLOAD, record, write_log
from vtasim.check import check
from vtasim.compiler import Schedule, resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.schedules import best_schedule, read_log
from vtasim.schedules.lookup import SHIPPED
from vtasim.schedules.rates import rates_for
from vtasim.timing import RtlTiming, cycles

WINNER, LOSER = "tile_h=3,tile_w=5", "tile_h=2"


def best(*records, timing="rtl"):
    return best_schedule(LAYER, DEFAULT, timing, records)


@pytest.mark.parametrize(
    "rival",
    [
        record(LOSER, 2000),
        record(LOSER, 1, config=WIDE),
        record(LOSER, 1, config=OLD),
        record(LOSER, 1, operator=TINY),
        record(LOSER, 1, timing="pynq"),
        record(LOSER, 1, timing="rtl:latency=1"),
        record(LOSER, 1, kind="other"),
        record(LOSER, 1, workload="wings=2"),
        record(LOSER, 1, failure="timed out"),
        record(LOSER, None, seconds=1e-9, backend="autotvm"),
        record("a_later_knob=2", 1),
    ],
)
def test_only_a_usable_record_of_this_very_task_wins(rival):
    assert best(rival, record(WINNER)) == Schedule.parse(WINNER)


def test_a_schedule_that_no_longer_fits_is_passed_over():
    c2 = resnet18_layer("C2")
    records = [record("tile_h=56,tile_w=56", 1, c2), record(WINNER, 2, c2)]
    assert best_schedule(c2, DEFAULT, records=records) == Schedule.parse(WINNER)


def test_a_workload_matches_however_it_is_spelled():
    assert best(record(WINNER, workload=WORKLOAD.upper())) == Schedule.parse(WINNER)


def test_a_schedule_that_was_ever_wrong_never_wins():
    wrong = record("tile_w=1,tile_h=2", None, failure="wrong output", backend="tsim")
    assert best(record(LOSER, 1), wrong, record(WINNER)) == Schedule.parse(WINNER)


def test_a_board_outranks_the_model_of_one():
    measured = record(WINNER, None, seconds=9e9, backend="pynq", timing="pynq")
    assert best(record(LOSER, 1, timing="pynq"), measured, timing="pynq") == Schedule.parse(WINNER)


def test_records_of_another_memory_need_that_timing():
    slow = record(WINNER, timing="rtl:latency=200")
    assert best(slow, timing=RtlTiming(latency=200)) == Schedule.parse(WINNER)
    assert best(slow) == LAYER.default_schedule(DEFAULT)


@pytest.mark.parametrize("timing", ["rtl", "pynq"])
@pytest.mark.parametrize("config", [DEFAULT, BATCHED, dataclasses.replace(BATCHED, hw_ver="0.0.1")])
def test_shipped_schedules_are_complete_portable_and_no_worse_than_the_default(config, timing):
    shipped = {
        r.workload: Schedule.parse(r.schedule)
        for r in read_log(SHIPPED)
        if (r.design, r.hw_ver, r.timing) == (config.name, config.hw_ver, timing)
    }
    for name in RESNET18_LAYERS:
        layer = resnet18_layer(name, config.batch)
        assert best_schedule(layer, config, timing) == shipped[str(layer)]
        program = layer.compile(config, shipped[str(layer)])
        default = layer.compile(config, layer.default_schedule(config, rates_for(timing)))
        assert cycles(program, timing) <= cycles(default, timing), "run tuning/refresh.py"
        assert check(program, target="pynq").ok


@pytest.mark.parametrize("config", [WIDE, SMALL])
def test_another_design_gets_its_own_default(config):
    for layer in map(resnet18_layer, ("C2", "C10")):
        assert best_schedule(layer, config) == layer.default_schedule(config)


def test_for_an_untuned_memory_the_model_chooses_between_shipped_and_default():
    layer, timing = resnet18_layer("C10"), RtlTiming(latency=400, bus_bits=512)
    rivals = [best_schedule(layer, DEFAULT), layer.default_schedule(DEFAULT, rates_for(timing))]
    costs = {schedule: cycles(layer.compile(DEFAULT, schedule), timing) for schedule in rivals}
    assert costs[best_schedule(layer, DEFAULT, timing)] == min(costs.values())


def test_bench_takes_its_schedule_from_a_log(cli, tmp_path):
    log = write_log(tmp_path / "log", [record(WINNER)])
    (row,) = cli("bench", "conv2d", "--workload", WORKLOAD, "--log", log, "--json").json()
    assert row["correct"] and Schedule.parse(row["schedule"]) == Schedule.parse(WINNER)


def test_a_look_up_imports_nothing_heavy():
    code = "import sys, vtasim.autotune; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"xgboost", "matplotlib", "scipy", "distributed", "multiprocessing", "vtasim.rpc"}
    assert "vtasim.schedules.lookup" in modules and not modules & heavy
