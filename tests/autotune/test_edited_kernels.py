"""An edit to a kernel, or to a helper of its, is noticed wherever its times are kept."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from tests.autotune.test_own_kernels import in_a_new_process
from tests.support.designs import DEFAULT
from tests.support.services import dask_cluster
from tests.support.tuning import record, write_log
from vtasim.autotune import tune
from vtasim.compiler.lang import kernel
from vtasim.compiler.lang.fingerprint import fingerprint, forget_traces
from vtasim.schedules import best_schedule
from vtasim.schedules.records import DOUBTED, WRONG, schedule_of

KERNEL = """
from vtasim.compiler.lang import kernel

@kernel
def helped(k, rows=8, columns=64):
    from helper import STEPS
    x, out = k.input("x", (rows, columns)), k.output((rows, columns))
    for i, j in k.loop(k.split(out.blocks[0], "tile_rows"), k.split(out.blocks[1], "tile_columns")):
        values = k.acc(x[i, j])
        for _ in range(STEPS):
            values += 1
            values >>= 1
        out[i, j] = values
"""
TUNE = ("tune", "mine.py", "--trials", 3, "--tuner", "random", "--no-plot", "--json")


def tuned(*flags):
    done = in_a_new_process(*TUNE, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)[0]


@pytest.fixture
def edit(monkeypatch, tmp_path):
    monkeypatch.setenv("VTASIM_CACHE", str(tmp_path / "cache"))
    Path("mine.py").write_text(KERNEL)
    Path("helper.py").write_text("STEPS = 1")
    return lambda: Path("helper.py").write_text("STEPS = 20")


def test_a_log_notices_an_edit_to_a_helper_and_not_one_to_a_comment(edit):
    before = tuned("--workers", 1)
    Path("mine.py").write_text("# Renamed.\n" + KERNEL.replace("values", "numbers"))
    assert tuned("--workers", 1)["resumed"] == 3
    edit()
    benched = in_a_new_process("bench", "kernel", "mine.py", "--log", "mine.jsonl")
    assert "0 of 1 layer" in benched.stderr and "before an edit" in benched.stderr
    after = tuned("--workers", 2)
    assert after["resumed"] == 0 and after["cycles"] > 2 * before["cycles"]
    shown = json.loads(in_a_new_process("log", "show", "mine.jsonl", "--json").stdout)
    assert [row["cycles"] for row in shown] == [before["cycles"], after["cycles"]]


def test_the_sweeps_cache_notices_it(edit):
    def swept():
        flags = ("--kernels", "mine.py", "--operator", "helped:", "--block", 16, "--workers", 1)
        done = in_a_new_process("sweep", *flags, "--json")
        return json.loads(done.stdout)[0]["cycles"], "resumed" in done.stderr

    before, _ = swept()
    assert swept() == (before, True)
    edit()
    after, resumed = swept()
    assert after > 2 * before and not resumed


def test_dasks_workers_measure_the_edited_kernel(edit):
    with dask_cluster() as (address, _):
        before = tuned("--cluster", address)
        edit()
        after = tuned("--cluster", address)
    assert before["cycles"] < after["cycles"] == tuned("--log", "local", "--workers", 1)["cycles"]


def test_a_worker_with_another_copy_of_a_helper_is_refused(edit):
    with dask_cluster(worker_flags=["--no-nanny", "--preload", "helper.py"]) as (address, _):
        tuned("--cluster", address)
        edit()
        sweep = ("sweep", "--kernels", "mine.py", "--operator", "helped:", "--block", 16)
        for command in (TUNE, sweep):
            done = in_a_new_process(*command, "--cluster", address)
            assert done.returncode == 1 and "another version of the kernel helped" in done.stderr


USUAL = {"addend": 1 << 20, "within": (-9, 9), "window": 2, "blocked": (0, 1), "order": 0}
PARTS = dict(USUAL)


@kernel
def adjustable(k, rows=4, columns=32):
    x = k.input("x", (rows, columns, 8), within=PARTS["within"], blocked=PARTS["blocked"])
    out = k.output((rows, columns), blocked=PARTS["blocked"])
    splits = k.split(out.blocks[0], "tile_rows"), k.split(out.blocks[1], "tile_columns")
    for i, j in k.loop(*splits, order=PARTS["order"]):
        total = k.acc.zeros(i, j)
        total += k.acc(x[i, j, k.span(PARTS["window"])])
        out[i, j] = total + PARTS["addend"]


@pytest.mark.parametrize(
    ("part", "value"),
    [("addend", 1 << 21), ("within", (-9, 8)), ("window", 3), ("blocked", (1, 0)), ("order", 1)],
)
def test_the_fingerprint_covers_what_a_kernels_text_does_not_show(monkeypatch, part, value):
    forget_traces()
    before = fingerprint(adjustable(), DEFAULT)
    monkeypatch.setitem(PARTS, part, value)
    forget_traces()
    assert len(before) == len(fingerprint(adjustable(), DEFAULT)) == 16
    assert fingerprint(adjustable(), DEFAULT) != before


def test_a_job_in_a_notebook_notices_it_and_forgives_the_old_faults(monkeypatch):
    def run():
        return tune({"K": adjustable()}, tuner="random", trials=3, workers=1, log="log")[0]

    first = run()
    banned = dataclasses.replace(first.best, cycles=None, failure=WRONG)
    write_log(Path("log"), [*first.records, banned])
    monkeypatch.setitem(PARTS, "window", 7)
    second = run()
    assert second.resumed == 0 and second.best.cycles > first.best.cycles
    assert best_schedule(adjustable(), DEFAULT, records=[banned, second.best]) == second.schedule
    inputs = {"x": np.ones((4, 32, 8), np.int8)}
    assert (adjustable().run(inputs) == 7).all()


def test_a_doubt_about_one_version_does_not_hide_the_times_of_another(cli):
    doubt = record("tile_h=1", None, failure=DOUBTED, body="a" * 16)
    log = write_log(Path("log"), [doubt, record("tile_h=1", 5, body="b" * 16)])
    assert [row["cycles"] for row in cli("log", "show", log, "--json").json()] == [5]


def test_records_without_a_body_supply_schedules_and_are_measured_again():
    options = {"tuner": "random", "trials": 3, "workers": 1}
    (first,) = tune({"K": adjustable()}, **options)
    worst = max(first.records, key=lambda record: record.cycles)
    old = dataclasses.replace(worst, body=None, cycles=1)
    assert best_schedule(adjustable(), DEFAULT, records=[old]) == schedule_of(worst)
    (again,) = tune({"K": adjustable()}, log=write_log(Path("log"), [old]), **options)
    assert again.resumed == 0 and again.records[0].cycles == worst.cycles
