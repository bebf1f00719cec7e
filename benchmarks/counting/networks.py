"""The networks that the host's costs are fitted to, and those that the fit never sees."""

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks import models
from tests.support.designs import BATCHED_ROWS, ROWS
from tests.support.networks import Net
from tests.support.small_encoders import Sizes, of_pictures, of_sentences
from vtasim.graph import CompiledModel, compile_model
from vtasim.graph.frontend.shapes.architectures import ARCHITECTURES
from vtasim.isa import Config

_SAMPLES = 9
Built = tuple[onnx.ModelProto, list[dict]]


class Case(NamedTuple):
    """`build` gives a model and inputs. Every product is pinned to the `precision`, if any."""

    build: Callable[[], Built]
    precision: str | None = "int8"
    design: str = "default"

    def compiled(self, is_input_new: bool) -> tuple[CompiledModel, dict]:
        """With an input to run. It is compiled at `auto`, so its runs are watched."""
        model, (feed, *samples) = self.build()
        products = ("Conv", "Gemm", "MatMul", "LSTM", "GRU")
        names = [node.name for node in model.graph.node if node.op_type in products]
        pins = dict.fromkeys(names, self.precision) if self.precision else {}
        with warnings.catch_warnings(action="ignore"):  # The weights are random.
            made = compile_model(model, samples, Config.load(self.design), pins=pins, tolerance=0.3)
        return made, feed if is_input_new else samples[0]


def _noise(shapes: dict) -> list[dict]:
    normal = np.random.default_rng(0).standard_normal
    return [{name: normal(shape, "f") for name, shape in shapes.items()} for _ in range(_SAMPLES)]


def _sketched(layers: Callable) -> Callable:
    def build(*sizes) -> Built:
        net = Net(opset=20)
        model = net.model(*layers(net, *sizes))
        return model, _noise({name: x.shape for name, x in net.feed.items()})

    return lambda *sizes: functools.partial(build, *sizes)


def _built_in(name: str) -> Callable[[], Built]:
    def build() -> Built:
        model = ARCHITECTURES[name]()
        _, *dims = model.graph.input[0].type.tensor_type.shape.dim
        return model, _noise({"image": (1, *(dim.dim_value for dim in dims))})

    return build


def _minilm() -> Built:
    return onnx.load(models.minilm()), models.sentences()[:_SAMPLES]


@_sketched
def _residual(net: Net, side: int, width: int, stem: int):
    x = net.Relu(net.conv(net.input(1, 3, side, side), 3, width, stem, strides=[2, 2]))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for _ in range(2):
        y = net.conv(net.Relu(net.conv(x, width, width)), width, width)
        x = net.Relu(net.conv(net.Relu(net.Add(x, y)), width, 2 * width, strides=[2, 2]))
        width *= 2
    return [net.dense(net.Flatten(net.GlobalAveragePool(x)), width, 200)]


@_sketched
def _separable(net: Net, side: int, width: int):
    def clipped(x: str) -> str:
        return net.Clip(x, np.float32(0), np.float32(6))

    x = clipped(net.conv(net.input(1, 3, side, side), 3, width, strides=[2, 2]))
    for stride in (1, 2, 2):
        x = clipped(net.conv(x, width, 4 * width, 1))
        x = clipped(net.conv(x, 4 * width, 4 * width, group=4 * width, strides=[stride] * 2))
        x, width = net.conv(x, 4 * width, width + 16, 1), width + 16
    return [net.Softmax(net.dense(net.Flatten(net.GlobalAveragePool(x)), width, 100))]


@_sketched
def _detector(net: Net, side: int, classes: int):
    """Its heads decode their boxes."""
    x, maps, fields = net.input(1, 3, side, side), [], 5 + classes
    for inputs, outputs in itertools.pairwise((3, 16, 32, 64, 96)):
        x = net.LeakyRelu(net.conv(x, inputs, outputs), alpha=0.1)
        maps.append((x := net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), outputs))
    found = []
    for x, channels in maps[2:]:
        x = net.Reshape(net.conv(x, channels, 3 * fields, 1), [1, 3, fields, -1])
        x = net.Transpose(x, perm=[0, 1, 3, 2])
        centres, sizes, scores = net.Split(x, [2, 2, fields - 4], axis=3, outputs=3)
        sizes = net.Mul(net.Exp(net.Mul(sizes, np.float32(0.1))), net.normal(3, 1, 2))
        boxes = net.Concat(net.Sigmoid(centres), sizes, net.Sigmoid(scores), axis=3)
        found.append(net.Reshape(boxes, [1, -1, fields]))
    return [net.Concat(*found, axis=1)]


@_sketched
def _recurrent(net: Net, kind: str, steps: int, batch: int, inputs: int, hidden: int):
    gates = hidden * (4 if kind == "LSTM" else 3)
    weights = (net.normal(1, gates, size, spread=size**-0.5) for size in (inputs, hidden))
    states = getattr(net, kind)(net.input(steps, batch, inputs), *weights, hidden_size=hidden)
    return [net.dense(net.Reshape(net.Tanh(states), [-1, hidden]), hidden, 30)]


@_sketched
def _encoder(net: Net, tokens: int, heads: int, each: int, is_fused: bool):
    """Unless it `is_fused`, its norms and its GELU are spelt out, as older exporters have them."""
    width, axis, two = heads * each, [-1], np.float32(2)

    def normalised(x: str) -> str:
        gain, bias = 1 + net.normal(width, spread=0.1), net.normal(width, spread=0.1)
        if is_fused:
            return net.LayerNormalization(x, gain, bias)
        x = net.Sub(x, net.ReduceMean(x, axis))
        spread = net.Sqrt(net.Add(net.ReduceMean(net.Pow(x, two), axis), np.float32(1e-5)))
        return net.Add(net.Mul(net.Div(x, spread), gain), bias)

    def gelu(x: str) -> str:
        if is_fused:
            return net.Gelu(x)
        return net.Div(net.Mul(x, net.Add(net.Erf(net.Div(x, np.sqrt(two))), np.float32(1))), two)

    def dense(x: str, inputs: int = width, outputs: int = width) -> str:
        product = net.MatMul(x, net.normal(inputs, outputs, spread=inputs**-0.5))
        return net.Add(product, net.normal(outputs, spread=0.1))

    def by_head(x: str, *order: int) -> str:
        return net.Transpose(net.Reshape(dense(x), [1, tokens, heads, each]), perm=order)

    x = net.input(1, tokens, width)
    scores = net.MatMul(by_head(x, 0, 2, 1, 3), by_head(x, 0, 2, 3, 1))
    mixed = net.MatMul(net.Softmax(net.Div(scores, np.float32(each**0.5))), by_head(x, 0, 2, 1, 3))
    mixed = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [1, tokens, width])
    x = normalised(net.Add(x, dense(mixed)))
    return [normalised(net.Add(x, dense(gelu(dense(x, width, 4 * width)), 4 * width)))]


FITTED = {
    "residual, int8": Case(_residual(128, 48, 7)),
    "residual, int8, 1x32": Case(_residual(96, 64, 5), design="1x32_i8w8a32_15_16_20_18"),
    "detector, int8, 4x8": Case(_detector(96, 40), design="4x8_i8w8a32_15_16_16_18"),
    "residual, wide": Case(_residual(96, 48, 7), "wide"),
    "residual, int16": Case(_residual(64, 32, 3), "int16"),
    "separable, int8": Case(_separable(128, 16), design="plus"),
    "separable, wide": Case(_separable(64, 16), "wide"),
    "detector, int8": Case(_detector(160, 20)),
    "detector, wide": Case(_detector(64, 8), "wide"),
    "LSTM, wide": Case(_recurrent("LSTM", 16, 1, 48, 96), "wide"),
    "LSTM, int8": Case(_recurrent("LSTM", 12, 4, 32, 192)),
    "GRU, wide": Case(_recurrent("GRU", 20, 2, 64, 64), "wide"),
    "encoder, wide": Case(_encoder(96, 4, 64, True), "wide"),
    "encoder, spelt out, wide": Case(_encoder(48, 8, 32, False), "wide"),
    "encoder, int8": Case(_encoder(64, 3, 48, True)),
    "encoder, exact": Case(_encoder(32, 2, 64, False), "exact"),
}
FITTED_WITH_ROWS = {
    "encoder": Case(_encoder(96, 4, 64, True), design=ROWS.name),
    "encoder, 4x8": Case(_encoder(50, 3, 24, False), design=BATCHED_ROWS.name),
    "pictures": Case(functools.partial(of_pictures, Sizes(1, 65, 2, 96, 256), 8), design=ROWS.name),
    "pictures, int16": Case(functools.partial(of_pictures, Sizes(2, 33), 12), "int16", ROWS.name),
    "sentences": Case(functools.partial(of_sentences, Sizes(1, 80, 8, 512, 512)), design=ROWS.name),
    "short sentences": Case(functools.partial(of_sentences, Sizes(8, 20)), design=ROWS.name),
}
LEFT_OUT = {
    "ResNet-18": Case(_built_in("resnet18"), None),
    "ResNet-18, wide": Case(_built_in("resnet18"), "wide"),
    "MobileNetV2": Case(_built_in("mobilenet_v2"), None),
    "YOLOv3-tiny": Case(_built_in("yolov3_tiny"), None),
    "an LSTM of 256, 50 steps": Case(_recurrent("LSTM", 50, 1, 80, 256), "wide"),
    "MiniLM, 64 tokens": Case(_minilm, "wide"),
    "ViT-Tiny": Case(_built_in("vit_tiny"), "wide"),
    "MiniLM with `rows`": Case(_minilm, "int8", ROWS.name),
    "ViT-Tiny with `rows`": Case(_built_in("vit_tiny"), "int8", ROWS.name),
}
