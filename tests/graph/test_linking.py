"""Whole networks in one launch: fusions, shared memory, and the figures for each layer."""

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT
from tests.support.networks import Net, infer_and_compare, placed, small_resnet
from vtasim.check import check
from vtasim.fsim import Fsim
from vtasim.graph import CompiledModel, compile_model
from vtasim.graph.plan import link
from vtasim.tsim import Tsim


class Watched(Fsim):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.launches = []

    def run(self, program, regions):
        self.launches.append((program, regions, super().run(program, regions)))
        return self.launches[-1][-1]


def detector(net):
    """YOLO in small: leaky convolutions, pools, a branch that is upsampled, and two heads."""

    def conv(x, inputs, outputs, size=3):
        return net.LeakyRelu(net.conv(x, inputs, outputs, size), alpha=0.1)

    pool = {"kernel_shape": [2, 2], "strides": [2, 2]}
    route = conv(net.MaxPool(conv(net.input(1, 3, 24, 24), 3, 16), **pool), 16, 32)
    neck = conv(net.MaxPool(route, **pool), 32, 16, 1)
    first = net.Sigmoid(net.conv(neck, 16, 10, 1))
    up = net.Resize(neck, "", np.float32([1, 1, 2, 2]), mode="nearest")
    return net.model(first, net.conv(conv(net.Concat(up, route, axis=1), 48, 16), 16, 10, 1))


@pytest.mark.parametrize("config", [DEFAULT, BATCHED], ids=lambda config: config.name)
def test_a_detector_takes_one_launch_though_a_head_ends_on_the_host(config):
    net, device = Net(), Watched(config, quirks="pynq", interleave=2)
    inference = infer_and_compare(detector(net), net.feed, config, device=device, precision="fast")
    ((program, _, result),) = device.launches
    assert inference.launches == 1 and placed(inference, "host") == ["Sigmoid"]
    assert placed(inference, "vta")[:2] == ["Conv+LeakyRelu+MaxPool", "Conv+LeakyRelu"]
    assert check(program, target="pynq").findings == ()
    assert inference.cycles == result.cycles
    for name, total in result.counters.items():
        assert sum(layer.counters.get(name, 0) for layer in inference.layers) == total


def test_a_linked_network_on_the_rtl():
    net = Net()
    model = detector(net)
    on_rtl, on_fsim = (
        infer_and_compare(model, net.feed, device=device, precision="fast")
        for device in (Tsim(), Fsim())
    )
    assert [layer.cycles for layer in on_rtl.layers] == [layer.cycles for layer in on_fsim.layers]


def test_each_layer_s_share_is_close_to_its_cycles_alone(monkeypatch):
    net = Net()
    model = net.model(small_resnet(net))
    linked = infer_and_compare(model, net.feed)
    monkeypatch.setattr(link, "_MOST_INSTRUCTIONS", 1)
    apart = infer_and_compare(model, net.feed)
    assert (linked.launches, apart.launches) == (1, 6) and linked.cycles < apart.cycles
    for together, alone in zip(linked.layers, apart.layers, strict=True):
        assert abs((together.cycles or 0) - (alone.cycles or 0)) < 0.05 * (alone.cycles or 0) + 400


def test_a_chain_of_layers_needs_room_for_two_tensors():
    net, device = Net(), Watched()
    x = net.input(1, 16, 16, 16)
    for _ in range(8):
        x = net.Relu(net.conv(x, 16, 16, 1))
    infer_and_compare(net.model(x), net.feed, device=device, tolerance=0.1, precision="fast")
    ((_, regions, _),) = device.launches
    assert regions["activations"].nbytes == 2 * 16**3


@pytest.mark.parametrize("seed", range(12))
def test_no_tensor_is_overwritten_while_it_is_wanted(seed):
    """Random branches, some through the host, in any order that the tokens allow."""
    net = Net(seed=seed)
    tensors = [net.input(1, 16, 8, 8)]
    for _ in range(12):
        a, b = (tensors[at] for at in net.random.integers(len(tensors), size=2))
        makers = [
            lambda a, b: net.Relu(net.conv(a, 16, 16)),
            lambda a, b: net.conv(net.Concat(a, b, axis=1), 32, 16, 1),
            lambda a, b: net.LeakyRelu(net.Add(net.conv(a, 16, 16, 1), b), alpha=0.2),
            lambda a, b: net.Tanh(a),
            lambda a, b: net.MaxPool(net.conv(a, 16, 16, 1), kernel_shape=[3, 3], pads=[1] * 4),
        ]
        tensors.append(makers[net.random.integers(len(makers))](a, b))
    infer_and_compare(net.model(*tensors[-4:]), net.feed, tolerance=0.1, precision="fast")


@pytest.mark.parametrize("slope", [0.01, 0.1, 0.2, 0.75])
def test_a_leaky_relu_stays_on_the_device_wherever_it_stands(slope):
    net = Net()
    x = net.input(1, 16, 8, 8)
    a, b = net.conv(x, 16, 16), net.conv(x, 16, 16)
    joined = net.PRelu(net.Concat(a, b, axis=1), np.full((32, 1, 1), slope, np.float32))
    summed = net.LeakyRelu(net.Add(a, b), alpha=slope)
    model = net.model(net.conv(joined, 32, 8), net.conv(summed, 16, 8))
    inference = infer_and_compare(model, net.feed, tolerance=0.03, precision="fast")
    assert placed(inference, "host") == [] and inference.launches == 1


@pytest.mark.parametrize("slope", [-0.5, 0.0005, 1.5])
def test_a_slope_that_shifts_cannot_make_is_left_to_the_host(slope):
    net = Net()
    model = net.model(net.LeakyRelu(net.conv(net.input(1, 16, 8, 8), 16, 16), alpha=slope))
    assert placed(infer_and_compare(model, net.feed, precision="fast"), "host") == ["LeakyRelu"]


def test_a_pool_is_fused_only_where_that_is_quicker_and_is_saved_so(tmp_path):
    net = Net()
    x = net.MaxPool(
        net.conv(net.input(1, 16, 12, 12), 16, 256), kernel_shape=[2, 2], strides=[2, 2]
    )
    x = net.MaxPool(net.conv(x, 256, 64), kernel_shape=[3, 3], pads=[1] * 4)
    compile_model(net.model(x), [net.feed], precision="fast").save(tmp_path / "m.vta")
    with CompiledModel.load(tmp_path / "m.vta").open(Fsim()) as session:
        assert placed(session.run(net.feed), "vta") == ["Conv+MaxPool", "Conv", "MaxPool"]


def test_the_heads_of_an_int8_product_take_one_launch():
    net = Net()
    model = net.model(net.MatMul(net.input(2, 3, 10, 20), net.input(3, 20, 24)))
    assert infer_and_compare(model, net.feed, BATCHED, precision="fast").launches == 1
