"""Models that the releases wrote must keep their outputs and their uses. Never rewrite the files.

`models/write.py` says how they were made. Only the public API is used here, so that these tests
outlive any change to the graph or to the format.
"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from tests.formats.models import released_kernels  # noqa: F401  It defines the kernels.
from vtasim.autotune import tune
from vtasim.fsim import Fsim
from vtasim.graph import CompiledModel, Network
from vtasim.isa import Config
from vtasim.sweep import Grid, explore

MODELS = Path(__file__).parent / "models"
DEFAULT, TWO_ROWS = "1x16_i8w8a32_15_15_18_17", "2x16_i8w8a32_15_15_18_17"
SMALL = "4x8_i8w8a32_12_12_12_14"
DESIGNS = {
    "1-functions": DEFAULT,
    "1-layers": DEFAULT,
    "1-layers-4x8-tuned": SMALL,
    "1-sequences-2x16": TWO_ROWS,
    "2-cramped": "1x4_i8w8a32_10_8_8_6",
    "2-gradient": DEFAULT,
    "2-host": DEFAULT,
    "2-kernels": DEFAULT,
    "2-layers-4x8-tuned": SMALL,
    "2-layers-plus": f"{DEFAULT}+requantise+lookup+depthwise+scale+fresh+pad",
    "2-prequantised-exact": DEFAULT,
    "2-prequantised-exact-plus": f"{DEFAULT}+requantise+lookup+depthwise+scale+fresh+pad",
    "2-prequantised-fast": DEFAULT,
    "2-registered": DEFAULT,
    "2-saved-again": TWO_ROWS,
    "2-sequences-2x16": f"{TWO_ROWS}+requantise",
    "2-wide": DEFAULT,
}
#: Every operator that a release can write, with every attribute that it can give that operator.
FIRST_RELEASE = {
    "Abs": "",
    "Add": "high low",
    "ArgMax": "axes",
    "AveragePool": "counts dilations pads strides window",
    "Cast": "dtype",
    "Ceil": "",
    "Clip": "high low",
    "Concat": "axis",
    "Dequantise": "scales shape",
    "DequantizeLinear": "",
    "Div": "",
    "Elu": "alpha",
    "Equal": "",
    "Erf": "",
    "Exp": "",
    "Expand": "shape",
    "Floor": "",
    "Gather": "axis",
    "Gelu": "approximate",
    "Greater": "",
    "HardSigmoid": "alpha beta",
    "HardSwish": "",
    "Interpolate": "axis positions",
    "LRN": "alpha beta bias size",
    "LeakyRelu": "alpha",
    "Less": "",
    "Log": "",
    "LogSoftmax": "axes",
    "MatMul": "",
    "Max": "",
    "MaxPool": "dilations pads strides window",
    "Min": "",
    "Mul": "",
    "Neg": "",
    "Not": "",
    "PRelu": "",
    "Pad": "after before mode value",
    "Pow": "",
    "QAveragePool": "dilations factor pads shift strides window",
    "QConcat": "",
    "QConv": "bias dilations groups high kernel low pads residual_factors shift shifts strides",
    "QConvTranspose": "bias dilations groups high kernel low pads shift shifts strides",
    "QDense": "bias high kernel low residual_factors shift shifts",
    "QElementwise": "factors high low shift",
    "QMatMul": "a_scale b_scale bias scale shift shifts",
    "QMaxPool": "dilations pads strides window",
    "QScan": "bias hidden_scale kernel limit reverse scale shift shifts",
    "QUpsample": "factors",
    "Quantise": "scales shape",
    "QuantizeLinear": "",
    "Reciprocal": "",
    "ReduceMax": "axes",
    "ReduceMean": "axes",
    "ReduceMin": "axes",
    "ReduceSum": "axes",
    "Reshape": "shape",
    "Round": "",
    "Sigmoid": "",
    "Slice": "ranges",
    "Softmax": "axes",
    "Softplus": "",
    "Sqrt": "",
    "Standardise": "axes epsilon",
    "Sub": "",
    "Tanh": "",
    "Transpose": "order",
    "Upsample": "factors",
    "Where": "",
}
SECOND_RELEASE = {
    "Add": "",
    "AveragePool": "dilations divisor model pads strides window",
    "Channels": "start stop",
    "Clip": "high low",
    "Concat": "axis",
    "Conv": "bias dilations groups kernel pads steps strides whole",
    "ConvTranspose": "bias dilations groups kernel pads strides",
    "Dense": "bias kernel steps whole",
    "Dequantise": "scales shape zero",
    "Div": "",
    "Kernel": "constants design kernel scale shape sources",
    "Leak": "slope",
    "MatMul": "whole",
    "MaxPool": "dilations divisor model pads strides window",
    "Mul": "",
    "Onnx": "loops model",
    "Overlap": "dilations pads strides window",
    "Pad": "model pads",
    "QAveragePool": "dilations factor pads shift strides window",
    "QChannels": "start stop",
    "QConcat": "",
    "QConv": (
        "bias dilations groups high kernel leak low multipliers pad_value pads residual_factors "
        "shift shifts strides table zero_point"
    ),
    "QConvTranspose": (
        "bias dilations groups high kernel leak low multipliers pads shift shifts strides table "
        "zero_point"
    ),
    "QDense": (
        "bias high kernel leak low multipliers pad_value residual_factors shift shifts table "
        "zero_point"
    ),
    "QElementwise": "factors high leak low shift",
    "QMatMul": "a_scale b_scale bias lenient scale shift shifts",
    "QMaxPool": "dilations pads strides window",
    "QScan": (
        "bias hidden_scale kernel kind lenient limit linear_before_reset reverse scale shift shifts"
    ),
    "QSum": "bias dilations factors high low multiplier pad_value pads strides window zero_point",
    "QUpsample": "factors",
    "Quantise": "lenient scales shape zero",
    "Registered": "attributes constants kind model",
    "Released": "axis function shape",
    "Reshape": "shape",
    "Scan": "kernel kind limit linear_before_reset reverse",
    "Snap": "grid",
    "Sub": "",
    "Transpose": "order",
    "Unfold": "dilations pads strides window",
    "Upsample": "factors",
    "WideLayer": (
        "balance bias bits centres dilations dtype grid layer offsets pads read_out shape sizes "
        "strides weights window"
    ),
    "WideMatMul": "bits dtype grids read_out sizes",
    "WideScan": (
        "balance bits centres kind limit linear_before_reset offsets read_out reverse sizes weights"
    ),
}

every_model = pytest.mark.parametrize("name", [name for name in DESIGNS if name != "2-registered"])


def path_of(name):
    return MODELS / f"vta-model-{name}.vta"


def document_of(name):
    with np.load(path_of(name)) as file:
        assert file["format"] == f"vta-model-{name[0]}"
        return json.loads(file["model"].tobytes())


def stored(name, kind):
    with np.load(path_of(name).with_suffix(".npz")) as file:
        return {key.partition(".")[2]: file[key] for key in file if key.startswith(f"{kind}.")}


def run(model, name):
    with Fsim(model.config) as device, model.open(device) as session:
        return session.run(stored(name, "input"))


def assert_stored_outputs(name, outputs):
    exact, close = stored(name, "exact"), stored(name, "close")
    assert set(outputs) == {*exact, *close}
    for key, wanted in (exact | close).items():
        found = outputs[key]
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), key
        if key in exact or wanted.dtype.kind != "f":
            np.testing.assert_array_equal(found, wanted, err_msg=key)
        else:
            allowed = float(np.abs(wanted).max()) / 1000
            np.testing.assert_allclose(found, wanted, rtol=0, atol=allowed, err_msg=key)


def test_every_file_is_tested():
    assert set(MODELS.glob("*.vta")) == set(map(path_of, DESIGNS))


@pytest.mark.parametrize(("version", "released"), [("1", FIRST_RELEASE), ("2", SECOND_RELEASE)])
def test_the_files_hold_every_released_operator_and_attribute(version, released):
    found = defaultdict(set)
    for name in DESIGNS:
        for node in document_of(name)["nodes"] if name.startswith(version) else ():
            found[node["op"]].update(node["attrs"])
    assert found == {op: set(keys.split()) for op, keys in released.items()}


@every_model
def test_it_gives_its_stored_outputs_and_verifies(name):
    model = CompiledModel.load(path_of(name))
    inference = run(model, name)
    assert_stored_outputs(name, inference.outputs)
    assert list(inference.outputs) == [public for public, _ in document_of(name)["outputs"]]
    assert model.verify(stored(name, "input"), inference)


@every_model
def test_it_keeps_its_design_and_metadata_and_can_be_saved_again(name, tmp_path):
    model = CompiledModel.load(path_of(name))
    model.save(tmp_path / "again.vta")
    again = CompiledModel.load(tmp_path / "again.vta")
    assert model.config == again.config == Config.load(DESIGNS[name])
    assert document_of(name)["metadata"].items() <= model.metadata.items()
    assert again.metadata == model.metadata
    assert_stored_outputs(name, run(again, name).outputs)


@every_model
def test_it_can_be_profiled(name):
    profile = CompiledModel.load(path_of(name)).profile()
    assert Network(path_of(name)).profile().cycles == profile.cycles > 0
    assert sum(layer.refused for layer in profile.layers) == (name == "2-cramped")


@pytest.mark.parametrize("name", ["1-layers-4x8-tuned", "2-layers-4x8-tuned"])
def test_it_keeps_its_tuned_schedules(name):
    used = {layer.schedule for layer in CompiledModel.load(path_of(name)).profile().layers}
    assert used >= set(document_of(name)["schedules"].values())


@pytest.mark.parametrize(
    "name",
    ["1-layers", "1-sequences-2x16", "2-kernels", "2-prequantised-exact-plus", "2-wide"],
)
def test_it_can_be_swept_on_another_design(name):
    network = Network(path_of(name))
    own, other = explore(network, Grid(network.config, block=[16, 32]), workers=1).points
    assert (own.reason, other.reason, other.refused_layers) == (None, None, [])
    assert own.cycles == network.profile().cycles
    assert 0 < other.cycles != own.cycles


@pytest.mark.parametrize(
    "name", ["1-layers-4x8-tuned", "2-kernels", "2-prequantised-exact-plus", "2-sequences-2x16"]
)
def test_it_can_be_tuned(name):
    network = Network(path_of(name))
    outcomes = tune(network.tasks(), network.config, tuner="random", trials=2, workers=1)
    assert outcomes
    assert all(outcome.best and not outcome.failures for outcome in outcomes)


@pytest.mark.parametrize("name", ["1-sequences-2x16", "2-kernels"])
def test_the_commands_take_it(name, cli, tmp_path):
    inputs, out, log = tmp_path / "in.npz", tmp_path / "out.npz", tmp_path / "log.jsonl"
    np.savez(inputs, **stored(name, "input"))
    quickly = "--trials", 1, "--tuner", "random", "--workers", 1, "--no-plot"
    for command, *flags in [
        ("infer", inputs, "--verify", "--out", out),
        ("profile",),
        ("sweep", "--block", "8,16", "--workers", 1),
        ("tune", "--log", log, *quickly),
    ]:
        outcome = cli(command, path_of(name), *flags)
        assert outcome.code == 0, outcome.err
    with np.load(out) as outputs:
        assert_stored_outputs(name, dict(outputs))
    assert log.read_text()


def test_a_registered_operator_on_the_host_runs_by_the_users_module(tmp_path):
    """In a process of its own, since a registration lasts and would reach other tests."""
    module, inputs, out = tmp_path / "mine.py", tmp_path / "in.npz", tmp_path / "out.npz"
    module.write_text((MODELS / "released_kernels.py").read_text() + "\nregister()\n")
    np.savez(inputs, **stored("2-registered", "input"))
    command = "infer", path_of("2-registered"), inputs, "--kernels", module, "--verify"
    subprocess.run([sys.executable, "-m", "vtasim", *command, "--out", out], check=True)
    with np.load(out) as outputs:
        assert_stored_outputs("2-registered", dict(outputs))
