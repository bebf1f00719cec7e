"""A user's kernel, registered for an ONNX operator."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT
from tests.support.networks import CheckingFsim, Net, placed, relative_error, run_onnxruntime
from vtasim.compiler.lang import kernel
from vtasim.graph import (
    AccuracyError,
    CompiledModel,
    KernelCall,
    ModelError,
    compile_model,
    register_operator,
)
from vtasim.graph.reference import kernels

MODULE = """
import numpy as np
from vtasim.compiler.lang import kernel, maximum
from vtasim.graph import KernelCall, register_operator

@kernel
def users_floor(k, rows, columns):
    x, floors = k.input("x", (rows, columns)), k.per_channel("floors", columns)
    out = k.output((rows, columns))
    for i, j in k.loop(k.split(out.blocks[0], "tile_rows"), k.split(out.blocks[1], "tile_columns")):
        out[i, j] = maximum(k.acc(x[i, j]), k.acc(floors[j]))

def lower(node):
    (rows, columns), (scale,) = node.shapes[0], node.scales
    floors = np.rint(node.constants[0] * node.attributes["gain"] / scale).clip(-128, 127)
    constants = {"floors": floors.astype(np.int32)}
    return KernelCall(users_floor(rows=rows, columns=columns), ["x"], constants, scale)

register_operator(
    "Floor", lower, domain="acme", floats=lambda x, floors, gain: np.maximum(x, gain * floors)
)
"""


@kernel
def leaky_eighth(k, rows, columns):
    x, out = k.input("x", (rows, columns)), k.output((rows, columns))
    for i, j in k.loop(k.split(out.blocks[0], "tile_rows"), k.split(out.blocks[1], "tile_columns")):
        values = k.acc(x[i, j])
        out[i, j] = ((values + 4) >> 3).maximise(values)


def lower_leaky(node):
    if node.attributes["alpha"] != 1 / 8:
        return None
    rows, *rest = node.shapes[0]
    return KernelCall(
        leaky_eighth(rows=rows, columns=int(np.prod(rest))), ["x"], {}, node.scales[0]
    )


@pytest.fixture(autouse=True)
def no_lasting_registrations(monkeypatch):
    monkeypatch.setattr(kernels, "REGISTERED", {})


@pytest.mark.parametrize("config", [DEFAULT, BATCHED], ids=lambda config: config.name)
def test_a_standard_operator_runs_on_vta_where_the_function_takes_it(config):
    register_operator("LeakyRelu", lower_leaky)
    net = Net()
    x = net.LeakyRelu(net.conv(net.input(2, 3, 6, 6), 3, 8), alpha=1 / 8)
    model = net.model(net.LeakyRelu(x, alpha=0.3))
    compiled = compile_model(model, [net.feed], config, precision="fast")
    with compiled.open(CheckingFsim(config)) as session:
        inference = session.run(net.feed)
    assert placed(inference, "vta+host") == placed(inference, "host") == ["LeakyRelu"]
    assert compiled.verify(net.feed, inference)
    assert relative_error(inference.output, run_onnxruntime(model, net.feed)[0]) < 0.05


@pytest.mark.parametrize(
    ("lower", "message"),
    [
        (lambda node: node.attributes["beta"], "KeyError: 'beta'"),
        (lambda node: leaky_eighth(rows=2, columns=8), "not a KernelCall"),
        (lambda node: KernelCall(leaky_eighth, ["x"]), "call the kernel with its settings"),
        (lambda node: KernelCall(leaky_eighth(rows=2, columns=9), ["x"]), r"as large as \(2, 8\)"),
        (lambda node: KernelCall(leaky_eighth(rows=2, columns=8), ["x"], {"y": 1}), "not x, y"),
    ],
)
def test_a_mistake_in_the_function_is_explained(lower, message):
    register_operator("LeakyRelu", lower)
    net = Net()
    with pytest.raises(ModelError, match=message):
        compile_model(net.model(net.LeakyRelu(net.input(2, 8))), [net.feed])


def test_a_custom_operator_needs_its_module_named_even_when_saved(tmp_path):
    def vtasim(*arguments):
        command = [sys.executable, "-c", "from vtasim.cli.main import main; main()"]
        return subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True)

    def infer(*arguments):
        return vtasim("infer", *arguments)

    net = Net()
    floors = net.normal(20, spread=0.3)
    net.save(tmp_path / "model.onnx", net.Floor(net.input(5, 20), floors, gain=2.0, domain="acme"))
    np.save(tmp_path / "x.npy", net.feed["x0"])
    (tmp_path / "mine.py").write_text(MODULE)
    assert "register a kernel" in infer("model.onnx", "x.npy").stderr
    named = ["--kernels", "mine.py"]
    design = ["--config", BATCHED.name]
    assert (
        infer("model.onnx", "x.npy", *named, *design, "--save", "model.vta").stderr.count("\n") == 1
    )
    assert "'users_floor' of the module 'mine'" in infer("model.vta", "x.npy").stderr
    assert "no faults" in vtasim("check", "model.vta", *named).stdout
    assert "FINISH" in vtasim("disasm", "model.vta", *named).stdout
    assert "vta+host" in infer("model.vta", "x.npy", *named, "--verify", "--out", "y.npy").stdout
    assert (
        relative_error(np.load(tmp_path / "y.npy"), np.maximum(net.feed["x0"], 2 * floors)) < 0.02
    )


def test_a_saved_model_refuses_a_kernel_that_was_edited(tmp_path):
    net = Net()
    net.save(
        tmp_path / "m.onnx", net.Floor(net.input(4, 40), net.normal(40), gain=1, domain="acme")
    )
    np.save(tmp_path / "x.npy", net.feed["x0"])

    def infer(source, *arguments):
        (tmp_path / "mine.py").write_text(source)
        command = [
            sys.executable,
            "-B",
            "-m",
            "vtasim",
            "infer",
            *arguments,
            "--kernels",
            "mine.py",
        ]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert infer(MODULE, "m.onnx", "x.npy", "--save", "m.vta").returncode == 0
    edited = MODULE.replace("k.acc(floors[j]))", "k.acc(floors[j])) >> 1")
    assert "has been edited since" in infer(edited, "m.vta", "x.npy").stderr


def test_a_saved_model_checks_a_kernel_against_its_operator(tmp_path):
    register_operator("LeakyRelu", lower_leaky)
    net = Net()
    model = net.model(net.Exp(net.LeakyRelu(net.input(4, 40), alpha=1 / 8)))
    compile_model(model, list(net.normal(16, 4, 40))).save(tmp_path / "m.vta")
    with CompiledModel.load(tmp_path / "m.vta").open(CheckingFsim()) as session:
        session.run(net.feed, check=True)
        raised = {"x0": net.feed["x0"] + 4}
        forced = session.run(raised, check=False).output
        assert relative_error(forced, run_onnxruntime(model, raised)[0]) > 1 / 3
        with pytest.raises(AccuracyError, match="does not hold"):
            session.run(raised)
