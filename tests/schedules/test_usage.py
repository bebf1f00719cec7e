"""Every command that is given a log says what it made of it."""

import numpy as np
import onnx
import pytest

from tests.support.designs import DEFAULT, OLD, WIDE
from tests.support.tuning import LAYER, TINY, WORKLOAD, record, write_log
from vtasim.graph import tuning_tasks

BENCH = ("bench", "conv2d", "--workload", WORKLOAD, "--json")
TUNE = ("tune", "--workload", WORKLOAD, "--trials", 3, "--workers", 1, "--no-plot", "--json")
WRONG = record(cycles=None, failure="wrong output")
USELESS = [
    ([], "it has no usable record"),
    ([record(operator=TINY)], "it has no record of the layer"),
    ([record(config=WIDE)], f"its records are for {WIDE.name}, not {DEFAULT.name}"),
    ([record(config=OLD)], f"its records are for HW_VER {OLD.hw_ver}"),
    ([record(cycles=None, failure="timed out")], "its trials failed, as with timed out"),
    ([record(seconds=1.0, backend="pynq", virtual="rtl")], "its times are a virtual board's"),
    ([record(), WRONG], "its schedules gave a wrong output"),
    ([record("a_later_knob=2")], "its schedules do not fit, or have knobs that are unknown"),
]


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", [(*BENCH, "--log"), (*TUNE, "--warm-start")])
@pytest.mark.parametrize(("records", "reason"), USELESS)
def test_a_log_that_gives_nothing_says_why(cli, tmp_path, command, records, reason):
    done = cli(*command, write_log(tmp_path / "given", records).name)
    assert len(done.json()) == 1
    assert f"given: 0 of 1 layer took a schedule from this log\n  1 did not: {reason}" in done.err


def test_each_log_is_counted_by_itself(cli, tmp_path):
    write_log(tmp_path / "a", [record("tile_h=4", 5), record("tile_h=1", 9, TINY)])
    write_log(tmp_path / "b", [record("tile_h=2", 7)])
    write_log(tmp_path / "c", [record("tile_h=8", 1, timing="pynq")])
    done = cli(*BENCH, "--workload", TINY, "--log", "a", "--log", "b", "--log", "c")
    assert "tile_h=4" in done.json()[0]["schedule"]
    assert done.err.splitlines() == [
        "a: 2 of 2 layers took a schedule from this log",
        "b: 0 of 2 layers took a schedule from this log",
        "  1 did not: another log has a better schedule",
        "  1 did not: it has no record of the layer",
        "c: 0 of 2 layers took a schedule from this log",
        "  1 did not: its records are for the timing pynq, not rtl",
        "  1 did not: it has no record of the layer",
    ]


def test_a_schedule_given_by_hand_overrides_a_log_aloud(cli, tmp_path):
    write_log(tmp_path / "a", [record()])
    assert "--schedule overrides it" in cli(*BENCH, "--log", "a", "--schedule", "tile_h=1").err


def test_a_job_accounts_for_its_own_log_and_its_warm_start(cli, tmp_path):
    write_log(tmp_path / "warm", [record("tile_h=4", 5, timing="pynq"), record(timing="pynq")])
    first = cli(*TUNE, "--warm-start", "warm").err
    assert "warm: 1 of 1 layer took" in first and "learnt from 1 of the searches" in first
    assert "tuning.jsonl: " not in first
    again = cli(*TUNE, "--warm-start", "warm").err
    assert "tuning.jsonl: 1 of 1 layer took" in again and "no trial to spare" in again
    blind = cli(*TUNE, "--warm-start", "warm", "--tuner", "random", "--log", "other").err
    assert "warm: 0 of 1" in blind and "the tuner random takes no warm start" in blind


def test_infer_counts_a_networks_layers(cli, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1,64] x) => (float[1,64] y)'
        "{ y = MatMul(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype="f"), "w"))
    onnx.save(model, "m.onnx")
    np.save("x.npy", np.ones((1, 64), "f"))
    (layer,) = tuning_tasks("m.onnx").values()
    write_log(tmp_path / "its", [record("tile_co=2", operator=layer)])
    write_log(tmp_path / "other", [record(operator=LAYER)])
    done = cli("infer", "m.onnx", "x.npy", "--log", "its", "--log", "other")
    assert "its: 1 of 1 layer took" in done.err and "other: 0 of 1 layer took" in done.err
