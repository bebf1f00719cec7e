"""A job outlives its devices."""

import dataclasses
import functools
import os
import random
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.agent.test_virtual import flashed
from tests.support.designs import BATCHED, DEFAULT, OLD
from tests.support.lab import Moody
from tests.support.services import living_processes, process, until
from tests.support.tuning import LAYER, WORKLOAD, Corrupting, logged_schedules
from vtasim import rpc
from vtasim.agent.virtual import VirtualBoard
from vtasim.autotune import TuningError, standing, tune
from vtasim.errors import FileError
from vtasim.fsim import Fsim
from vtasim.rpc import channel, leasing
from vtasim.schedules import best_schedule, read_log
from vtasim.schedules.records import DOUBTED
from vtasim.timing import RtlTiming, cycles

LOG = Path("log.jsonl")


def run(device=Fsim, notices=None, **options):
    options = {"tuner": "random", "trials": 12, "workers": 1, **options}
    on_notice = None if notices is None else notices.append
    return tune({"L": LAYER}, device=device, on_notice=on_notice, **options)[0]


def assert_undisturbed(outcome, **options):
    calm = run(trials=len(outcome.records), **options)
    found, wanted = ({(r.schedule, r.cycles) for r in o.records} for o in (outcome, calm))
    assert found == wanted and outcome.schedule == calm.schedule


def after(trials, action):
    """An `on_trial` that acts once."""
    return lambda outcome: len(outcome.records) == trials and action()


class Uncounted(Fsim):
    def run(self, program, regions):
        return dataclasses.replace(super().run(program, regions), cycles=None)


UNFIT = {
    "no design is loaded": lambda lab, _: lab.serve(VirtualBoard()),
    "holds another design": lambda lab, _: lab.serve(Fsim(BATCHED)),
    "cannot reach the address": lambda lab, dead: lab.serve(advertise=dead),
    "cannot allocate": lambda lab, _: lab.serve(memory_bytes=4096),
    "gave a wrong output": lambda lab, _: lab.serve(Corrupting()),
    "needs a token": lambda lab, _: lab.serve(token="theirs"),
    "counts no cycles": lambda lab, _: lab.serve(Uncounted(), "tsim"),
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("cause", UNFIT)
def test_an_unfit_device_is_named_once_and_passed_over(lab, dead_address, cause, workers):
    bad, notices = UNFIT[cause](lab, dead_address), []
    lab.serve()
    assert_undisturbed(run(lab.lease(), notices, workers=workers))
    assert len(notices) == 1 and bad.name in notices[0] and cause in notices[0]


@pytest.mark.parametrize("other", [lambda: Fsim(timing=RtlTiming(latency=9)), flashed])
def test_a_device_that_measures_something_else_is_passed_over_even_on_resuming(lab, other):
    lab.serve()
    notices = []
    assert_undisturbed(
        run(lab.lease(), notices, log=LOG, on_trial=after(2, lambda: lab.serve(other())))
    )
    assert len(notices) == 1 and "do not compare" in notices[0]
    for _ in range(3):  # Each device is at the head of the queue in turn.
        assert run(lab.lease(), log=LOG).resumed == 12
        lab.lease()().close()


def test_fsim_and_tsim_share_a_pool_and_its_log(lab):
    lab.serve(), lab.serve(backend="tsim")
    assert {record.backend for record in run(lab.lease(), log=LOG).records} == {"fsim", "tsim"}
    assert [run(lab.lease(), log=LOG).resumed for _ in range(2)] == [12, 12]


def test_a_liar_gets_no_more_trials_while_another_device_works(lab):
    liar = Moody()
    liar.lies = lambda program: True
    lab.serve(liar), lab.serve()
    assert_undisturbed(run(lab.lease(), trials=30))
    assert liar.runs == 1


def test_a_device_that_is_wrong_on_one_schedule_alone_is_found_out(lab):
    fastest, notices, device = run().best.cycles, [], Moody()
    device.lies = lambda program: cycles(program) == fastest
    bad = lab.serve(device)
    alone = run(lab.lease(), log=LOG)
    assert set(alone.failures) == {DOUBTED} and alone.best.cycles > fastest
    assert all(bad.name in record.message for record in alone.records if record.failure)
    assert best_schedule(LAYER, DEFAULT, records=read_log(LOG)) == alone.schedule
    lab.serve()
    mended = run(lab.lease(), notices, log=LOG)
    assert_undisturbed(mended)
    assert best_schedule(LAYER, DEFAULT, records=read_log(LOG)) == mended.schedule


@pytest.mark.parametrize("workers", [1, 2])
def test_a_liar_does_not_decide_what_the_job_measures(lab, workers):
    lab.serve(Corrupting(timing=RtlTiming(latency=40))), lab.serve()
    assert_undisturbed(run(lab.lease(timeout=60), [], workers=workers, log=LOG))
    assert len(read_log(LOG)) == 12


def test_a_job_and_a_look_up_agree_on_what_another_backend_got_wrong(lab):
    fastest, device = run().best.cycles, Moody()
    device.lies = lambda program: cycles(program) == fastest
    lab.serve(device, "tsim")
    run(lab.lease(), [], log=LOG)
    outcome = run(log=LOG)
    assert outcome.best.cycles > fastest
    assert best_schedule(LAYER, DEFAULT, records=read_log(LOG)) == outcome.schedule


def test_a_jobs_own_workers_do_not_use_up_its_wait(lab):
    slow = Moody()
    slow.lies = lambda program: threading.Event().wait(0.3)
    lab.serve(slow)
    assert_undisturbed(run(lab.lease(timeout=0.1), trials=6, workers=3))


@pytest.mark.parametrize("workers", [1, 2])
def test_another_holder_does_use_it_up(lab, workers):
    lab.serve()
    hold = after(2, lambda: lab.enter_context(lab.lease()()))
    with pytest.raises(rpc.NoDevice, match=r"no device within 0\.3 s"):
        run(lab.lease(timeout=0.3), workers=workers, on_trial=hold)


def test_a_frozen_server_is_named_as_frozen(lab, monkeypatch):
    monkeypatch.setattr(channel, "SILENCE_SECONDS", 1.0)
    deaf = lab.enter_context(socket.create_server(("127.0.0.1", 0)))
    frozen, notices = lab.serve(advertise=f"127.0.0.1:{deaf.getsockname()[1]}"), []
    lab.serve()
    assert_undisturbed(run(lab.lease(), notices))
    assert len(notices) == 1 and frozen.name in notices[0] and "it is frozen" in notices[0]


def test_a_job_that_starts_during_a_reboot_waits_and_does_not_blame_the_key(lab):
    lab.kill(lab.serve())
    with pytest.raises(rpc.NoDevice, match="'lab' have left"):
        rpc.lease(lab.tracker, "lab", patience=0)
    leasing._served.clear()  # As in a new process.
    back = lab.lease(timeout=60, patience=0, on_wait=lambda _: lab.servers() or lab.serve())
    back().close()
    with pytest.raises(rpc.NoDevice, match="Correct --key"):
        rpc.lease(lab.tracker, "lap", timeout=60, patience=0)


def test_a_schedule_that_overruns_everywhere_costs_no_device(lab):
    slow = run().records[3].cycles

    class Stalling(Fsim):
        def run(self, program, regions):
            if cycles(program) == slow:
                threading.Event().wait(0.8)
            return super().run(program, regions)

    for _ in range(2):
        lab.serve(Stalling(), run_seconds=0.4)
    notices = []
    outcome = run(lab.lease(), notices)
    assert len(outcome.records) == 12 and set(outcome.failures) == {"timed out"} and not notices


@pytest.mark.parametrize("through", ["tracker", "remote"])
def test_a_job_waits_for_its_only_device(lab, through):
    if through == "tracker":
        server, device, restart = lab.serve(), lab.lease(timeout=60), lab.serve
    else:
        server = lab.enter_context(rpc.Server(Fsim(), "fsim", rpc.ServerSettings(port=0)))
        device = functools.partial(rpc.connect, server.address, timeout=60)
        settings = rpc.ServerSettings(port=server.address.port)

        def restart():
            lab.enter_context(rpc.Server(Fsim(), "fsim", settings))

    notices = []

    def hear(notice):
        notices.append(notice)
        if "waiting for up to 60 s" in notice:
            restart()

    options = {"tuner": "random", "trials": 12, "workers": 1, "on_trial": after(3, server.__exit__)}
    assert_undisturbed(tune({"L": LAYER}, device=device, on_notice=hear, **options)[0])
    assert "--key" not in "".join(notices)


@pytest.mark.parametrize("wait", [0.7, None])
def test_it_gives_up_after_the_wait_and_keeps_its_log(lab, monkeypatch, wait):
    monkeypatch.setattr(standing, "USUAL_WAIT_SECONDS", 0.9)
    server = lab.serve()
    with pytest.raises(TuningError, match=rf"(?s)within {wait or 0.9} s.*'lab' have left") as error:
        run(lab.lease(timeout=wait), log=LOG, on_trial=after(3, lambda: lab.kill(server)))
    assert len(read_log(LOG)) == 3 and "--key" not in str(error.value)


def test_a_board_that_is_flashed_within_the_wait_is_used(lab, cli):
    lab.serve(VirtualBoard())
    with pytest.raises(rpc.RemoteError, match="no design is loaded"):
        run(lab.lease())

    def flash(notice):
        if "waiting" in notice:
            assert cli("flash", *lab.flags).code == 0

    options = {"trials": 3, "workers": 1, "tuner": "random", "on_notice": flash}
    (outcome,) = tune({"L": LAYER}, device=lab.lease(timeout=60), **options)
    assert len(outcome.records) == 3 and not outcome.failures


def test_the_command_names_each_unfit_board_once(lab, cli):
    displaced, other = flashed(faults=["overlay"]), flashed(config=OLD)
    names = [lab.serve(board).name for board in (displaced, other, flashed())]
    job = ("tune", "--workload", WORKLOAD, "--trials", 8, "--tuner", "random", "--no-plot")
    done = cli(*job, *lab.flags)
    assert done.code == 0 and [done.err.count(name) for name in names] == [1, 1, 0]
    assert "has loaded an overlay" in done.err and "on virtual PYNQ-Z1" in done.out


@pytest.mark.parametrize(
    ("seed", "tuner", "workers"), [(0, "random", 1), (1, "xgboost", 2), (2, "random", 3)]
)
def test_devices_join_die_lie_and_come_back(lab, seed, tuner, workers):
    dice, trials, alive, ports, happened = random.Random(seed), 60, [], [], set()

    def join(port=0):
        alive.append(lab.serve(Moody(), port=port))

    def die(server=None):
        server = server or dice.choice(alive)
        alive.remove(server)
        ports.append(server.address.port)
        server.__exit__()

    def lie():
        share, own = dice.choice([0.3, 1]), random.Random(dice.random())
        dice.choice(alive).device.lies = lambda program: own.random() < share

    def die_in_mid_run():
        server = dice.choice(alive)
        alive.remove(server)
        server.device.lies = lambda program: server.stop() or threading.Event().wait(0.3)

    def come_back():
        join(ports.pop() if ports else 0)

    def blackout():
        for server in list(alive):
            die(server)

    def disturb(outcome):
        if len(outcome.records) % 3 == 1:
            events = [join, die, lie, die_in_mid_run, come_back, blackout]
            fresh = [event for event in events if event not in happened]
            event = dice.choice(fresh or events) if alive else come_back
            happened.add(event)
            event()
            if all("lies" in vars(server.device) for server in alive) and not outage.is_set():
                outage.set()
                lab.callback((timer := threading.Timer(0.8, end_outage)).join)
                timer.start()

    def end_outage():
        outage.clear()
        come_back()

    outage = threading.Event()
    join(), join()
    options = {"tuner": tuner, "trials": trials, "seed": seed}
    outcome = run(lab.lease(timeout=60), [], log=LOG, workers=workers, on_trial=disturb, **options)
    calm = run(**options)
    assert len(happened) == 6 and not outcome.failures
    assert sorted(logged_schedules(LOG)) == sorted(record.schedule for record in calm.records)
    assert (outcome.schedule, outcome.best.cycles) == (calm.schedule, calm.best.cycles)
    assert best_schedule(LAYER, DEFAULT, records=read_log(LOG)) == calm.schedule


TUNING_IN_THREADS = f"""
import threading, time
from vtasim.autotune import tune
from vtasim.compiler import Conv2D

both = threading.Barrier(2)
def hold(outcome):
    if len(outcome.records) < 2:
        both.wait()
    elif threading.current_thread().name == "slow":
        time.sleep(600)

def job():
    log = threading.current_thread().name
    layers = {{"L": Conv2D.parse("{WORKLOAD}")}}
    tune(layers, tuner="random", trials=4, workers=2, log=log, on_trial=hold)
    print("done", flush=True)

for name in ("quick", "slow"):
    threading.Thread(target=job, name=name).start()
time.sleep(600)
"""


def test_jobs_in_threads_end_apart_and_their_workers_end_with_the_tuner():
    with process(sys.executable, "-c", TUNING_IN_THREADS) as tuner:
        assert tuner.stdout.readline() == "done\n"
        assert run(log="quick", trials=4).resumed == 4
        assert len(living_processes(tuner.pid)) == 3
        tuner.kill()
        until(lambda: not living_processes(tuner.pid))


def _rewrite(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(True)[:2]))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: subprocess.run(["sed", "-i", "s/random/edited/", path], check=True),
        _rewrite,
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
        os.remove,
        lambda path: path.rename("elsewhere"),
    ],
)
@pytest.mark.parametrize("when", [6, 12])
def test_a_log_that_is_changed_in_mid_job_loses_nothing(change, when):
    run(trials=4, log=LOG)
    outcome = run(log=LOG, on_trial=after(when, lambda: change(LOG)))
    assert sorted(logged_schedules(LOG)) == sorted(record.schedule for record in outcome.records)


def test_nor_does_one_whose_folder_is_deleted():
    os.makedirs("out/logs")
    run(log="out/logs/log", on_trial=after(5, lambda: shutil.rmtree("out")))
    assert len(read_log("out/logs/log")) == 12


def test_a_log_that_is_spoilt_in_mid_job_is_rescued():
    with pytest.raises(FileError, match="All its records are in"):
        run(log=LOG, on_trial=after(5, lambda: LOG.write_text("my notes\n")))
    (rescued,) = Path().glob("*.rescued")
    assert LOG.read_text() == "my notes\n" and run(log=rescued).resumed == 6
