"""Each kind of layer on a device: equal to the NumPy run, near to onnxruntime, and where it ran."""

import dataclasses

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT, SMALL
from tests.support.networks import Net, infer_and_compare, placed, relative_error, small_resnet
from vtasim.errors import ConfigError, DeviceError
from vtasim.fsim import Fsim
from vtasim.graph import AccuracyWarning, InputError, compile_model

F = np.float32
POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 2]}
MASK = np.resize(F([0, 0, 1]), (2, 20, 9, 8))
#: What follows a convolution that gives (2, 20, 9, 8), and the operators that must be on the host.
CASES = {
    "grouped": (lambda n, x: n.conv(x, 20, 12, group=4, dilations=[2, 1]), []),
    "transposed": (
        lambda n, x: n.ConvTranspose(
            x, n.normal(20, 3, 3, 2), strides=[2, 3], group=2, output_padding=[1, 2]
        ),
        [],
    ),
    "max pool": (lambda n, x: n.MaxPool(x, **POOL, ceil_mode=1), []),
    "average": (lambda n, x: n.AveragePool(x, **POOL, count_include_pad=1), []),
    "uneven average": (lambda n, x: n.AveragePool(x, **POOL), ["AveragePool"]),
    "global max": (lambda n, x: n.GlobalMaxPool(x), []),
    "flattened image": (lambda n, x: n.dense(n.Flatten(x), 1440, 7), []),
    "dense on the last axis": (lambda n, x: n.Relu(n.MatMul(x, n.normal(8, 5))), []),
    "residual dense": (lambda n, x: n.Add(y := n.Flatten(x), n.dense(y, 1440, 1440)), []),
    "add that cannot fuse": (lambda n, x: n.Relu(n.Add(x, n.Relu(x))), []),
    "add from the host": (lambda n, x: n.Add(n.Tanh(x), n.Sigmoid(x)), ["Tanh", "Sigmoid", "Add"]),
    "tiny residual": (lambda n, x: n.Add(n.Mul(n.conv(x, 20, 20), F(1e4)), x), []),
    "huge residual": (lambda n, x: n.Add(n.Mul(n.conv(x, 20, 20), F(1e-6)), x), []),
    "clip": (lambda n, x: n.Clip(n.MaxPool(x, **POOL), F(0.5), F(2)), []),
    "lone batch norm": (lambda n, x: n.Relu(n.norm(n.MaxPool(x, **POOL), 20)), []),
    "ragged concat": (
        lambda n, x: n.conv(n.Concat(x, n.conv(x, 20, 3), n.Tanh(x), x, axis=1), 63, 4),
        ["Tanh"],
    ),
    "concat for the host": (lambda n, x: n.Concat(x, n.Tanh(x), axis=1), ["Tanh", "Concat"]),
    "gelu": (
        lambda n, x: n.Mul(x, n.Add(n.Erf(n.Div(x, F(2**0.5))), F(1))),
        ["Div", "Erf", "Add", "Mul"],
    ),
    "epsilon for the host": (lambda n, x: n.Sqrt(n.Clip(x, F(1e-7))), ["Clip", "Sqrt"]),
    "pool between host functions": (
        lambda n, x: n.Exp(n.MaxPool(n.Tanh(x), **POOL)),
        ["Tanh", "MaxPool", "Exp"],
    ),
    "infinities that are removed": (
        lambda n, x: n.conv(
            n.Relu(n.MaxPool(n.Add(x, np.where(MASK, F("-inf"), 0)), **POOL)), 20, 4
        ),
        ["Add", "MaxPool", "Relu"],
    ),
    "concat of rows": (lambda n, x: n.Concat(x, x, axis=2), ["Concat"]),
    "upsample": (lambda n, x: n.Resize(x, "", F([1, 1, 2, 3])), []),
    "one axis": (
        lambda n, x: n.Relu(n.Conv(n.Reshape(x, [2, 20, -1]), n.normal(4, 20, 5), strides=[2])),
        [],
    ),
    "dead channels": (
        lambda n, x: n.conv(n.Relu(n.Mul(x, F(range(20))[:, None, None])), 20, 4),
        [],
    ),
    "all weights zero": (lambda n, x: n.Conv(x, np.zeros((2, 20, 1, 1), F), F([0, 3])), []),
    "host functions": (lambda n, x: n.Softmax(n.LRN(x, size=3)), ["LRN", "Softmax"]),
    "masked scores": (
        lambda n, x: n.Softmax(n.Add(x, n.Mul(n.input(values=MASK), F(-1e4)))),
        ["Mul", "Add", "Softmax"],
    ),
    "clip between host functions": (
        lambda n, x: n.Log(n.Clip(n.Softmax(x), F(1e-7), F(1))),
        ["Softmax", "Clip", "Log"],
    ),
    "batch norm of rows": (
        lambda n, x: n.Add(y := n.Relu(n.dense(n.Flatten(x), 1440, 7)), n.norm(y, 7)),
        [],
    ),
    "two computed operands": (lambda n, x: n.MatMul(x, n.input(20, 8, 5)), []),
}


@pytest.mark.parametrize("config", [DEFAULT, BATCHED], ids=lambda config: config.name)
@pytest.mark.parametrize("case", CASES)
def test_layer(case, config):
    net, (build, hosted) = Net(), CASES[case]
    model = net.model(build(net, net.conv(net.input(2, 5, 9, 8), 5, 20)))
    inference = infer_and_compare(model, net.feed, config, precision="fast")
    assert placed(inference, "host") == hosted
    for layer in inference.layers:
        on_host = layer.placement == "host"
        assert (layer.cycles is None) == on_host
        assert (layer.reason and layer.host_seconds > 0) or not on_host


def test_a_clip_to_an_epsilon_never_gives_zero():
    net = Net()
    model = net.model(net.Clip(net.dense(net.input(4, 8), 8, 8), F(1e-7)))
    assert infer_and_compare(model, net.feed).output.min() > 0


def test_batch_norm_add_and_relu_fuse_into_the_convolution():
    net = Net()
    inference = infer_and_compare(net.model(small_resnet(net)), net.feed)
    assert placed(inference, "vta") == [
        *("Conv+BatchNormalization+Relu+MaxPool", "Conv+Relu", "Conv"),
        *("Conv+BatchNormalization+Add+Relu", "GlobalAveragePool", "Gemm"),
    ]
    assert [at for at, layer in enumerate(inference.layers) if layer.host_bytes] == [0, 7]


@pytest.mark.parametrize("seed", range(24))
def test_narrow_convolutions_fill_their_lanes(seed):
    net = Net(seed=seed)
    draw, config = net.random.integers, [DEFAULT, BATCHED][seed % 2]
    shape, size = (draw(1, 6), draw(1, 4), *draw(11, 20, 2)), int(draw(2, 6))
    attrs = {"strides": draw(1, 4, 2).tolist(), "pads": draw(0, 5, 4).tolist()}
    attrs["dilations"] = [1, 1 + seed // 20]
    model = net.model(net.conv(net.input(*shape), shape[1], 8, size, **attrs))
    inference = infer_and_compare(model, net.feed, config)
    first, conv, _ = inference.layers
    if seed >= 20:  # A dilated kernel's gaps may leave nothing to gain.
        return
    assert first.operator == "quantise+fold"
    pixels = -(-shape[0] // config.batch) * np.prod(inference.output.shape[2:])
    assert conv.counters["gemm_counter"] < pixels * size**2


def test_aligned_concatenations_copy_nothing_even_when_nested():
    net = Net()
    x = net.input(1, 16, 6, 6)
    inner = net.Concat(net.conv(x, 16, 32), x, axis=1)
    outer = net.Concat(inner, net.conv(inner, 48, 5), axis=1)
    again = net.Concat(net.conv(x, 16, 16), outer, outer, axis=1)
    layers = infer_and_compare(net.model(again), net.feed).layers
    assert [layer.runs for layer in layers if layer.operator == "Concat"] == [0, 0, 1]


def test_a_layer_too_large_for_the_design_gives_the_same_integers_on_the_host():
    net = Net()
    model = net.model(net.conv(net.conv(net.input(1, 16, 12, 12), 16, 16, 11), 16, 4, 1))
    cramped = dataclasses.replace(SMALL, log_acc_buff_size=8)  # No room for partial sums.
    small, large = (infer_and_compare(model, net.feed, config) for config in (cramped, DEFAULT))
    assert (placed(small, "host"), placed(large, "host")) == (["Conv"], [])
    assert "does not fit" in small.layers[1].reason
    np.testing.assert_array_equal(small.output, large.output)


def test_a_global_average_of_a_large_image_keeps_its_precision():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 4, 112, 112), 4, 16, 1))
    inference = infer_and_compare(net.model(net.GlobalAveragePool(x)), net.feed, tolerance=0.01)
    assert placed(inference, "host") == []


@pytest.mark.parametrize("size", [(200, 200), (256, 256), (300, 1000)])
def test_an_average_of_very_many_pixels_does_not_saturate(size):
    net = Net()
    x = net.Conv(net.input(values=np.ones((1, 1, *size), F)), np.ones((1, 1, 1, 1), F))
    model = net.model(net.GlobalAveragePool(x))
    inference = infer_and_compare(model, net.feed, tolerance=0.01, precision="fast")
    assert placed(inference, "host") == []


def test_a_product_too_long_for_32_bits_does_not_wrap():
    net = Net()
    a, b = (net.input(values=np.ones(shape, F)) for shape in ((1, 140_000), (140_000, 2)))
    model = net.model(net.MatMul(a, b))
    inference = infer_and_compare(model, net.feed, tolerance=0.01, precision="fast")
    assert placed(inference, "vta+host") == ["MatMul"]


def test_a_branch_that_is_silent_in_calibration_does_not_swamp_its_neighbour():
    net = Net()
    x, state = net.input(values=net.normal(1, 4, 8, 8) / 1000), np.zeros((1, 4, 8, 8), F)
    quiet = net.Conv(x, net.normal(4, 4, 1, 1))
    joined = net.Concat(quiet, net.input(values=state), axis=1)
    infer_and_compare(
        net.model(net.Conv(joined, net.normal(4, 8, 1, 1))), net.feed, precision="fast"
    )


@pytest.mark.parametrize("mask", [-1e4, -3e38, -np.inf])
def test_a_constant_mask_does_not_set_the_scale_of_the_scores(mask):
    net = Net()
    scores = net.Add(net.dense(net.input(3, 8), 8, 4), F([0, 0, 0, mask]))
    infer_and_compare(net.model(net.Softmax(scores)), net.feed, precision="fast")


def test_a_small_column_beside_a_large_one_keeps_its_values():
    net = Net()
    kernel = net.normal(32, 2) * F([1000, 1])
    model = net.model(net.MatMul(net.input(64, 32), kernel))
    output = infer_and_compare(model, net.feed, precision="fast").output
    assert relative_error(output[:, 1], net.feed["x0"] @ kernel[:, 1]) < 0.05


@pytest.mark.parametrize("precision", ["fast", "exact"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_vta_cannot_hold_are_refused_where_they_reach_it(precision, bad):
    net = Net()
    model = net.model(net.dense(net.input(2, 8), 8, 4))
    with compile_model(model, [net.feed], precision=precision).open(Fsim()) as session:
        net.feed["x0"][1, 3] = bad
        with pytest.raises(InputError, match="NaN or infinity"):
            session.run(net.feed)


class CountingFsim(Fsim):
    written = allocations = 0

    def write(self, region, data):
        self.written += region.nbytes
        super().write(region, data)

    def allocate(self, nbytes):
        self.allocations += 1
        return super().allocate(nbytes)

    def free(self, region):
        self.allocations -= 1
        super().free(region)


def test_a_session_sends_weights_once_keeps_no_state_and_frees_everything():
    net, device = Net(), CountingFsim()
    model = compile_model(net.model(small_resnet(net)), [net.feed])
    other = net.normal(1, 3, 32, 32, spread=3)
    with model.open(device) as session:
        device.written = 0
        with pytest.warns(AccuracyWarning, match="'x0' are beyond the range"):
            feeds = net.feed, other, net.feed
            first, second, third = (session.run(x, check=False).output for x in feeds)
        assert device.written == 3 * session.run(net.feed).layers[0].host_bytes
        with pytest.raises(InputError, match=r"\(1, 3, 32, 32\).*\(3, 32, 32\)"):
            session.run(other[0])
    np.testing.assert_array_equal(first, third)
    np.testing.assert_array_equal(second, *model.reference(other).values())
    assert relative_error(second, first) > 0.1
    assert device.allocations == 0
    with pytest.raises(DeviceError, match="closed"):
        session.run(other)
    with pytest.raises(ConfigError, match="LOG_BATCH"):
        model.open(Fsim(BATCHED))
