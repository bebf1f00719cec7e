"""bench, run, asm, disasm and doctor, as a user calls them."""

import io
import subprocess
import sys

import numpy as np
import pytest

from vtasim.cli.commands.bench import app as bench_app
from vtasim.cli.reports.tables import print_table
from vtasim.compiler import Schedule
from vtasim.fsim import Fsim
from vtasim.isa.assembler import assemble

SMALL = "height=5,width=6,in_filter=20,out_filter=16,hkernel=3,wkernel=3,hpad=1"


def test_bench_reports_every_layer(cli):
    outcome = cli("bench", "conv2d", "--json")
    rows = outcome.json()
    assert outcome.code == 0
    assert [row["layer"] for row in rows] == [f"C{n}" for n in range(1, 12)]
    assert all(row["correct"] and row["cycles"] > row["counters"]["gemm_counter"] for row in rows)
    assert sum(row["counters"]["gemm_counter"] for row in rows[1:]) == 2_558_976


def test_bench_takes_a_workload_a_schedule_and_a_design(cli):
    flags = ["--schedule", "tile_h=2, tile_w=4", "--config", "4x8_i8w8a32_15_16_16_18"]
    (row,) = cli("bench", "conv2d", "--workload", SMALL, *flags, "--json").json()
    assert row["correct"]
    assert Schedule.parse(row["schedule"]) == Schedule(tile_h=2, tile_w=4)
    assert row["counters"]["gemm_counter"] == 5 * 4 * 3 * 2 * 9


#: `kernel` needs a file, and tests/autotune/test_own_kernels.py gives it one.
BUILT_IN = sorted(
    {command.name for command in bench_app.registered_commands} - {"conv2d", "kernel"}
)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_other_operator_has_a_subcommand(cli, name):
    (row,) = cli("bench", name, "--json", "--repeat", 1).json()
    assert row["correct"]


def test_a_wrong_output_fails_the_benchmark(cli, monkeypatch):
    read = Fsim.read
    monkeypatch.setattr(Fsim, "read", lambda self, region: read(self, region) ^ 1)
    outcome = cli("bench", "conv2d", "--workload", SMALL)
    assert outcome.code == 1
    assert "differs from NumPy" in outcome.err


@pytest.fixture
def image(cli, tmp_path):
    path = tmp_path / "small.npz"
    assert cli("bench", "conv2d", "--workload", SMALL, "--save-program", path).code == 0
    return path


def test_a_saved_program_runs_and_survives_the_text(cli, image, tmp_path):
    (tmp_path / "text.vta").write_text(cli("disasm", image).out)
    assert cli("asm", tmp_path / "text.vta").code == 0
    after = tmp_path / "after.npz"
    assert cli("run", tmp_path / "text.npz", "--out", after, "--json").json()["correct"]
    with np.load(after) as arrays:
        (key,) = (key for key in arrays if key.startswith("expect_"))
        assert np.array_equal(arrays[key], arrays[key.replace("expect", "dram")])
    assert "exists" in cli("asm", tmp_path / "text.vta").err


def test_a_long_listing_is_whole(cli, tmp_path):
    (tmp_path / "long.vta").write_text("ALU ADD use_imm\n" * 9000 + "FINISH")
    assert cli("asm", tmp_path / "long.vta").code == 0
    listing = cli("disasm", tmp_path / "long.npz").out
    numbers = [int(line.split("# ")[1]) for line in listing.splitlines() if "# " in line]
    assert numbers == list(range(9001))


def test_a_run_can_be_given_a_time_limit(cli, tmp_path):
    text = tmp_path / "long.vta"
    text.write_text("ALU MUL uop_end=8192 iter_out=16383 iter_in=16383\nFINISH")
    cli("asm", text)
    outcome = cli("run", tmp_path / "long.npz", "--timeout", 0.05)
    assert outcome.code == 1
    assert "0.05" in outcome.err


def test_run_fails_on_unexpected_counters(cli, image):
    with np.load(image) as arrays:
        changed = {**arrays, "counters": '{"gemm_counter": 1}'}
    np.savez(image, **changed)
    outcome = cli("run", image)
    assert outcome.code == 1
    assert "should be 1" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bench conv2d --layer C12", "use one of C1, C2"),
        ("bench conv2d --layer C2 --schedule tile_h=56,tile_w=56", "ACC needs 3137"),
        ("bench conv2d --layer C4 --layer C2 --schedule tile_h=28,tile_w=28,tile_ci=3", "C4: the"),
        ("bench conv2d --schedule tile_x=1", "did you mean"),
        ("bench conv2d --schedule tile_h=0", "tile_h is 0"),
        ("bench conv2d --workload height=3", "needs width"),
        (f"bench conv2d --workload {SMALL},batch=1000000,groups=3", "must divide"),
        ("bench dense --workload rows=1000000,in_features=1000000", "the limit is"),
        ("bench conv2d --config nothing.json", "neither a file"),
        ("bench conv2d --save-program no/such/folder.npz", "does not exist"),
        ("run missing.npz", "cannot read"),
        (f"run {__file__}", "not a readable program image"),
        (f"asm {__file__} -o never.npz", "line 1"),
    ],
)
def test_bad_input(cli, arguments, message):
    outcome = cli(*arguments.split())
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err


def test_doctor_says_how_to_get_what_is_missing(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("VTASIM_CACHE", str(tmp_path))
    monkeypatch.delenv("VTASIM_VERILATOR", raising=False)
    outcome = cli("doctor", "--json")
    parts = {part["name"]: part for part in outcome.json()["parts"]}
    assert outcome.code == 0 and parts["fsim"]["ok"] and not parts["verilator"]["ok"]
    assert "5.006" in parts["verilator"]["detail"]


def test_text_beyond_the_locale_is_escaped(cli, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    cli("--version")
    print_table(["label"], [["caf\xe9"]])
    assert b"caf\\xe9" in terminal.buffer.getvalue()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "vtasim", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "rich", "onnx", "xgboost", "matplotlib"}


@pytest.mark.parametrize("timing", ["rtl", "pynq"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (".raw 07" + "00" * 15, "unknown opcode"),
        ("LOAD OUT y_size=1 x_size=1", "memory type"),
        ("LOAD INP y_size=4096 x_size=1", "scratchpad has 2048"),
    ],
)
def test_profile_gives_no_cycles_for_what_cannot_run(cli, tmp_path, line, message, timing):
    assemble(f".buffer a address=0 bytes=64\n{line}\nFINISH").save(tmp_path / "bad.npz")
    outcome = cli("profile", tmp_path / "bad.npz", "--timing", timing, "--json")
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err
