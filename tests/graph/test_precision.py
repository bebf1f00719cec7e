"""The precisions above int8, how `auto` chooses among them, and the report of what is lost."""

import warnings

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT
from tests.support.networks import (
    CheckingFsim,
    Net,
    infer_and_compare,
    placed,
    relative_error,
    run_onnxruntime,
    small_resnet,
)
from vtasim.fsim import Fsim
from vtasim.graph import (
    AccuracyWarning,
    CompiledModel,
    InputError,
    ModelError,
    compile_model,
    tuning_tasks,
)

F = np.float32
#: Each takes an image of (2, 12, 9, 8).
PRODUCTS = {
    "conv": lambda n, x: n.conv(x, 12, 7, strides=[2, 1], dilations=[1, 2], pads=[0, 1, 2, 3]),
    "grouped": lambda n, x: n.conv(x, 12, 18, group=3),
    "depthwise": lambda n, x: n.conv(x, 12, 12, group=12),
    "one axis": lambda n, x: n.Conv(n.Reshape(x, [2, 12, -1]), n.normal(4, 12, 5), strides=[2]),
    "transposed": lambda n, x: n.ConvTranspose(
        x, n.normal(12, 3, 3, 2), n.normal(6), strides=[2, 3], group=2, output_padding=[1, 2]
    ),
    "dense": lambda n, x: n.dense(n.Flatten(x), 864, 5),
    "last axis": lambda n, x: n.MatMul(x, n.normal(8, 5)),
    "two computed operands": lambda n, x: n.MatMul(x, n.input(12, 8, 5)),
    "constant on the left": lambda n, x: n.MatMul(n.normal(4, 9), x),
}
TOLERANCES = {"wide": 0.015, "int16": 0.008, "exact": 1e-4}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("case", PRODUCTS)
def test_each_product_at_each_precision(case, precision):
    net, config = Net(), BATCHED if precision == "int16" else DEFAULT
    model = net.model(PRODUCTS[case](net, net.input(2, 12, 9, 8)))
    device = CheckingFsim(config, quirks="pynq", interleave=1)
    inference = infer_and_compare(
        model, net.feed, config, TOLERANCES[precision], device, pins={"*": precision}
    )
    (layer,) = (layer for layer in inference.layers if layer.runs)
    assert (layer.precision, layer.placement, layer.runs) == (precision, "vta+host", 1)


@pytest.mark.parametrize("precision", TOLERANCES)
def test_wide_sums_hold_the_largest_products_and_any_range(precision):
    """Calibration sees small noise. Then every product has the same sign and the largest size."""
    net = Net()
    kernel = np.where(net.normal(3000, 4) > 0, F(1), F(-1))
    model = net.model(net.MatMul(net.input(4, 3000), kernel))
    compiled = compile_model(model, [net.feed], pins={"*": precision})
    worst = kernel.T * F([[1e6], [-1e6], [1e3], [-1e3]])
    with compiled.open(Fsim()) as session:
        output = session.run(worst).output
    np.testing.assert_allclose(np.diag(output), np.diag(worst @ kernel), rtol=0.01)


def outliers(net):
    sizes = F([100, *[1] * 63])
    x = net.input(values=net.normal(32, 64) * sizes)
    return net.MatMul(x, net.normal(64, 16) / sizes[:, None], name="ruined")


def attention(net):
    """Each token attends to itself, and a little to a thousand others, which add up."""
    x = net.input(1, 1024, 32)
    scores = net.Mul(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1])), F(32**-0.5))
    return net.MatMul(net.Softmax(scores), net.Abs(x), name="ruined")


def outliers_before_convolutions(net):
    sizes = F([1000, 1, 1, 1])[:, None, None]
    x = net.input(values=net.normal(1, 4, 12, 12) * sizes)
    x = net.Relu(net.Conv(x, net.normal(16, 4, 3, 3) / sizes, name="ruined"))
    return net.conv(net.Relu(net.conv(net.Relu(net.conv(x, 16, 16)), 16, 16)), 16, 4)


@pytest.mark.parametrize("build", [outliers, attention, outliers_before_convolutions])
def test_fast_warns_and_blames_where_auto_widens(build):
    net, unseen = Net(), Net(seed=1)
    model = net.model(build(net))
    build(unseen)
    with pytest.warns(AccuracyWarning, match="away from the float model's.* through 'ruined'"):
        fast = compile_model(model, [net.feed], precision="fast")
    accuracy = fast.accuracy([net.feed, unseen.feed])
    assert accuracy.samples == 2 and accuracy.blamed[0].name == "ruined"
    errors = [
        np.linalg.norm(ours - floats) / max(np.linalg.norm(ours), np.linalg.norm(floats))
        for feed in (net.feed, unseen.feed)
        for ours, floats in zip(
            fast.reference(feed).values(), run_onnxruntime(model, feed), strict=True
        )
    ]
    assert accuracy.outputs[0].error == pytest.approx(np.mean(errors), rel=1e-3)

    with warnings.catch_warnings(action="error"):
        auto = compile_model(model, [net.feed])
    with auto.open(Fsim()) as session:
        inference = session.run(unseen.feed)
    assert relative_error(inference.output, run_onnxruntime(model, unseen.feed)[0]) < 0.1
    widened = [one.name for one in inference.layers if one.precision not in ("int8", "float")]
    assert widened == ["ruined"] or build is attention


def test_auto_leaves_alone_what_int8_does_well():
    net = Net()
    model = net.model(small_resnet(net))
    auto, fast = (infer_and_compare(model, net.feed, precision=mode) for mode in ("auto", "fast"))
    assert auto.cycles == fast.cycles and np.array_equal(auto.output, fast.output)


def test_a_lost_channel_is_reported_though_the_norm_hides_it():
    net = Net()
    model = net.model(
        net.MatMul(net.input(64, 32), net.input(values=net.normal(32, 2) * F([1000, 1])))
    )
    with pytest.warns(AccuracyWarning, match="channel 1 of output"):
        (output,) = compile_model(model, [net.feed], precision="fast").accuracy([net.feed]).outputs
    assert output.error < 0.05 and (output.channel, output.channel_error) == (1, 1)
    (output,) = compile_model(model, [net.feed]).accuracy([net.feed]).outputs
    assert output.channel_error < 0.05


def test_a_layers_own_error_is_apart_from_what_it_inherits():
    net = Net()
    model = net.model(net.dense(outliers(net), 16, 8))
    with pytest.warns(AccuracyWarning):
        first, second = (
            compile_model(model, [net.feed], precision="fast").accuracy([net.feed]).layers
        )
    assert first.error > 0.3 and second.error < 0.05 and second.accumulated > 0.3


def test_pins_override_the_mode_and_each_other():
    net = Net()
    model = net.model(small_resnet(net))
    pins = {"conv*": "wide", "conv0": "int8", "gemm*": "host", "maxpool*": "host"}
    inference = infer_and_compare(model, net.feed, precision="exact", pins=pins)
    assert [one.precision for one in inference.layers if one.runs] == ["int8", *["wide"] * 3]
    assert {"MaxPool", "Gemm"} <= set(placed(inference, "host"))
    with pytest.raises(InputError, match="choose from auto, fast, exact"):
        compile_model(model, [net.feed], precision="int8")


def test_a_pin_that_can_do_nothing_says_so():
    net = Net()
    model = net.model(net.Softmax(net.dense(net.input(4, 16), 16, 8), name="last"))
    with pytest.warns(UserWarning, match="pinning 'last' to int8 does nothing"):
        compile_model(model, [net.feed], pins={"last": "int8"})
    with warnings.catch_warnings(action="error"):
        compile_model(model, [net.feed], pins={"*": "wide", "last": "host"})


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.MatMul(n.Relu(n.MaxPool(n.Relu(x), kernel_shape=[2, 2])), n.normal(7, 5)),
        lambda n, x: n.LeakyRelu(n.MatMul(x, n.normal(8, 5)), alpha=0.25),
    ],
)
def test_fusion_leaves_a_dense_layer_only_tensors_that_calibration_saw(build):
    net = Net()
    model = net.model(build(net, net.conv(net.input(1, 4, 8, 8), 4, 8)))
    infer_and_compare(model, net.feed, precision="fast")


def test_tuning_covers_the_operators_that_exact_runs():
    net = Net()
    model = net.model(small_resnet(net))
    tasks = tuning_tasks(model, precision="exact").values()
    assert set(tasks) == set(compile_model(model, [net.feed], precision="exact").operators)


def test_a_saved_model_keeps_its_precisions_and_has_no_floats(tmp_path):
    net = Net()
    model = compile_model(net.model(attention(net)), [net.feed])
    model.save(tmp_path / "model.vta")
    loaded = CompiledModel.load(tmp_path / "model.vta")
    with loaded.open(Fsim()) as session:
        assert model.verify(net.feed, session.run(net.feed))
    with pytest.raises(ModelError, match="give the ONNX file"):
        loaded.accuracy([net.feed])
