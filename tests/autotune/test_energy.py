"""The objective energy, and ties in time."""

import dataclasses
from pathlib import Path

import pytest

from tests.support.designs import DEFAULT
from tests.support.tuning import LAYER, WORKLOAD, record, write_log
from vtasim.autotune import tune
from vtasim.compiler import Conv2D, Schedule
from vtasim.errors import ConfigError
from vtasim.estimate import Costs
from vtasim.estimate.energy import estimate_energy
from vtasim.isa import count
from vtasim.schedules import read_log
from vtasim.timing import RtlTiming, cycles

#: Its quickest schedules load the same inputs many times over.
WASTEFUL = Conv2D.parse("height=14,width=14,in_filter=96,out_filter=192,hkernel=1,wkernel=1")
SMALL = Conv2D.parse("height=4,width=2,in_filter=32,out_filter=32,hkernel=1,wkernel=1")
CLOCKED = dataclasses.replace(Costs.load(), cycle_pj=1e6)


def run(layer=LAYER, **options):
    return tune({"L": layer}, **{"workers": 1, "trials": 6, **options})[0]


def joules(layer, schedule, costs=None, timing="rtl", bus_bits=64):
    program = layer.compile(DEFAULT, Schedule.parse(str(schedule)))
    return estimate_energy(program, cycles(program, timing), bus_bits, costs).joules


def test_a_record_has_the_traffic_that_the_counters_give():
    for trial in run(tuner="random", trials=3).records:
        program = LAYER.compile(DEFAULT, Schedule.parse(trial.schedule))
        moved = sum(n for name, n in count(program).items() if name.endswith("nbytes"))
        assert trial.dram_bytes == moved + 16 * len(program)


@pytest.mark.parametrize("tuner", ["xgboost", "exhaustive"])
def test_a_few_trials_find_the_least_energy_of_the_whole_space(tuner):
    space = SMALL.space(DEFAULT)
    least = min(joules(SMALL, space[row]) for row in range(len(space)))
    outcome = run(SMALL, objective="Energy", tuner=tuner)
    assert outcome.best.joules == joules(SMALL, outcome.schedule) <= 1.005 * least


def test_the_objective_and_the_costs_steer_the_search():
    wide = RtlTiming(bus_bits=256)
    quick, frugal, clocked = (
        run(WASTEFUL, timing=wide, **options)
        for options in ({}, {"objective": "energy"}, {"objective": "energy", "costs": CLOCKED})
    )
    assert frugal.best.joules == joules(WASTEFUL, frugal.schedule, None, wide, 256)
    assert frugal.best.joules < joules(WASTEFUL, quick.schedule, None, wide, 256)
    assert clocked.best.cycles < frugal.best.cycles


def test_each_objective_gets_its_own_trials_and_learns_from_the_others():
    first = run(log="log")
    second = run(log="log", objective="energy")
    assert (second.resumed, len(second.records)) == (6, 12)
    assert len({trial.schedule for trial in read_log("log")}) == 12
    assert second.best.joules == min(joules(LAYER, trial.schedule) for trial in second.records)
    assert run(log="log", objective="energy").best == second.best
    assert run(log="log").best.cycles <= 1.005 * first.best.cycles
    again = run(log="log", objective="energy", costs=CLOCKED)
    assert again.best.joules == min(joules(LAYER, r.schedule, CLOCKED) for r in again.records)
    assert len(read_log("log")) == 12


@pytest.mark.parametrize(("slower", "wins"), [(1004, True), (1006, False)])
def test_a_tie_in_time_goes_to_less_traffic(cli, slower, wins):
    heavy, light = Schedule(tile_h=1), Schedule(tile_h=8, tile_w=8, tile_co=2)
    now = {"revision": RtlTiming.revision}  # As in a released log, they state no traffic.
    log = write_log(
        Path("log"), [record(str(heavy), 1000, **now), record(str(light), slower, **now)]
    )
    expected = light if wins else heavy
    assert run(log=log, trials=2).schedule == expected
    assert cli("log", "show", log, "--json").json()[0]["schedule"] == str(expected)


def test_the_commands_agree_on_the_most_frugal(cli):
    Path("prices").mkdir()
    Path("prices/c.toml").write_text("dram_pj = 4000")
    Path("prices/job.toml").write_text('objective = "energy"\ncosts = "c.toml"\ntrials = 4')
    tuning = ("tune", "prices/job.toml", "--workload", WORKLOAD, "--workers=1")
    (row,) = cli(*tuning, "--json", "--no-plot").json()
    assert row["joules"] == joules(LAYER, row["schedule"], Costs.load("prices/c.toml"))
    assert row["energy_saved"] == 1 - row["joules"] / row["default_joules"] >= 0
    shown = cli(*tuning)
    assert "best uJ" in shown.out and "--objective energy --costs prices/c.toml" in shown.err

    cli("log", "import", "job.jsonl", "--out", "copy")
    show = ("log", "show", "copy", "--objective=energy", "--json")
    assert cli(*show, "--costs=prices/c.toml").json()[0]["joules"] == row["joules"]
    (usual,) = cli(*show).json()
    assert usual["joules"] == min(joules(LAYER, trial.schedule) for trial in read_log("copy"))
    assert "--objective energy" in cli("log", "show", "copy", "--costs=prices/c.toml").err


def test_what_cannot_be_honoured_is_not_passed_over():
    with pytest.raises(ConfigError, match="use cycles or energy"):
        run(objective="power")
    notices = []
    run(costs=CLOCKED, trials=1, on_notice=notices.append)
    assert "costs play no part" in notices[0]
