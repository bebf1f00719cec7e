"""Sweeps of networks that int8 does not suit: with samples, and without."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.networks import Net
from tests.support.services import dask_cluster
from vtasim.graph import AccuracyError, Network
from vtasim.isa import Config
from vtasim.sweep import Grid, calibrating, explore, soundness, write_table

BOTH = ("--extensions", "none,plus", "--workers", 1)


def encoder(path, outlier, end=None):
    """Tokens, their normalised embeddings with one channel `outlier` times the rest, and layers."""
    net, width = Net(), 64
    tokens = net.input(values=np.zeros((1, 12), np.int64), declared=(1, "length"))
    gains = np.float32([outlier, *[1] * (width - 1)])
    x = net.LayerNormalization(net.Gather(net.normal(50, width), tokens), gains)
    x = net.MatMul(
        net.Erf(net.MatMul(x, net.normal(width, width) / 8 / gains[:, None])), net.normal(width, 16)
    )
    net.save(path, getattr(net, end)(x, axis=2) if end else x)
    np.savez("tokens.npz", x0=net.random.integers(50, size=(8, 12)))
    return Network(path, dims={"length": 12})


@pytest.mark.parametrize("end", [None, "ArgMax", "Softmax"])
def test_only_weights_that_int8_ruins_are_refused(end):
    assert explore(encoder("m.onnx", 1, end), Grid(), workers=1).recommended
    with pytest.raises(AccuracyError, match=r"int8 ruins m: .* --calibrate"):
        explore(encoder("m.onnx", 200, end), Grid(), workers=1)


@pytest.mark.parametrize(("gain", "bias"), [(1e5, 0), (1e-5, 0), (1, 1e4)])
def test_a_cnn_with_one_channel_out_of_scale_is_refused(gain, bias):
    net, gains = Net(), np.float32([gain, *[1] * 15])[:, None, None]
    biases, second = np.float32([bias, *[0] * 15]), net.normal(16, 16, 1, 1) / gains
    x = net.Conv(net.input(1, 16, 4, 4), net.normal(16, 16, 1, 1) * gains[:, None], biases)
    net.save("uneven.onnx", net.Conv(net.Relu(x), second, -second[:, :, 0, 0] @ biases))
    with pytest.raises(AccuracyError, match="int8 ruins uneven"):
        explore("uneven.onnx", Grid(), workers=1)


def test_an_even_cnn_is_not_even_tried(net, monkeypatch):
    monkeypatch.delattr(soundness, "compile_model")
    assert not explore("small.onnx", Grid(extensions=("none", "plus")), workers=1).unchecked


def test_int8_that_nothing_has_measured_is_marked_wherever_it_is_shown(cli):
    encoder("m.onnx", 200)
    flags = ("m.onnx", "--dim", "length=12", *BOTH, "--json", "--precision")
    outcome = cli("sweep", *flags, "fast", "--table", "t.md")
    assert outcome.json()[0]["unchecked_networks"] == ["m"] and "int8 does to m" in outcome.err
    assert "m\N{DAGGER}" in Path("t.md").read_text()
    assert cli("sweep", *flags, "exact").json()[0]["unchecked_networks"] == []
    for precision, unchecked in (("fast", ["saved"]), ("auto", [])):
        flags = ("--calibrate", "tokens.npz", "--dim", "length=12", "--precision", precision)
        assert not cli("infer", "m.onnx", *flags, "--save", "saved.vta").code
        assert explore("saved.vta", Grid(), workers=1).unchecked == unchecked
    assert soundness.is_unchecked(Network("vit_tiny"), [Config()])


def test_the_recommendation_and_the_mean_are_no_surer_than_their_networks(net):
    work = ["small.onnx", encoder("m.onnx", 1)]
    assert "only if" not in explore(work, Grid(), workers=1).verdict()
    work[1] = Network("m.onnx", dims={"length": 12}, precision="fast")
    result = explore(work, Grid(), baseline="default", workers=1)
    assert "but only if int8 suits m." in result.verdict()
    write_table(result, "t.md")
    assert "geomean\N{DAGGER}" in Path("t.md").read_text()


def sharp_classifier():
    """Its scores are near to float, but so large that their exponentials are not."""
    net = Net()
    first = net.normal(64, 128, spread=30)
    x = net.MatMul(net.input(256, 64), first - first.mean(0))
    return Network(net.model(net.Softmax(net.MatMul(x, net.normal(128, 20)))))


def test_what_a_made_up_input_cannot_judge_is_unchecked_and_not_refused():
    assert explore(sharp_classifier(), Grid(extensions=("none", "plus")), workers=1).unchecked
    net = Net()
    root = net.Sqrt(net.Sub(net.input(1, 16), np.float32([100])))
    net.save("root.onnx", net.MatMul(root, net.normal(16, 16)))
    assert explore("root.onnx", Grid(), workers=1).unchecked


def test_samples_add_nothing_to_the_hosts_time_where_int8_is_enough():
    net = Net()
    x = net.Relu(net.Conv(net.input(1, 16, 8, 8), net.normal(32, 16, 1, 1)))
    net.save("cnn.onnx", net.Conv(x, net.normal(16, 32, 1, 1)))
    plain, calibrated = (
        explore("cnn.onnx", Grid(), calibration=samples, workers=1).recommended
        for samples in (None, [net.feed])
    )
    assert calibrated.cycles == plain.cycles and calibrated.host_seconds == plain.host_seconds


def test_each_design_runs_at_auto_as_infer_would(cli, monkeypatch):
    encoder("m.onnx", 200)
    compiled, compile_model = [], calibrating.compile_model
    monkeypatch.setattr(
        calibrating, "compile_model", lambda *x, **y: compiled.append(x) or compile_model(*x, **y)
    )
    flags = ("--calibrate", "tokens.npz", "--tolerance", 0.01, "--json")
    rows = cli("sweep", "m.onnx", "--block", "16,32", *BOTH, *flags).json()
    assert len(rows) == 4 and len(compiled) == 2
    samples = [f"{at}.npy" for at in range(8)]
    for name, tokens in zip(samples, np.load("tokens.npz")["x0"], strict=True):
        np.save(name, tokens[None])
    for row in rows[::3]:
        ran = cli("infer", "m.onnx", *samples, "--config", row["design"], *flags).json()
        assert row["cycles"] == pytest.approx(ran["cycles"], rel=0.01)
        assert row["float_error"] == pytest.approx(ran["float_error"]) and row["float_error"] < 0.02


def test_resuming_notices_the_samples_the_tolerance_and_the_objective():
    encoder("m.onnx", 200)
    Path("t.csv").write_text("product,20,30,40,")
    samples = list(np.load("tokens.npz")["x0"][:, None])

    def swept(calibration=samples, **options):
        work = ["m.onnx", "t.csv"]
        return explore(work, Grid(), calibration=calibration, workers=1, resume=True, **options)

    first = swept()
    assert swept().points == first.points and swept({"m": iter(samples)}).resumed == 1
    others = swept(samples[1:]), swept(tolerance=0.01), swept(objective="energy")
    assert not any(other.resumed for other in others)
    write_table(first, "t.md")
    assert "on the samples of m." in Path("t.md").read_text()


def test_processes_and_a_cluster_are_given_the_calibrated_networks(cli):
    encoder("m.onnx", 200)
    command = ("sweep", "m.onnx", *BOTH[:2], "--calibrate", "tokens.npz", "--no-resume", "--json")
    alone = cli(*command, "--workers", 1).json()
    assert cli(*command, "--workers", 2).json() == alone
    with dask_cluster(threads=1) as (address, _):
        assert cli(*command, "--cluster", address).json() == alone


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("small.onnx --tolerance 0.1", "--tolerance is for samples"),
        ("small.onnx --calibrate x.npz --tolerance 2", "between 0 and 1"),
        ("small.onnx --calibrate x.npz --calibrate x.npz", "once for each ONNX file"),
        ("small.onnx --calibrate absent", "absent"),
        ("resnet18 --calibrate x.npz", "give an ONNX file"),
        ("--calibrate x.npz", "give an ONNX file"),
        ("small.onnx --baseline mine", "neither a file nor a design's name"),
        ("small.onnx --table t.pdf", ".md or .tex"),
        ("small.onnx --objective area", "no objective 'area'"),
    ],
)
def test_mistakes_are_explained(cli, net, flags, phrase):
    np.savez("x.npz", **net.feed)
    outcome = cli("sweep", *flags.split())
    assert outcome.code == 1 and phrase in outcome.err
