"""A kernel in a user's own file, through every command and every kind of worker."""

import subprocess
from pathlib import Path

import pytest

from tests.autotune.test_distributed import serve
from tests.support.services import VTASIM, Service, dask_cluster
from tests.support.shared import ROOT
from vtasim.compiler import KernelError
from vtasim.compiler.registry import restore

FILE = ROOT / "examples" / "matmul.py"
SMALL = ("--workload", "rows=8,depth=128,columns=96")
TUNE = ("tune", FILE, *SMALL, "--trials", 6, "--no-plot", "--json")


def in_a_new_process(*arguments):
    return subprocess.run([*VTASIM, *map(str, arguments)], capture_output=True, text=True)


def test_a_tuned_schedule_reaches_bench_and_profile(cli):
    (tuned,) = cli(*TUNE, "--workers", 2).json()
    assert (tuned["trials"], tuned["failed"]) == (6, 0)
    (row,) = cli("bench", "kernel", FILE, *SMALL, "--log", "matmul.jsonl", "--json").json()
    assert row["correct"] and (row["schedule"], row["cycles"]) == (
        tuned["schedule"],
        tuned["cycles"],
    )
    profiled = cli("profile", f"{FILE}:matmul", *SMALL, "--log", "matmul.jsonl", "--json").json()
    assert profiled["cycles"] == tuned["cycles"]
    assert cli(*TUNE, "--workers", 1).json()[0]["resumed"] == 6


def test_a_log_is_read_without_the_kernel_s_code(cli):
    (tuned,) = cli(*TUNE, "--workers", 1, "--tuner", "random").json()
    shown = in_a_new_process("log", "show", "matmul.jsonl", "--json")
    assert shown.returncode == 0 and tuned["schedule"] in shown.stdout
    refused = in_a_new_process("tune", "--operator", "scores:rows=8")
    assert refused.returncode == 1 and "--kernels" in refused.stderr


def test_through_a_tracker_and_a_dask_cluster(cli):
    with (
        Service("tracker", "--port", 0) as tracker,
        serve(tracker),
        dask_cluster() as (address, _),
    ):
        flags = ("--tracker", tracker.address, "--key", "k", "--cluster", address)
        (tuned,) = cli(*TUNE, "--tuner", "random", *flags).json()
    assert (tuned["trials"], tuned["failed"]) == (6, 0)


def test_a_worker_without_the_file_says_so():
    with pytest.raises(KernelError, match=r"put /nowhere/mine\.py on each worker"):
        restore("/nowhere/mine.py", "mine", "rows=1")


def test_a_kernel_that_differs_from_its_reference_fails(cli):
    Path("off_by_one.py").write_text(
        FILE.read_text().replace("def matmul", "def off_by_one").replace(">> shift", ">> shift + 1")
    )
    outcome = cli("bench", "kernel", "off_by_one.py", *SMALL)
    assert outcome.code == 1 and "differs from NumPy" in outcome.err
    outcome = cli("tune", "off_by_one.py", *SMALL, "--workers", 1)
    assert outcome.code == 1 and "differs from its reference" in outcome.err
    assert Path("off_by_one.jsonl").read_text() == ""


def test_explain_prints_each_pass(cli):
    outcome = cli("bench", "kernel", FILE, *SMALL, "--explain", "--json")
    assert outcome.json()[0]["correct"] and "# matmul, after allocate" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("bench", "kernel", "missing.py"), "there is no file missing.py"),
        (("bench", "kernel", "no_such_module"), "there is no module"),
        (("bench", "kernel", "json"), "defines no kernel"),
        (("bench", "kernel", f"{FILE}:other"), "has no kernel other; it has matmul"),
        (("bench", "kernel", FILE, "--workload", "row=3"), "did you mean rows"),
        (("bench", "kernel", FILE, "--workload", "rows=0"), "matmul.py:"),
        (("bench", "kernel", FILE, "--schedule", "tile_rows=64,tile_columns=64"), "does not fit"),
        (("tune", FILE, "--tvm-knobs"), "drop --tvm-knobs"),
        (("tune", "job.toml"), "cannot import code"),
        (("profile", "image.npz", *SMALL), "--workload is for a kernel"),
    ],
)
def test_refusals(cli, arguments, message):
    Path("job.toml").write_text(f'kernels = ["{FILE}"]\n')
    outcome = cli(*arguments)
    assert outcome.code == 1 and message in outcome.err


def test_a_kernel_s_file_is_never_an_output(cli):
    text = FILE.read_text().replace("def matmul", "def precious")
    Path("precious.py").write_text(text)
    assert cli("bench", "kernel", "precious.py", *SMALL, "--trace", "precious.py").code == 1
    assert Path("precious.py").read_text() == text
