import dataclasses
import itertools
import multiprocessing
import os

import pytest

from tests.support.designs import BATCHED, DEFAULT
from tests.support.tuning import LAYER, TINY, Corrupting, logged_schedules, record
from vtasim.autotune import Tuner, TuningError, tune
from vtasim.autotune.spaces import searchable
from vtasim.compiler import Conv2D, Epilogue, Schedule
from vtasim.compiler.registry import parse_operator
from vtasim.errors import DeviceError, ProgramError
from vtasim.estimate.objectives import TIE
from vtasim.fsim import Fsim
from vtasim.isa.program import MAX_INSTRUCTIONS
from vtasim.schedules import best_schedule, read_log
from vtasim.schedules.records import DOUBTED
from vtasim.timing import RtlTiming, cycles
from vtasim.tsim import Tsim


def run(operator=LAYER, config=DEFAULT, **options):
    return tune({"L": operator}, config, **{"tuner": "random", "workers": 1, **options})[0]


@pytest.mark.parametrize("timing", ["rtl", "pynq", RtlTiming(latency=99)])
def test_exhaustive_search_finds_the_models_optimum(timing):
    space = TINY.space(DEFAULT)
    costs = [cycles(TINY.compile(DEFAULT, space[row]), timing) for row in range(len(space))]
    outcome = run(TINY, tuner="exhaustive", timing=timing)
    assert sorted(r.cycles for r in outcome.records) == sorted(costs)
    assert outcome.best.cycles == min(costs) and outcome.planned == len(costs)
    assert best_schedule(TINY, DEFAULT, timing, outcome.records) == outcome.schedule


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("conv2d", "height=5,width=6,in_filter=3,out_filter=20,hkernel=3,wkernel=3,residual=1"),
        ("conv2d_transpose", "height=4,width=4,in_filter=9,out_filter=9,hkernel=2,wkernel=2"),
        ("dense", "rows=6,in_features=40,out_features=50"),
        ("pool2d", "height=8,width=8,channels=20,hkernel=2,wkernel=2"),
        ("elementwise", "height=8,width=8,channels=20,scales=9:7,shift=4"),
        ("upsample", "height=4,width=4,channels=20,hfactor=2"),
        ("concat", "height=4,width=4,channels=5:20"),
    ],
)
def test_every_kind_of_operator_tunes(kind, text):
    outcome = run(parse_operator(kind, text), BATCHED, tuner="xgboost", trials=7)
    assert not outcome.failures and outcome.speedup >= 1 / (1 + TIE)


def test_the_number_of_workers_changes_nothing():
    alone, together = (run(tuner="xgboost", trials=14, workers=workers) for workers in (1, 3))
    assert {(r.schedule, r.cycles) for r in alone.records} == {
        (r.schedule, r.cycles) for r in together.records
    }
    assert not multiprocessing.active_children()


def test_tsim_is_measured_and_starts_from_what_fsim_found(tmp_path):
    modelled = run(trials=12, log=tmp_path / "log")
    measured = run(device=Tsim, tuner="xgboost", trials=4, log=tmp_path / "log")
    assert measured.resumed == 0 and {r.backend for r in measured.records} == {"tsim"}
    assert measured.records[0].schedule == modelled.best.schedule
    assert not measured.failures


def test_a_job_resumes_and_extends(tmp_path):
    log = tmp_path / "log"
    first = run(trials=5, log=log)
    assert run(trials=5, log=log).records == first.records
    longer = run(trials=9, log=log)
    assert longer.resumed == 5 and longer.records[:5] == first.records
    assert len(set(logged_schedules(log))) == len(logged_schedules(log)) == 9
    assert run(trials=2, log=log, timing="pynq").resumed == 0


def test_one_operator_under_two_names_is_measured_once(tmp_path):
    outcomes = tune({"a": LAYER, "b": LAYER}, trials=3, workers=1, log=tmp_path / "log")
    assert [o.resumed for o in outcomes] == [0, 3] and len(read_log(tmp_path / "log")) == 3


def test_a_warm_start_may_lie_outside_the_space():
    ragged = Schedule(tile_h=3, tile_w=5, h_nthread=3)
    hints = [record("a_later_knob=1", 1), record(str(ragged), 2)]
    outcome = run(tuner="xgboost", trials=8, warm_start=hints)
    assert outcome.records[0].schedule == str(ragged)
    assert outcome.records[0].cycles == cycles(LAYER.compile(DEFAULT, ragged))


def test_a_wrong_output_never_wins(tmp_path):
    honest = run(trials=10)

    class WrongWhenFastest(Corrupting):
        def spoils(self, program):
            return cycles(program) == honest.best.cycles

    outcome = run(trials=10, device=WrongWhenFastest, log=tmp_path / "log")
    assert outcome.best.cycles > honest.best.cycles and set(outcome.failures) == {DOUBTED}
    assert best_schedule(LAYER, DEFAULT, records=outcome.records) == outcome.schedule
    everything = [*honest.records, *read_log(tmp_path / "log")]  # A sound device got it right.
    assert best_schedule(LAYER, DEFAULT, records=everything) == honest.schedule
    mended = run(trials=10, log=tmp_path / "log")
    assert mended.schedule == honest.schedule and not mended.failures
    assert best_schedule(LAYER, DEFAULT, records=read_log(tmp_path / "log")) == honest.schedule


def test_an_earlier_trials_output_does_not_pass_for_a_later_ones():
    class RunsOnce(Fsim):
        result = None

        def run(self, program, regions):
            self.result = self.result or super().run(program, regions)
            return self.result

    notices = []
    with pytest.raises(TuningError, match="gave a wrong output"):
        device = RunsOnce()
        run(trials=2, device=lambda _: device, on_notice=notices.append)
    assert len(notices) == 1


@dataclasses.dataclass(frozen=True)
class Miscompiled(Conv2D):
    """Every schedule clips otherwise than the layer should."""

    def compile(self, config, schedule=None):
        clipped = Epilogue(shift=LAYER._natural_shift, clip_max=9)
        return dataclasses.replace(LAYER, epilogue=clipped).compile(config, schedule)

    def example(self, config, seed=0):
        return LAYER.example(config, seed)


def test_it_stops_early_when_every_schedule_is_wrong_on_a_sound_device(tmp_path, monkeypatch):
    monkeypatch.setattr(Miscompiled, "__module__", Conv2D.__module__)
    with pytest.raises(TuningError, match=r"8 x wrong output: [\d,]+ of 2,048 outputs differ"):
        run(Miscompiled(**vars(LAYER)), trials=100, log=tmp_path / "log")
    assert [record.failure for record in read_log(tmp_path / "log")] == ["wrong output"] * 8


@dataclasses.dataclass(frozen=True)
class Misfed(Miscompiled):
    """Its example's bias is arranged for another shift than its programs'."""

    def example(self, config, seed=0):
        return dataclasses.replace(LAYER, epilogue=Epilogue(shift=1)).example(config, seed)


def test_an_example_that_the_program_refuses_is_not_the_devices_fault(monkeypatch):
    monkeypatch.setattr(Misfed, "__module__", Conv2D.__module__)
    notices = []
    with pytest.raises(ProgramError, match="buffer bias"):
        run(Misfed(**vars(LAYER)), trials=4, on_notice=notices.append)
    assert not notices


class Broken(Fsim):
    def run(self, program, regions):
        raise DeviceError("the fuse has blown")


@pytest.mark.parametrize(
    ("device", "cause"), [(Broken, "the fuse has blown"), (Corrupting, "1 of 2,048 outputs differ")]
)
def test_a_faulty_device_ends_the_job_and_no_schedule_is_blamed(tmp_path, device, cause):
    with pytest.raises(TuningError, match=f"(?s)no fit device is left.*{cause}"):
        run(trials=100, device=device, log=tmp_path / "log")
    assert read_log(tmp_path / "log") == []


def test_a_board_is_warmed_up_and_repeated():
    class Board(Fsim):
        backend = "pynq"
        times = itertools.cycle([9.0, 0.5, 0.25, 0.5, 1.0, 0.75])

        def run(self, program, regions):
            result = super().run(program, regions)
            return dataclasses.replace(result, cycles=None, seconds=next(self.times))

    outcome = run(trials=2, device=Board)
    found = {(r.backend, r.timing, r.cycles, r.seconds, r.spread) for r in outcome.records}
    assert found == {("pynq", "pynq", None, 0.5, 1.5)}


def test_a_board_whose_host_was_busy_is_timed_again():
    class Board(Fsim):
        backend = "pynq"
        times = iter([1.0, 1.0, 3.0, 3.0, 2.0, 2.0, 1.0, 1.25, 1.0, 1.0, 1.0])

        def run(self, program, regions):
            return dataclasses.replace(super().run(program, regions), seconds=next(self.times))

    best = run(trials=1, device=Board).best
    assert (best.seconds, best.spread) == (1.0, 0.25)


class DiesOnTheDefault(Fsim):
    def run(self, program, regions):
        if program.insn.tobytes() == LAYER.compile(DEFAULT).insn.tobytes():
            os._exit(1)
        return super().run(program, regions)


def test_a_trial_that_kills_its_worker_takes_no_other_with_it():
    outcome = run(trials=8, tuner="exhaustive", device=DiesOnTheDefault, workers=2)
    assert len(outcome.records) == 8 and outcome.failures == {"crash": 1}
    assert outcome.default.failure == "crash" and not multiprocessing.active_children()


def test_a_tuner_that_repeats_itself_is_stopped():
    class Stuck(Tuner):
        name = "stuck"

        def propose(self, most):
            return [0]

    with pytest.raises(TuningError, match="stuck proposed no untried"):
        run(tuner=Stuck, trials=5)


def test_a_device_that_workers_cannot_be_sent_is_explained():
    with pytest.raises(TuningError, match="or workers=1"):
        run(device=lambda config: Fsim(config), workers=2)


def test_schedules_too_long_to_compile_are_pruned():
    large = Conv2D.parse("height=512,width=512,in_filter=256,out_filter=256,hkernel=3,wkernel=3")
    assert large.space(DEFAULT).costs["instructions"].max() > MAX_INSTRUCTIONS
    space = searchable(large, DEFAULT, "rtl")
    assert space.costs["instructions"].max() < MAX_INSTRUCTIONS / 4
    assert space.best() == large.space(DEFAULT).best()
