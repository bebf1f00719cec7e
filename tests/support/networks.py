"""Building small ONNX models, and holding vtasim's runs of them against independent ones."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.support.designs import DEFAULT
from vtasim.check import check
from vtasim.fsim import Fsim
from vtasim.graph import compile_model
from vtasim.graph.frontend.mixed_signs import make_weights_unsigned


class Net:
    """`net.Relu(x)` adds a node. Arrays and lists among its inputs become initialisers."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.feed = [], [], [], {}

    def normal(self, *shape, spread=1.0):
        return (spread * self.random.standard_normal(shape)).astype(np.float32)

    def input(self, *shape, values=None, declared=None):
        name = f"x{len(self.inputs)}"
        self.feed[name] = self.normal(*shape) if values is None else values
        kind = helper.np_dtype_to_tensor_dtype(self.feed[name].dtype)
        shape = declared or self.feed[name].shape
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def _tensor(self, value):
        if isinstance(value, str):
            return value
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, name=None, **attrs):
            name = name or f"{op.lower()}{len(self.nodes)}"
            results = [f"{name}_{at}" for at in range(outputs)]
            inputs = [self._tensor(value) for value in inputs]
            self.nodes.append(helper.make_node(op, inputs, results, name, **attrs))
            return results[0] if outputs == 1 else results

        return add

    def conv(self, x, inputs, outputs, size=3, group=1, **attrs):
        spread = (2 * group / inputs) ** 0.5 / size
        kernel = self.normal(outputs, inputs // group, size, size, spread=spread)
        if "auto_pad" not in attrs:
            attrs.setdefault("pads", [size // 2] * 4)
        return self.Conv(x, kernel, self.normal(outputs, spread=0.1), group=group, **attrs)

    def norm(self, x, channels):
        gain, variance = self.random.uniform(0.5, 1.5, (2, channels)).astype(np.float32)
        return self.BatchNormalization(x, gain, *self.normal(2, channels, spread=0.2), variance)

    def dense(self, x, inputs, outputs):
        kernel = self.normal(outputs, inputs, spread=inputs**-0.5)
        return self.Gemm(x, kernel, self.normal(outputs, spread=0.1), transB=1)

    def linear(self, x, inputs, outputs, bias=0.1, name=None):
        """A dense layer as transformers spell it. `bias` is its spread."""
        weights = self.normal(inputs, outputs, spread=inputs**-0.5)
        return self.Add(self.MatMul(x, weights, name=name), self.normal(outputs, spread=bias))

    def by_head(self, x, heads, order=(0, 2, 1, 3)):
        return self.Transpose(self.Reshape(x, [0, 0, heads, -1]), perm=order)

    def heads_joined(self, x, order=(0, 2, 1, 3)):
        return self.Reshape(self.Transpose(x, perm=order), [0, 0, -1])

    def model(self, *outputs):
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(name, 1) for name in {n.domain for n in self.nodes} - {""}]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def save(self, path, *outputs):
        onnx.save(self.model(*outputs), path)
        return path


def run_onnxruntime(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    exact = onnx.ModelProto()
    exact.CopyFrom(model)
    make_weights_unsigned(exact.graph)  # test_prequantised.py holds that against NumPy.
    return onnxruntime.InferenceSession(exact.SerializeToString(), options).run(None, feed)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def infer_and_compare(model, feed, config=DEFAULT, tolerance=0.05, device=None, **options):
    """The device must equal the NumPy run exactly, and come near to onnxruntime's floats.

    By default it is fsim with the bitstream's faults, in a random order that the tokens allow.
    """
    compiled = compile_model(model, [feed], config, **options)
    device = device or Fsim(config, quirks="pynq", interleave=1, keep_state=True)
    with compiled.open(device) as session:
        inference = session.run(feed)
    exact = compiled.reference(feed)
    for name, floats in zip(exact, run_onnxruntime(model, feed), strict=True):
        np.testing.assert_array_equal(inference.outputs[name], exact[name])
        assert relative_error(exact[name], floats) < tolerance
    return inference


def placed(inference, placement):
    """The operators of the layers in one place, conversions aside."""
    layers = (layer for layer in inference.layers if layer.placement == placement)
    return [layer.operator for layer in layers if "quantise" not in layer.operator]


def small_resnet(net, batch=1, declared=None):
    x = net.input(batch, 3, 32, 32, declared=declared)
    x = net.Relu(net.norm(net.conv(x, 3, 16, 7, strides=[2, 2]), 16))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.norm(net.conv(net.Relu(net.conv(x, 16, 24, strides=[2, 2])), 24, 24), 24)
    x = net.Relu(net.Add(y, net.conv(x, 16, 24, 1, strides=[2, 2])))
    return net.dense(net.Flatten(net.GlobalAveragePool(x)), 24, 10)


class CheckingFsim(Fsim):
    """Refuses what a board's server would: leftover tokens, races, and the bitstream's limits."""

    def run(self, program, regions):
        assert not check(program, target="pynq").findings
        return super().run(program, regions)


def hidden_saturation(net):
    """A model, and a function that draws a smooth input. That has the same values as noise, and
    saturates only a channel of the layer "hidden"."""
    kernel = net.normal(16, 8, 3, 3, spread=72**-0.5)
    kernel[0] = 72**-0.5
    hidden = net.Conv(net.input(1, 8, 12, 12), kernel, name="hidden")
    model = net.model(net.Tanh(net.Conv(hidden, net.normal(16, 16, 1, 1, spread=0.1))))
    return model, lambda: np.sort(net.normal(8 * 144)).reshape(1, 12, 12, 8).transpose(0, 3, 1, 2)
