"""Models that onnxruntime has quantised, in each of its forms."""

import logging

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from tests.support.networks import CheckingFsim, Net, placed, relative_error, run_onnxruntime
from vtasim.fsim import Fsim
from vtasim.graph import compile_model

UNSIGNED = {"activation_type": QuantType.QUInt8}
FORMS = {
    "qdq": {"per_channel": True},
    "qdq uint8": {**UNSIGNED, "weight_type": QuantType.QUInt8},
    "qdq with a pair for each reader": {"extra_options": {"DedicatedQDQPair": True}},
    "qdq of com.microsoft": {"extra_options": {"UseQDQContribOps": True}},
    "operators": {**UNSIGNED, "quant_format": QuantFormat.QOperator, "per_channel": True},
    "operators uint8": {
        **UNSIGNED,
        "weight_type": QuantType.QUInt8,
        "quant_format": QuantFormat.QOperator,
    },
    "dynamic": {"dynamic": {"weight_type": QuantType.QUInt8}},
}


def residual_network(net):
    x = net.Relu(net.conv(net.input(2, 3, 32, 32), 3, 16, strides=[2, 2]))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Relu(net.Add(net.conv(net.Relu(net.conv(x, 16, 16)), 16, 16), x))
    x = net.Flatten(net.GlobalAveragePool(net.Relu(net.conv(x, 16, 32, 1))))
    return net.MatMul(net.Relu(net.dense(x, 32, 64)), net.normal(64, 100))


def both_forms(net, output, settings, folder):
    """The float original, its quantised form, and an input."""
    paths = net.save(folder / "float.onnx", output), folder / "quantised.onnx"
    samples = iter([net.feed])
    logging.disable(logging.WARNING)
    if "dynamic" in settings:
        quantization.quantize_dynamic(*paths, **settings["dynamic"])
    else:
        reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
        quantization.quantize_static(*paths, reader, **settings)
    logging.disable(logging.NOTSET)
    return *map(onnx.load, paths), net.feed


@pytest.fixture(scope="module", params=FORMS)
def models(request, tmp_path_factory):
    net, folder = Net(), tmp_path_factory.mktemp("quantised")
    return both_forms(net, residual_network(net), FORMS[request.param], folder)


def run(model, feed, **options):
    compiled = compile_model(model, [feed], **options)
    with compiled.open(CheckingFsim()) as session:
        inference = session.run(feed)
    assert compiled.verify(feed, inference)
    return inference


def test_it_fuses_as_its_float_original_does(models):
    original, quantised, feed = models
    ours, from_floats = (run(model, feed, precision="fast") for model in (quantised, original))
    assert ours.launches == from_floats.launches and ours.cycles <= from_floats.cycles
    assert relative_error(ours.output, run_onnxruntime(original, feed)[0]) < 0.05


def test_exact_keeps_its_integers(models):
    _, quantised, feed = models
    model = onnx.ModelProto()
    model.CopyFrom(quantised)
    kinds = ("Integer", "QuantizeLinear", "QLinearConv", "QLinearMatMul", "QGemm")
    integers = [node.output[0] for node in model.graph.node if node.op_type.endswith(kinds)]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, integers))
    inference, expected = run(model, feed, precision="exact"), run_onnxruntime(model, feed)
    assert [layer.precision for layer in inference.layers if layer.runs] == ["exact"] * 6
    # The first layer has the same inputs. After it, a rounding that fell the other way spreads.
    first = np.abs(inference.outputs[integers[1]].astype(int) - expected[2])
    assert first.max() <= 1 and first.mean() <= 0.001
    assert relative_error(inference.output, expected[0]) < 0.01


def test_its_own_ranges_stand_in_for_calibration(models):
    original, quantised, feed = models
    if any("Dynamic" in node.op_type for node in quantised.graph.node):
        pytest.skip("it has no ranges")
    blind = compile_model(quantised, [np.zeros_like(feed["x0"])], precision="fast")
    assert (
        relative_error(*blind.reference(feed).values(), run_onnxruntime(original, feed)[0]) < 0.08
    )


def detector_neck(net):
    x = net.conv(net.input(1, 3, 16, 16), 3, 32)
    halves = net.Split(net.Mul(x, net.Sigmoid(x)), np.int64([16, 16]), axis=1, outputs=2)
    x = net.LeakyRelu(net.conv(net.Concat(*halves[::-1], axis=1), 32, 16, 1), alpha=0.1)
    x = net.conv(net.Pad(x, [0, 0, 0, 0, 0, 0, 1, 1]), 16, 16, strides=[2, 2], pads=[0] * 4)
    return net.conv(net.Resize(x, "", np.float32([1, 1, 2, 2])), 16, 8, 1)


@pytest.mark.parametrize("form", ["qdq", "operators"])
def test_work_between_its_layers_stays_where_the_original_has_it(form, tmp_path):
    net = Net()
    original, quantised, feed = both_forms(net, detector_neck(net), FORMS[form], tmp_path)
    ours, from_floats = (run(model, feed, precision="fast") for model in (quantised, original))
    assert ours.launches == from_floats.launches == 2 and ours.cycles <= from_floats.cycles
    assert relative_error(ours.output, run_onnxruntime(original, feed)[0]) < 0.06
    exact = run(quantised, feed, precision="exact")
    assert relative_error(exact.output, run_onnxruntime(quantised, feed)[0]) < 0.002
    assert not any("Conv" in layer.operator for layer in exact.layers if layer.placement == "host")


@pytest.mark.parametrize("bounds", [(-0.5, 3), (-3, 0.5), (0, 1)])
def test_a_clip_that_the_quantiser_left_to_a_range_still_clips(bounds, tmp_path):
    net = Net()
    clipped = net.Clip(net.conv(net.input(1, 16, 8, 8), 16, 16), *np.float32(bounds))
    original, quantised, feed = both_forms(net, net.conv(clipped, 16, 8), FORMS["qdq"], tmp_path)
    assert "Clip" not in [node.op_type for node in quantised.graph.node]
    inference = run(quantised, feed, precision="fast")
    assert inference.launches == 1
    assert relative_error(inference.output, run_onnxruntime(original, feed)[0]) < 0.04


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_lstm_runs_on_vta(per_channel, tmp_path):
    net = Net()
    weights = (net.normal(2, 64, *size, spread=0.3) for size in ([12], [16]))
    settings = {"hidden_size": 16, "direction": "bidirectional"}
    states = net.LSTM(net.input(9, 2, 12), *weights, net.normal(2, 128, spread=0.1), **settings)
    form = {"dynamic": {"per_channel": per_channel}}
    original, quantised, feed = both_forms(net, states, form, tmp_path)
    inference = run(quantised, feed)
    assert placed(inference, "vta+host").count("DynamicQuantizeLSTM") >= 2
    assert not any("LSTM" in operator for operator in placed(inference, "host"))
    assert relative_error(inference.output, run_onnxruntime(original, feed)[0]) < 0.04


@pytest.mark.parametrize("kind", ["MatMulInteger", "DynamicQuantizeMatMul", "QLinearConv"])
def test_the_float_answer_and_the_host_never_saturate_uint8_by_int8(kind):
    """Without VNNI, onnxruntime would clip each pair of these products to 16 bits."""
    net, one = Net(), np.float32(1)
    x, weights = np.full((3, 64), 255, np.uint8), np.int8([[127, -128, 100, 1]] * 64)
    expected = x.astype(int) @ weights
    if kind == "MatMulInteger":
        result = net.MatMulInteger(net.input(values=x), weights)
    elif kind == "DynamicQuantizeMatMul":
        floats = net.input(values=x.astype("f"))
        result = net.DynamicQuantizeMatMul(floats, weights, one, domain="com.microsoft")
    else:
        image, kernel = net.input(values=x[..., None, None]), weights.T[..., None, None]
        grids = one, np.uint8(0), kernel, one, np.int8(0), np.float32(20000), np.uint8(128)
        result, expected = net.QLinearConv(image, *grids), np.rint(expected / 20000) + 128
    (floats,) = compile_model(net.model(result), [net.feed]).float_outputs(net.feed).values()
    np.testing.assert_array_equal(floats.reshape(3, 4), expected)

    # A shape that depends on the values leaves the node itself to onnxruntime.
    product = net.nodes.pop()
    product.input[0] = net.Compress("x0", net.input(values=np.ones(3, bool)), axis=0)
    net.nodes.append(product)
    hosted = run(net.model(result), net.feed)
    assert kind in placed(hosted, "host")
    np.testing.assert_array_equal(hosted.output.reshape(3, 4), expected)


def integers(net, dtype, *shape):
    limits = np.iinfo(dtype)
    return net.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def conv_integer(n, x, dtype):
    zeros = integers(n, dtype), integers(n, np.uint8)
    return n.ConvInteger(x, integers(n, np.uint8, 6, 4, 3, 3), *zeros, group=2, pads=[1, 0, 2, 1])


def linear_conv(n, x, dtype):
    kernel = (
        integers(n, np.int8, 6, 8, 3, 3),
        np.linspace(0.01, 0.02, 6, dtype="f"),
        np.int8([0] * 6),
    )
    grids = [(np.float32(scale), integers(n, dtype)) for scale in (0.1, 3)]
    return n.QLinearConv(x, *grids[0], *kernel, *grids[1], np.int32(range(6)) * 999, pads=[1] * 4)


WHOLE = {
    "ConvInteger": conv_integer,
    "QLinearConv": linear_conv,
    "MatMulInteger": lambda n, x, dtype: n.MatMulInteger(
        x, integers(n, dtype, 7, 5), integers(n, dtype), integers(n, dtype, 5)
    ),
    "computed MatMulInteger": lambda n, x, dtype: n.MatMulInteger(
        x, n.input(values=integers(n, dtype, 8, 7, 5)), n.input(values=integers(n, dtype))
    ),
}


@pytest.mark.parametrize(
    ("case", "dtype"),
    [(case, np.uint8) for case in WHOLE]
    + [(case, np.int8) for case in WHOLE if case != "ConvInteger"],
)
def test_a_layer_from_integers_to_integers_is_exact_on_vta(case, dtype):
    net = Net()
    model = net.model(WHOLE[case](net, net.input(values=integers(net, dtype, 2, 8, 6, 7)), dtype))
    inference = run(model, net.feed)
    np.testing.assert_array_equal(
        inference.output, run_onnxruntime(model, net.feed)[0], strict=True
    )
    assert placed(inference, "vta+host") == [case.split()[-1]]


@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 0.05), ("exact", 1e-5)])
@pytest.mark.parametrize("kind", ["DynamicQuantizeMatMul", "MatMulIntegerToFloat", "FusedMatMul"])
def test_the_products_that_onnxruntime_fuses(kind, precision, tolerance):
    net, own = Net(), {"domain": "com.microsoft"}
    x, weights = net.input(2, 9, 40), integers(net, np.uint8, 40, 6)
    scales, zeros, bias = (
        np.linspace(0.01, 0.02, 6, dtype="f"),
        np.uint8(range(120, 126)),
        net.normal(6),
    )
    if kind == "DynamicQuantizeMatMul":
        result = net.DynamicQuantizeMatMul(x, weights, scales, zeros, bias, **own)
    elif kind == "MatMulIntegerToFloat":
        steps, scale, zero = net.DynamicQuantizeLinear(x, outputs=3)
        result = net.MatMulIntegerToFloat(steps, weights, scale, scales, zero, zeros, bias, **own)
    else:
        result, tolerance = net.FusedMatMul(x, x, transB=1, alpha=0.5, **own), max(tolerance, 1e-4)
    model = net.model(result)
    with compile_model(model, [net.feed], precision=precision).open(Fsim()) as session:
        inference = session.run(net.feed)
    assert inference.launches
    assert relative_error(inference.output, run_onnxruntime(model, net.feed)[0]) < tolerance
