"""Seeded random networks against onnxruntime. A failure's seed is in its name."""

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT
from tests.support.networks import Net, relative_error, run_onnxruntime
from vtasim.fsim import Fsim
from vtasim.graph import CompiledModel, compile_model

F = np.float32
TOLERANCES = {"exact": 0.002, "auto": 0.16, "fast": 0.5}


def steps(net, x, shape, twin):
    """Ways to go on from an image. `twin` is an earlier one of the same shape."""
    draw, (_, channels, *size) = net.random.integers, shape
    outputs, window = int(draw(1, 24)), int(draw(1, min(*size, 3) + 1))
    pads, strides = draw(0, window, 4).tolist(), draw(1, 3, 2).tolist()
    pool = {"kernel_shape": [window] * 2, "strides": strides, "pads": pads, "ceil_mode": draw(2)}
    return [
        lambda: net.conv(x, channels, outputs, window, strides=strides, pads=pads),
        lambda: net.conv(x, channels, channels),
        lambda: net.Add(net.conv(x, channels, channels, 1), twin),
        lambda: net.conv(x, channels, channels, group=channels),
        lambda: net.conv(net.Pad(x, [0, 0, pads[0], 1, 0, 0, 0, pads[1]]), channels, outputs),
        lambda: net.ConvTranspose(
            x, net.normal(channels, outputs, 2, 2, spread=0.3), strides=strides
        ),
        lambda: net.MatMul(x, net.normal(size[1], int(draw(2, 9)), spread=0.4)),
        lambda: net.MatMul(net.Softmax(net.MatMul(x, net.Transpose(twin, perm=[0, 1, 3, 2]))), x),
        lambda: net.norm(x, channels),
        lambda: net.Relu(net.Add(x, F(0.5))),
        lambda: net.Clip(x, F(-1), F(3)),
        lambda: net.Add(x, twin),
        lambda: net.Sub(net.Mul(x, net.normal(channels, 1, 1)), net.normal(size[1])),
        lambda: net.Mul(x, net.Sigmoid(net.GlobalAveragePool(twin))),
        lambda: net.LeakyRelu(x),
        lambda: net.Tanh(x),
        lambda: net.MaxPool(x, **pool),
        lambda: net.AveragePool(x, **pool, count_include_pad=draw(2)),
        lambda: net.Concat(x, twin, axis=draw(1, 3)),
        lambda: net.Resize(x, "", F([1, 1, *net.random.choice([1, 1.5, 2], 2)])),
        lambda: net.Reshape(net.Relu(net.Flatten(x)), [0, size[0], channels, size[1]]),
        lambda: net.Transpose(x, perm=[0, 3, 1, 2]),
    ]


def random_network(seed):
    net = Net(opset=22, seed=seed)
    draw = net.random.integers
    x = net.input(int(draw(1, 3)), *draw(3, 12, 3).tolist())
    shapes = {x: net.feed[x].shape}
    for _ in range(draw(4, 11)):
        twin = net.random.choice([name for name in shapes if shapes[name] == shapes[x]])
        x = net.random.choice(steps(net, x, shapes[x], str(twin)))()
        shapes[x] = run_onnxruntime(net.model(x), net.feed)[0].shape
    return net.model(*dict.fromkeys([x, str(net.random.choice(list(shapes)[1:]))])), net.feed


@pytest.mark.filterwarnings("ignore::vtasim.graph.AccuracyWarning")
@pytest.mark.parametrize("seed", range(45))
def test_a_random_network(seed, tmp_path):
    (model, feed), config = random_network(seed), (DEFAULT, BATCHED)[seed % 2]
    precision = list(TOLERANCES)[seed % 3]
    compiled = compile_model(model, [feed], config, precision=precision)
    compiled.save(tmp_path / "model.vta")
    with CompiledModel.load(tmp_path / "model.vta").open(Fsim(config, quirks="pynq")) as session:
        inference = session.run(feed)
    assert compiled.verify(feed, inference)
    for ours, floats in zip(inference.outputs.values(), run_onnxruntime(model, feed), strict=True):
        assert relative_error(ours, floats) < TOLERANCES[precision]
    assert len(compiled.accuracy([feed]).layers) >= len(compiled.operators)
