from pathlib import Path

import pytest

from tests.support.designs import BATCHED, DEFAULT
from tests.support.tuning import LAYER, WORKLOAD, logged_schedules
from vtasim.compiler import Schedule
from vtasim.schedules.lookup import TUNING
from vtasim.timing import cycles

QUICK = ("--workers", 1, "--no-plot", "--json")
JOB = f'workloads = ["{WORKLOAD}"]\ntrials = 3\ntuner = "random"\n'


def test_flags_alone_give_a_summary_a_log_and_a_plot(cli):
    outcome = cli("tune", "--workload", WORKLOAD, "--trials", 6)
    assert outcome.code == 0 and "W1: 6/6 trials, best" in outcome.err
    assert f"{cycles(LAYER.compile(DEFAULT)):,}" in outcome.out
    assert len(logged_schedules(Path("tuning.jsonl"))) == 6
    assert Path("tuning-convergence.png").read_bytes().startswith(b"\x89PNG")


def test_bench_reproduces_the_result(cli):
    flags = ("--workload", WORKLOAD, "--timing", "pynq", "--log", "log")
    (tuned,) = cli("tune", *flags, "--trials", 8, *QUICK).json()
    (benched,) = cli("bench", "conv2d", *flags, "--json").json()
    assert (tuned["layer"], tuned["trials"], tuned["failed"]) == ("W1", 8, 0)
    assert (benched["schedule"], benched["cycles"]) == (tuned["schedule"], tuned["cycles"])
    assert tuned["cycles"] == cycles(
        LAYER.compile(DEFAULT, Schedule.parse(tuned["schedule"])), "pynq"
    )


def test_c11_on_tsim_needs_nothing_else_started(cli):
    flags = ("--layer", "C11", "--backend", "tsim", "--trials", 2, "--no-plot", "--json")
    (row,) = cli("tune", *flags).json()
    assert (row["backend"], row["trials"], row["failed"]) == ("tsim", 2, 0)


def test_flags_override_a_job_whose_paths_start_from_its_folder(cli, tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/design.json").write_text(BATCHED.to_json())
    more = 'config = "design.json"\nlog = "kept"\noperator = "dense:in_features=9,out_features=99"'
    (tmp_path / "jobs/job.toml").write_text(JOB + more)
    rows = cli("tune", "--trials", 2, "jobs/job.toml", *QUICK).json()
    assert [(row["layer"], row["trials"]) for row in rows] == [("W1", 2), ("dense-1", 2)]
    assert (tmp_path / "jobs/kept").read_text().count(BATCHED.name) == 4


@pytest.mark.parametrize(
    "data",
    [
        JOB.encode("utf-8-sig"),
        JOB.replace("\n", " \r\n\r\n").encode(),
        JOB.upper().encode(),
        JOB.replace("= 3", '= "3"').encode(),
    ],
)
def test_a_job_reads_however_it_was_saved(cli, tmp_path, data):
    (tmp_path / "job.toml").write_bytes(data)
    (row,) = cli("tune", "job.toml", *QUICK).json()
    assert (row["workload"], row["trials"]) == (str(LAYER), 3)
    assert (tmp_path / "job.jsonl").read_text().count('"random"') == 3


@pytest.mark.parametrize("job", sorted(TUNING.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_jobs_run_by_name(cli, job):
    (row,) = cli("tune", job.stem, "--layer", "C10", "--trials", 1, *QUICK).json()
    assert row["failed"] == 0 and Path(f"{job.stem}.jsonl").exists()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("trails = 3", "did you mean trials"),
        ("trials = 0", "job.toml: trials: "),
        ("trials = 2.5", "job.toml: trials: "),
        ("trials = [1]", "must be a single value"),
        ("layers = []", "at least one"),
        ('backend = "gpu"', "job.toml: backend: "),
        ('layer = "C2"\nlayers = ["C3"]', "given twice"),
        ("# nothing", "is empty"),
        ("trials 3", "not valid TOML"),
        ("[section]", "unknown key 'section'"),
    ],
)
def test_a_bad_job_is_explained(cli, tmp_path, text, complaint):
    (tmp_path / "job.toml").write_text(text)
    outcome = cli("tune", "job.toml")
    assert outcome.code == 1 and complaint in outcome.err


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["absent.toml"], "the jobs that ship are resnet18"),
        (["--tuner", "oracle"], "use one of xgboost"),
        (["--log", "no/such/log"], "does not exist"),
        (["--log", "."], "it is a folder"),
        (["--plot", "plot.gif"], "end its name in .png"),
        (["--warm-start", "absent"], "cannot read absent"),
        (["--operator", "fft:n=8"], "there is no operator 'fft'"),
        (["--layer", "C1", "--tvm-knobs"], "fill whole blocks"),
        (["--precision", "exact"], "give MODEL.onnx"),
        (["--dim", "batch=2"], "give MODEL.onnx"),
        (["--cluster", "unused", "--workers", 2], "--workers or --cluster"),
        (["--backend", "tsim", "--timing", "pynq"], "the RTL's own cycles"),
        (["--backend", "tsim", "--stalls", 0.5], "use them with `bench`"),
    ],
)
def test_bad_flags_are_explained_before_any_trial(cli, tmp_path, flags, complaint):
    outcome = cli("tune", "--workload", WORKLOAD, *flags)
    assert outcome.code == 1 and complaint in outcome.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("depthwise", "height=6,width=6"),
        ("matmul", "rows=4"),
        ("maxpool", "height=8,width=8"),
        ("transposed", "height=2,width=2,in_filter=16"),
    ],
)
def test_operator_takes_the_names_and_shapes_that_bench_does(cli, name, shape):
    (benched,) = cli("bench", name, "--workload", shape, "--json").json()
    job = ("--operator", f"{name}:{shape}", "--trials=1", "--workers=1", "--no-plot", "--json")
    assert cli("tune", *job).json()[0]["workload"] == benched["workload"]
