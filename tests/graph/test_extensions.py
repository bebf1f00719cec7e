"""Networks on designs with extensions: no host between their layers, and no loss of accuracy."""

import numpy as np
import pytest

from tests.graph.test_linking import detector
from tests.graph.test_prequantised import models  # noqa: F401
from tests.support.designs import DEFAULT
from tests.support.networks import (
    Net,
    infer_and_compare,
    placed,
    relative_error,
    run_onnxruntime,
    small_resnet,
)
from vtasim.fsim import Fsim
from vtasim.graph import CompiledModel, compile_model
from vtasim.isa import Config
from vtasim.isa.table import PLUS_EXTENSIONS
from vtasim.tsim import Tsim

PLUS = Config.load("plus")
F = np.float32


def fast(model, feed, config=PLUS, device=None, **options):
    device = device or Fsim(config, interleave=1)
    return infer_and_compare(model, feed, config, device=device, precision="fast", **options)


def silu_backbone(net, width=32):
    """YOLOv8 in small: SiLU everywhere, a split into bottlenecks, and a pyramid of pools."""

    def conv(x, inputs, outputs, size=3, stride=1):
        sums = net.conv(x, inputs, outputs, size, strides=[stride] * 2)
        return net.Mul(sums, net.Sigmoid(sums))

    half = width // 2
    x = conv(conv(net.input(1, 3, 32, 32), 3, width, stride=2), width, width, 1)
    parts = net.Split(x, [half, half], axis=1, outputs=2)
    parts.append(net.Add(parts[-1], conv(conv(parts[-1], half, half), half, half)))
    pyramid = [conv(net.Concat(*parts, axis=1), 3 * half, 16, 1)]
    for _ in range(2):
        pyramid.append(net.MaxPool(pyramid[-1], kernel_shape=[5, 5], pads=[2] * 4))
    return net.model(net.conv(conv(net.Concat(*pyramid, axis=1), 48, 32, 1), 32, 16, 1))


def inverted_residuals(net):
    x = net.conv(net.input(1, 3, 20, 20), 3, 24, strides=[2, 2])
    for size in (3, 5):
        wide = net.Clip(net.conv(x, 24, 72, 1), F(0), F(6))
        x = net.Add(net.conv(net.Clip(net.conv(wide, 72, 72, size, 72), F(0), F(6)), 72, 24, 1), x)
    return net.model(x)


NETWORKS = {
    "resnet": lambda net: net.model(small_resnet(net)),
    "mobilenet": inverted_residuals,
    "detector": detector,
    "silu": silu_backbone,
}


@pytest.mark.parametrize("width", [32, 20])
def test_a_silu_backbone_needs_no_host(width):
    net = Net()
    inference = fast(silu_backbone(net, width), net.feed, tolerance=0.08)
    assert placed(inference, "host") == [] and inference.launches == 1
    assert [layer.runs for layer in inference.layers if layer.operator == "Split"] == [
        0,
        width != 32,
    ]


@pytest.mark.parametrize("name", NETWORKS)
def test_plus_is_quicker_and_is_exact_on_the_rtl(name, tmp_path):
    net = Net()
    model = NETWORKS[name](net)
    on_rtl = fast(model, net.feed, device=Tsim(PLUS), tolerance=0.08)
    compile_model(model, [net.feed], PLUS, precision="fast").save(tmp_path / "m.vta")
    with CompiledModel.load(tmp_path / "m.vta").open(Fsim(PLUS)) as session:
        again = session.run(net.feed)
    assert again.cycles == on_rtl.cycles and np.array_equal(again.output, on_rtl.output)
    assert on_rtl.cycles < fast(model, net.feed, DEFAULT, tolerance=0.1).cycles


@pytest.mark.parametrize("extension", PLUS_EXTENSIONS)
@pytest.mark.parametrize("alone", [True, False], ids=["alone", "missing"])
def test_any_set_of_extensions(extension, alone):
    config = DEFAULT.with_extensions(
        *(name for name in PLUS_EXTENSIONS if (name == extension) == alone)
    )
    for build in NETWORKS.values():
        net = Net()
        fast(build(net), net.feed, config, tolerance=0.1)


def gelu(net, x):
    return net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, F(2**0.5))), F(1))), F(0.5))


ACTIVATIONS = {
    "gelu": gelu,
    "hard swish": lambda net, x: net.HardSwish(x),
    "spelt out": lambda net, x: net.Div(net.Mul(x, net.Clip(net.Add(x, F(3)), F(0), F(6))), F(6)),
    "sigmoid": lambda net, x: net.Sigmoid(x),
    "falling": lambda net, x: net.Neg(net.Tanh(x)),
    "steep leak": lambda net, x: net.LeakyRelu(x, alpha=-0.5),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_any_activation_comes_from_a_table(name):
    net = Net()
    a, b = (net.conv(net.input(1, 16, 8, 8), 16, 16) for _ in range(2))
    pooled = net.MaxPool(ACTIVATIONS[name](net, a), kernel_shape=[2, 2], strides=[2, 2])
    joined = ACTIVATIONS[name](net, net.Concat(b, b, axis=1))
    model = net.model(net.conv(pooled, 16, 8), net.conv(joined, 32, 8))
    assert placed(fast(model, net.feed, tolerance=0.04), "host") == []


def test_an_activation_that_only_the_host_reads_stays_in_floats():
    net = Net()
    model = net.model(gelu(net, net.conv(net.input(1, 16, 8, 8), 16, 16)))
    assert "Erf" in placed(fast(model, net.feed), "host")


def test_a_prequantised_model_keeps_its_integers_on_the_device(models, request):  # noqa: F811
    _, quantised, feed = models
    compiled = compile_model(quantised, [feed], PLUS, precision="exact")
    with compiled.open(Fsim(PLUS, interleave=1)) as session:
        inference = session.run(feed)
    assert compiled.verify(feed, inference)
    assert relative_error(inference.output, run_onnxruntime(quantised, feed)[0]) < 0.01
    assert len(compiled.accuracy([feed]).layers) >= len(compiled.operators)
    # Dynamic scales are the host's to find.
    if "dynamic" not in request.node.name:
        assert inference.launches == 1, [(x.operator, x.placement) for x in inference.layers]


@pytest.mark.parametrize("kind", [np.int8, np.uint8])
@pytest.mark.parametrize("layer", ["Conv", "dead channel", "uint8 weights", "Add", "AveragePool"])
def test_each_kept_layer_equals_onnxruntime_s(layer, kind):
    net = Net()

    def snapped(x, scale, zero):
        grid = F(scale), np.array(zero + (128 if kind is np.uint8 else 0), kind)
        return net.DequantizeLinear(net.QuantizeLinear(x, *grid), *grid)

    x = snapped(net.input(1, 24, 20, 20), 0.031, -17)
    if layer not in ("Add", "AveragePool"):
        steps = net.random.uniform(0.001, 0.002, 40).astype(F)
        weights, zeros = net.random.integers(-127, 128, (40, 24, 3, 3), np.int8), np.int8([0] * 40)
        biases = net.random.integers(-9000, 9000, 40, np.int32)
        if layer == "dead channel":
            steps[:2], biases[:2] = 2e-8, (2**31 - 1000, -(2**31) + 1000)
        elif layer == "uint8 weights":
            weights, zeros = weights.view(np.uint8), net.random.integers(1, 256, 40, np.uint8)
        bias = net.DequantizeLinear(biases, steps * F(0.031), axis=0)
        kernel = net.DequantizeLinear(weights, steps, zeros, axis=0)
        y, layer = net.Conv(x, kernel, bias, pads=[1] * 4), "Conv"
    elif layer == "Add":
        y = net.Add(x, snapped(net.input(1, 24, 20, 20), 0.0173, 40))
    else:
        y = net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    model = net.model(snapped(y, 0.0437, 9))
    inference = infer_and_compare(model, net.feed, PLUS, device=Fsim(PLUS), precision="exact")
    steps_off = np.rint(np.abs(inference.output - run_onnxruntime(model, net.feed)[0]) / 0.0437)
    assert placed(inference, "vta") == [layer]
    assert steps_off.max() <= 1 and steps_off.mean() <= 0.001
