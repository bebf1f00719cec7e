"""Seeded random networks, and inputs that stray from what they were calibrated on."""

import collections
import tempfile
import warnings
from pathlib import Path

import numpy as np

from tests.support.networks import Net, run_onnxruntime
from vtasim.fsim import Fsim
from vtasim.graph import AccuracyError, AccuracyWarning, CompiledModel, compile_model
from vtasim.isa import Config

F = np.float32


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


def random_sequence_network(seed):
    """Dense layers, attention and recurrence, with and without biases."""
    net = Net(opset=20, seed=seed)
    draw = net.random.integers
    length, width = int(draw(1, 12)), int(draw(8, 40))
    x = net.input(1, length, width)

    def dense(x, outputs=width):
        x = net.MatMul(x, net.normal(width, outputs, spread=width**-0.5))
        return net.Add(x, net.normal(outputs, spread=0.2)) if draw(2) else x

    def attention(x):
        scores = net.MatMul(dense(x), net.Transpose(dense(x), perm=[0, 2, 1]))
        return net.Add(x, net.MatMul(net.Softmax(net.Mul(scores, F(width**-0.5))), dense(x)))

    def recurrent(x):
        weights = net.normal(2, 1, 4 * width, width, spread=width**-0.5)
        states = net.LSTM(net.Transpose(x, perm=[1, 0, 2]), *weights, hidden_size=width)
        return net.Reshape(states, [1, length, width])

    blocks = [
        *(lambda x, op=op: getattr(net, op)(dense(x)) for op in ("Relu", "Gelu", "Tanh", "Relu")),
        lambda x: net.LayerNormalization(dense(x), np.ones(width, F)),
        lambda x: net.Add(x, dense(net.Relu(dense(x)))),
        attention,
        recurrent,
    ]
    for _ in range(draw(1, 5)):
        x = net.random.choice(blocks)(x)
    return net.model(dense(x, int(draw(4, 24)))), net.feed


def strayed(random, x):
    """Scaled, offset or quietened, as a whole or in part."""
    sign, factor = random.choice([-1, 1]), 10 ** random.uniform(0, 2)
    axis = int(random.integers(1, x.ndim))
    part = (random.random(x.shape[axis]) < 0.5).reshape(-1, *[1] * (x.ndim - 1 - axis))
    ways = [
        x * factor**0.7,
        x / factor**1.3,
        x + sign * factor / 5,
        x / factor + sign * random.uniform(0, 2),
        np.where(part, x * factor**0.7, x),
        np.where(part, x / factor, x),
        np.where(part, x + sign * factor / 5, x),
        x * random.uniform(0.5, 1.5),
    ]
    return ways[random.integers(len(ways))].astype(F)


def stray_runs(seed, runs):
    """For one network, each run's true error, whether it was refused, and what ran it.

    It is compiled or saved, on the plain design or `plus`, on fsim or on a device that cannot
    report saturation, as a board cannot.
    """
    model, feed = (random_network, random_network, random_sequence_network)[seed % 3](seed)
    random, ((name, first),) = np.random.default_rng(seed), feed.items()
    config = Config.load("plus") if random.random() < 0.3 else Config()
    samples = random.standard_normal((random.choice([1, 8, 32]), *first.shape), F)
    with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        compiled, kind = compile_model(model, list(samples), config), "compiled"
        if random.random() < 0.5:
            with tempfile.TemporaryDirectory() as folder:
                compiled.save(Path(folder, "model.vta"))
                compiled, kind = CompiledModel.load(Path(folder, "model.vta")), "saved"
        device = (Fsim, BlindFsim)[random.random() < 0.3](config)
        with device, compiled.open(device) as session:
            for _ in range(runs):
                x = strayed(random, random.standard_normal(first.shape, F))
                outputs = session.run(x, check=False).outputs.values()
                error = max(map(_error, outputs, run_onnxruntime(model, {name: x})))
                try:
                    session.run(x)
                    yield Run(seed, kind, error, refused=False)
                except AccuracyError:
                    yield Run(seed, kind, error, refused=True)


Run = collections.namedtuple("Run", "seed kind error refused")


class BlindFsim(Fsim):
    def watch_saturation(self, program):
        pass


def _error(got, wanted):
    apart = np.linalg.norm(got.astype(float) - wanted)
    return apart and apart / max(
        np.linalg.norm(got.astype(float)), np.linalg.norm(wanted.astype(float))
    )
