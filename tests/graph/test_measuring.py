"""The quick ways to calibrate, round and measure, against plain NumPy."""

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT
from tests.support.networks import Net, small_resnet
from vtasim.graph import compile_model
from vtasim.graph.accuracy.comparison import Comparison
from vtasim.graph.quantise.calibration import Statistics
from vtasim.graph.quantise.rules.driven import _quantised_rows
from vtasim.graph.quantise.rules.rescaling import _round_filters
from vtasim.graph.reference import interpreter
from vtasim.graph.reference.wide import quantise_rows
from vtasim.graph.single_layers import SingleLayers

F = np.float32


@pytest.mark.parametrize("taps", [1, 2, 7, 9, 25, 49, 150])
def test_a_filters_taps_are_rounded_together(taps):
    random = np.random.default_rng(taps)
    kernel, steps = 40 * random.standard_normal((6, 50, taps), F), random.uniform(0.5, 2, 6)
    kernel[0], steps[0] = np.rint(4 * kernel[0]) / 4, 1  # Full of ties.
    exact = kernel / F(steps)[:, None, None]
    wanted = np.rint(exact)
    for rounded, own in zip(wanted.reshape(-1, taps), exact.reshape(-1, taps), strict=True):
        while abs(excess := (own - rounded).sum()) > 0.5:
            rounded[np.argmax((own - rounded) * np.sign(excess))] += np.sign(excess)
    wanted = wanted.clip(-127, 127)
    integers, leftovers = _round_filters(kernel, F(steps))
    np.testing.assert_array_equal(integers, wanted)
    np.testing.assert_array_equal(leftovers, (exact - wanted).sum(2))


@pytest.mark.parametrize(("shape", "axis"), [((2, 5, 3, 7), 1), ((3, 40, 6), -1)])
@pytest.mark.parametrize("size", [1, 1e-30, 1e30])
def test_each_channels_sums(shape, axis, size):
    random = np.random.default_rng(0)
    wanted = random.standard_normal(shape, F).clip(-0.0) * F(size)
    got = wanted + random.standard_normal(shape, F).clip(0) * F(size / 10)
    comparison = Comparison(axis)
    comparison.add(wanted, got, np.zeros(len(wanted), bool))

    def errors(along):
        rows = [np.moveaxis(x, along, 0).reshape(shape[along], -1) for x in (wanted, got)]
        one, other = (x.astype(float) for x in rows)
        return np.linalg.norm(other - one, axis=1) / np.linalg.norm(other, axis=1), one

    by_channel, channels = errors(axis)
    evidence = np.count_nonzero(channels, 1)
    assert comparison.errors[0] == pytest.approx(errors(0)[0])
    assert comparison.median_channel_error == pytest.approx(np.median(by_channel[evidence >= 16]))
    peaks = channels.max(1)
    np.moveaxis(wanted, axis, 0)[0].flat[3], peaks[0] = np.nan, np.nan
    seen = Statistics.of(-wanted, axis)
    np.testing.assert_array_equal(seen.peaks, peaks)
    np.testing.assert_array_equal(seen.nonzero[1:], evidence[1:])


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("shape", [(3, 5, 37), (1, 40, 64), (2, 2, 70_001)])
@pytest.mark.parametrize("order", "CF")
def test_a_wide_layers_weights_are_the_references(bits, shape, order):
    matrices = np.asarray(np.random.default_rng(0).standard_normal(shape, F), order=order)
    matrices[0, 1] = 0
    pairs = zip(_quantised_rows(matrices, bits), quantise_rows(matrices, bits), strict=True)
    for ours, wanted in pairs:
        np.testing.assert_array_equal(ours, wanted, strict=True)


def recurrent(net):
    weights = net.normal(1, 32, 6, spread=0.3), net.normal(1, 32, 8, spread=0.3)
    return net.LSTM(net.input(5, 2, 6), *weights, hidden_size=8)


@pytest.mark.parametrize("precision", ["fast", "exact"])
@pytest.mark.parametrize(
    ("build", "config"), [(small_resnet, DEFAULT), (small_resnet, BATCHED), (recurrent, DEFAULT)]
)
def test_a_layer_on_fsim_gives_what_numpy_does(build, config, precision):
    net = Net()
    model = compile_model(net.model(build(net)), [net.feed], config, precision=precision)
    with SingleLayers(model._executable) as layers:
        ours = dict(interpreter.tensors(model._graph, net.feed, layers.evaluate))
    for name, wanted in interpreter.tensors(model._graph, net.feed):
        np.testing.assert_array_equal(ours[name], wanted, strict=True)
