"""The promise of the precision `auto`, held against onnxruntime."""

import numpy as np
import pytest

from tests.support.designs import DEFAULT
from tests.support.networks import Net, relative_error, run_onnxruntime, small_resnet
from vtasim.fsim import Fsim
from vtasim.graph import AccuracyError, CompiledModel, InputError, compile_model
from vtasim.graph.accuracy import samples
from vtasim.isa import Config

F = np.float32


def two_convolutions(net, declared=None):
    x = net.input(1, 8, 10, 10, declared=declared)
    hidden = net.Relu(net.Conv(x, net.normal(12, 8, 3, 3, spread=0.1)))
    return net.model(net.Conv(hidden, net.normal(6, 12, 3, 3, spread=0.1)))


def both_outputs(compiled, model, inputs):
    """Ours and onnxruntime's, each with the inputs along its first axis."""
    with Fsim(compiled.config) as device, compiled.open(device) as session:
        ours = [session.run(x).output for x in inputs]
    return np.array(ours), np.array([run_onnxruntime(model, {"x0": x})[0] for x in inputs])


@pytest.mark.parametrize("tolerance", [None, 0.01, 0.001])
def test_the_promise_covers_every_input_of_a_stream(tolerance, monkeypatch):
    monkeypatch.setattr(samples, "_MOST_IN_MEMORY", 10_000)
    net = Net()
    model, inputs = two_convolutions(net), net.normal(20, 1, 8, 10, 10)
    inputs[17] /= 300

    def stream():
        reused = np.empty_like(inputs[0])
        for x in inputs:
            reused[:] = x
            yield reused

    compiled = compile_model(model, stream(), tolerance=tolerance)
    errors = list(map(relative_error, *both_outputs(compiled, model, inputs)))
    assert np.mean(errors) <= (tolerance or 0.05) and max(errors) <= 2 * (tolerance or 0.05)


def test_each_sample_of_a_batch_is_an_input():
    net = Net()
    model, batch = two_convolutions(net, ["n", 8, 10, 10]), net.normal(12, 8, 10, 10)
    batch[10] /= 200
    (ours,), (floats,) = both_outputs(compile_model(model, [batch]), model, [batch])
    assert max(map(relative_error, ours, floats)) <= 0.1


def test_what_exact_or_the_pins_cannot_reach_is_refused():
    net = Net()
    model = two_convolutions(net)
    with pytest.raises(AccuracyError, match=r"even at the precision exact.*--tolerance"):
        compile_model(model, [net.feed], tolerance=1e-8)
    with pytest.raises(AccuracyError, match="as wide as the pins allow"):
        compile_model(model, [net.feed], tolerance=0.002, pins={"conv*": "int8"})


@pytest.mark.parametrize("tolerance", [0, -0.1, 5, np.nan, "5%"])
def test_a_tolerance_is_a_share(tolerance):
    net = Net()
    with pytest.raises(InputError, match="between 0 and 1"):
        compile_model(two_convolutions(net), [net.feed], tolerance=tolerance)


def test_the_flag_reaches_auto_and_nothing_else(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = Net()
    net.save("m.onnx", small_resnet(net))
    np.save("x.npy", net.normal(11, 3, 32, 32))
    report = cli("infer", "m.onnx", "x.npy", "--tolerance", 0.002, "--save", "m.vta", "--json")
    accuracy = report.json()["accuracy"]
    assert accuracy["samples"] == 11 and accuracy["outputs"][0]["error"] <= 0.002
    assert (
        "drop one" in cli("infer", "m.onnx", "x.npy", "--tolerance", 0.1, "--precision", "fast").err
    )
    assert "cannot change" in cli("infer", "m.vta", "x.npy", "--tolerance", 0).err


@pytest.mark.parametrize("means", [[1013], [-500, -500, -500], [1013, 288]])
@pytest.mark.parametrize("body", ["dense", "convolutions"])
def test_an_output_with_an_offset_keeps_its_spread(means, body):
    net = Net()
    if body == "dense":
        x = net.Relu(net.dense(net.input(1, 8), 8, 32))
    else:
        x = net.Flatten(net.conv(net.Relu(net.conv(net.input(1, 4, 4, 4), 4, 8)), 8, 2))
    model = net.model(net.Gemm(x, net.normal(32, len(means), spread=0.5), F(means)))
    inputs = net.normal(24, *net.feed["x0"].shape)
    ours, floats = both_outputs(compile_model(model, list(inputs)), model, inputs)
    assert relative_error(ours - floats.mean(0), floats - floats.mean(0)) < 0.06


def test_a_score_near_zero_is_judged_by_its_typical_size():
    net = Net()
    weights = net.normal(64, 1)
    model, inputs = net.model(net.MatMul(net.input(1, 64), weights)), net.normal(16, 1, 64)
    inputs[3] -= (inputs[3] @ weights - 1e-4) * weights.T / (weights**2).sum()
    compiled = compile_model(model, list(inputs))
    ours, floats = both_outputs(compiled, model, inputs)
    assert abs(floats[3]) < 1e-3 and np.abs(ours - floats).max() <= 0.1 * np.abs(floats).mean()
    assert [operator.kind for operator in compiled.operators] == ["dense"]


HEADS = {
    "dense": lambda n, x, w: n.MatMul(n.Flatten(x), w.reshape(4, -1).T.copy()),
    "convolution": lambda n, x, w: n.Conv(x, w),
    "after a layer": lambda n, x, w: n.Conv(n.Conv(x, np.eye(16, dtype=F)[..., None, None]), w),
    "two heads": lambda n, x, w: n.Concat(n.Conv(x, w[:2]), n.Relu(n.Conv(x, w[2:])), axis=1),
    "computed": lambda n, x, w: n.MatMul(w.reshape(4, -1), n.Reshape(x, [-1, 1])),
}


@pytest.mark.parametrize("config", [DEFAULT, Config.load("plus")], ids=["default", "plus"])
@pytest.mark.parametrize("head", HEADS)
def test_a_last_layers_scores_do_not_clip(head, config, tmp_path):
    net = Net()
    weights = net.normal(4, 16, 3, 3)
    model = net.model(HEADS[head](net, net.Tanh(net.input(1, 16, 3, 3)), weights))
    compile_model(model, list(net.normal(24, 1, 16, 3, 3)), config).save(tmp_path / "m.vta")
    loaded, matches = CompiledModel.load(tmp_path / "m.vta"), [weights[:1], weights[3:]]
    ours, floats = both_outputs(loaded, model, matches)
    assert floats.max() > 80 and relative_error(ours, floats) < 0.03
    np.testing.assert_array_equal(ours[0], *loaded.reference(matches[0]).values())


def test_only_the_layer_that_does_the_harm_is_widened():
    """All have the same error of their own, but one's is taken a hundred times."""
    net = Net()
    x = net.input(16, 64)
    branches = [net.Tanh(net.MatMul(x, net.normal(64, 64, spread=0.1))) for _ in range(6)]
    weights = net.normal(64, 64, spread=0.1)
    fragile = net.Sin(net.Mul(net.MatMul(x, weights, name="fragile"), F(100)))
    compiled = compile_model(net.model(net.Sum(*branches, fragile)), [net.feed])
    with Fsim() as device, compiled.open(device) as session:
        layers = session.run(net.feed).layers
    assert [one.name for one in layers if one.precision in ("int16", "exact")] == ["fragile"]


def test_a_models_own_coarse_rounding_is_followed():
    net = Net()
    step, zero = F(1.5), np.int8(0)
    x = net.DequantizeLinear(net.QuantizeLinear(net.input(8, 32), step, zero), step, zero)
    model = net.model(net.dense(x, 32, 8))
    ours, floats = both_outputs(compile_model(model, [net.feed]), model, [net.feed["x0"]])
    assert relative_error(ours, floats) <= 0.05


TAILS = {
    "over a threshold": lambda n, x: n.Compress(
        flat := n.Reshape(x, [-1]), n.Greater(flat, F(0.5))
    ),
    "picked by rank": lambda n, x: n.GatherElements(
        n.Cos(n.Mul(x, F(3))), n.TopK(x, [200], outputs=2)[1], axis=1
    ),
    "partly NaN": lambda n, x: n.Sqrt(x),
    "16-bit sound": lambda n, x: n.Cast(n.Mul(n.Tanh(x), F(32767)), to=5),
}


@pytest.mark.parametrize("tail", TAILS)
def test_an_output_that_no_precision_makes_equal_is_not_refused(tail):
    net = Net()
    model = net.model(TAILS[tail](net, net.dense(net.input(1, 32), 32, 4000)))
    inputs = net.normal(12, 1, 32)
    compiled = compile_model(model, list(inputs))
    with Fsim() as device, compiled.open(device) as session:
        for x in inputs:
            ours, (floats,) = session.run(x, check=True).output, run_onnxruntime(model, {"x0": x})
            assert abs(ours.size - floats.size) <= 2
            assert np.nanmean(np.abs(ours)) == pytest.approx(np.nanmean(np.abs(floats)), rel=0.02)


def test_a_row_that_is_near_zero_by_chance_costs_no_precision():
    net = Net()
    model = net.model(net.Relu(net.dense(net.input(1, 32, declared=["n", 32]), 32, 2)))
    inputs = net.normal(8, 256, 32)
    compiled = compile_model(model, list(inputs))
    assert relative_error(*both_outputs(compiled, model, inputs)) < 0.02
    assert (
        compiled.profile().cycles
        < compile_model(model, inputs[:1].tolist(), precision="exact").profile().cycles
    )
