"""Whole networks."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support.designs import BATCHED, DEFAULT, WIDE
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
from vtasim.graph import InputError, compile_model
from vtasim.rpc import Server, connect
from vtasim.tsim import Tsim

F = np.float32
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def with_random_weights(name):
    """One of onnx's graphs, whose weights are all ConstantOfShape, with its logits as the output.

    The softmax of random logits is so steep that luck would decide whether `auto` widens a layer.
    """
    model, random = onnx.load(LIGHT / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    positive = {x for n in graph.node if n.op_type == "BatchNormalization" for x in n.input[1::3]}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape, (output,) = shapes[node.input[0]], node.output
        spread = (2 / shape[shape > 1][1:].prod()) ** 0.5 if len(shape) > 1 else 0.05
        values = random.standard_normal(shape, F) * F(spread) + F(0.6 * (output in positive))
        graph.initializer.append(numpy_helper.from_array(values, output))
        graph.node.remove(node)
    model.ir_version = 4  # From which weights need not be inputs too.
    graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info(graph.node.pop().input[0]))
    (image,) = (one.name for one in graph.input if one.name not in shapes)
    return model, {image: random.standard_normal((1, 3, 224, 224), F)}


@pytest.mark.parametrize(
    ("name", "hosted"),
    [("squeezenet", []), ("inception_v1", ["LRN", "LRN"]), ("resnet50", [])],
)
def test_the_graphs_that_onnx_ships(name, hosted):
    model, feed = with_random_weights(name)
    compiled = compile_model(model, [feed])
    with compiled.open(Fsim()) as session:
        inference = session.run(feed)
    np.testing.assert_equal(inference.outputs, compiled.reference(feed))
    assert relative_error(inference.output, run_onnxruntime(model, feed)[0]) < 0.05
    assert placed(inference, "host") == hosted
    assert not any(layer.runs for layer in inference.layers if layer.operator == "Concat")


def unet(net):
    def block(x, inputs, outputs):
        return net.Relu(net.conv(net.Relu(net.conv(x, inputs, outputs)), outputs, outputs))

    halve = {"kernel_shape": [2, 2], "strides": [2, 2]}
    top = block(net.input(1, 1, 24, 24), 1, 8)
    middle = block(net.MaxPool(top, **halve), 8, 16)
    bottom = block(net.MaxPool(middle, **halve), 16, 32)
    up = net.ConvTranspose(bottom, net.normal(32, 16, 2, 2, spread=0.2), **halve)
    up = net.Resize(block(net.Concat(middle, up, axis=1), 32, 16), "", F([1, 1, 2, 2]))
    return net.Sigmoid(net.conv(block(net.Concat(top, up, axis=1), 24, 8), 8, 2, 1))


def mobilenet_block(net):
    def layer(x, inputs, outputs, size, group=1):
        return net.norm(net.conv(x, inputs, outputs, size, group), outputs)

    x = net.input(1, 24, 14, 14)
    y = net.Clip(layer(x, 24, 144, 1), F(0), F(6))
    y = net.Clip(layer(y, 144, 144, 3, group=144), F(0), F(6))
    return net.Add(x, layer(y, 144, 24, 1))


def upsample_concatenate_convolve(net):
    larger = net.Resize(net.input(1, 10, 5, 7), "", F([1, 1, 2, 2]))
    return net.conv(net.Concat(larger, net.input(1, 7, 10, 14), axis=1), 17, 9)


@pytest.mark.parametrize("config", [DEFAULT, BATCHED, WIDE], ids=lambda config: config.name)
@pytest.mark.parametrize("build", [unet, mobilenet_block, upsample_concatenate_convolve])
def test_small_networks(build, config):
    net = Net()
    inference = infer_and_compare(net.model(build(net)), net.feed, config)
    assert placed(inference, "host") == ["Sigmoid"] * (build is unet)


def lstm(net, lengths, direction="forward", layout=0):
    count = 2 if direction == "bidirectional" else 1
    weights = [net.normal(count, *shape, spread=0.2) for shape in ((80, 12), (80, 20), (160,))]
    x = net.input(*((3, 10) if layout else (10, 3)), 12)
    lengths = net.input(values=np.int32(lengths))
    attrs = {"hidden_size": 20, "direction": direction, "layout": layout, "outputs": 3}
    return net.model(*net.LSTM(x, *weights, lengths, **attrs))


@pytest.mark.parametrize("config", [DEFAULT, BATCHED], ids=lambda config: config.name)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_an_lstm_skips_the_steps_that_no_sequence_has(direction, config):
    net, device = Net(), CheckingFsim(config, keep_state=True, interleave=2)
    model = lstm(net, [7, 0, 3], direction)
    inference = infer_and_compare(model, net.feed, config, device=device, precision="fast")
    assert {layer.runs for layer in inference.layers if layer.placement == "vta+host"} == {7}
    assert set(placed(inference, "vta")) == {"LSTM"}
    assert not inference.output[7:].any() and not inference.output[3:, :, 2].any()


@pytest.mark.parametrize(("precision", "tolerance"), [("fast", 0.05), ("exact", 1e-3)])
@pytest.mark.parametrize(("linear_before_reset", "runs"), [(1, 5), (0, 10)])
def test_a_grus_products_are_on_vta(linear_before_reset, runs, precision, tolerance):
    net = Net()
    weights = [net.normal(1, *shape, spread=0.25) for shape in ((48, 12), (48, 16), (96,))]
    attrs = {"hidden_size": 16, "linear_before_reset": linear_before_reset, "outputs": 2}
    model = net.model(*net.GRU(net.input(5, 2, 12), *weights, **attrs))
    inference = infer_and_compare(model, net.feed, tolerance=tolerance, precision=precision)
    assert [layer.runs for layer in inference.layers if layer.runs] == [1, runs]


def test_an_lstm_takes_new_lengths_at_each_run():
    net = Net()
    model = lstm(net, [10, 10, 10])
    with compile_model(model, [net.feed]).open(Fsim()) as session:
        feed = {**net.feed, "x1": np.int32([2, 4, 1])}
        assert relative_error(session.run(feed).output, run_onnxruntime(model, feed)[0]) < 0.05
        assert not session.run({**feed, "x1": [0, 0, 0]}).output.any()
        with pytest.raises(InputError, match="lengths from 0 to 10"):
            session.run({**feed, "x1": [2, 11, 1]})


def test_an_lstm_with_the_batch_first():
    """onnxruntime has no such layout, so the reference is the usual one, transposed."""
    usual, swapped = Net(), Net()
    models = [lstm(net, [7, 10, 3], "bidirectional", at) for at, net in enumerate((usual, swapped))]
    feed = {**usual.feed, "x0": usual.feed["x0"].swapaxes(0, 1)}
    states, hidden, _ = compile_model(models[1], [feed]).reference(feed).values()
    expected = run_onnxruntime(models[0], usual.feed)
    assert relative_error(states, expected[0].transpose(2, 0, 1, 3)) < 0.05
    assert relative_error(hidden, expected[1].swapaxes(0, 1)) < 0.05


@pytest.mark.parametrize("build", [small_resnet, unet])
def test_the_rtl_agrees_in_values_and_in_cycles(build):
    net = Net()
    model = net.model(build(net))
    with Tsim() as device:
        on_rtl = infer_and_compare(model, net.feed, device=device)
    modelled = infer_and_compare(model, net.feed, device=CheckingFsim())
    assert on_rtl.cycles == pytest.approx(modelled.cycles, rel=0.02)


def test_a_remote_device():
    net = Net()
    with Server(Fsim(), "fsim") as server, connect(server.address, DEFAULT) as device:
        assert infer_and_compare(net.model(unet(net)), net.feed, device=device).cycles
