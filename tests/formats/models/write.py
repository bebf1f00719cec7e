"""How the models in this folder were written. Never write them again.

It ran as `python write.py FOLDER` with the Python of commit 1daf085, which writes `vta-model-1`,
and then with that of 16076ea, which writes `vta-model-2`. It uses those releases' API.

Beside each model is an `.npz` of its inputs, as `input.NAME`, and of the outputs that the release
gave on fsim from the reloaded file. An output is `exact.NAME` if only integers and the conversions
at their ends lead to it, and `close.NAME` if the host's floats take part.
"""

import json
import sys
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper, parser
from vtasim.graph.archive import FORMAT

import vtasim.graph
from vtasim.autotune import tune
from vtasim.fsim import Fsim
from vtasim.graph import CompiledModel, compile_model, tuning_tasks
from vtasim.isa import Config

DEFAULT = "1x16_i8w8a32_15_15_18_17"
TWO_ROWS = "2x16_i8w8a32_15_15_18_17"
SMALL = "4x8_i8w8a32_12_12_12_14"
CRAMPED = "1x4_i8w8a32_10_8_8_6"
MICROSOFT = "com.microsoft"
EXACT_OPS = {
    *("Quantise", "Dequantise", "Snap", "Kernel", "QAveragePool", "QChannels", "QConcat", "QConv"),
    *("QConvTranspose", "QDense", "QElementwise", "QMatMul", "QMaxPool", "QSum", "QUpsample"),
    *("Channels", "Concat", "Reshape", "Transpose", "QuantizeLinear", "DequantizeLinear"),
}
METADATA = {"labels": '["a", "b", "c", "d", "e"]', "mean": "[0.5]", "std": "[0.25]", "note": "é"}
f32, i64 = np.float32, np.int64


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Net:
    """Builds an ONNX model. `net.Relu(x)` adds a node, and an array as an input is a constant."""

    def __init__(self, opset=17):
        self.opset, self.random = opset, np.random.default_rng(0)
        self.nodes, self.constants, self.inputs, self.outputs = [], [], [], []
        self.draws, self.pins, self.metadata = {}, {}, {}

    def input(self, name, *shape, dtype="float32", low=-1, high=1):
        self.inputs.append(helper.make_tensor_value_info(name, onnx_type(dtype), shape))
        draw = self.random.uniform if np.dtype(dtype).kind == "f" else self.random.integers
        self.draws[name] = lambda: draw(low, high, shape).astype(dtype)
        return name

    def output(self, dtype="float32", **tensors):
        for name, tensor in tensors.items():
            self.nodes.append(helper.make_node("Identity", [tensor], [name], f"{name}.out"))
            self.outputs.append(helper.make_tensor_value_info(name, onnx_type(dtype), None))

    def weights(self, *shape):
        return f32(self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) + 3))

    def bytes(self, *shape, dtype="int8"):
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max + 1, shape).astype(dtype)

    def name_of(self, value):
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, kind):
        def add(*inputs, results=1, pin=None, domain=None, **attributes):
            name, sources = f"{kind}{len(self.nodes)}", [*map(self.name_of, inputs)]
            outputs = [f"{name}_{at}" for at in range(results)]
            self.nodes.append(
                helper.make_node(kind, sources, outputs, name, domain=domain, **attributes)
            )
            self.pins |= {name: pin} if pin else {}
            return outputs if results > 1 else outputs[0]

        return add

    def conv(self, x, inputs, outputs, size=1, group=1, **attributes):
        kernel = self.weights(outputs, inputs // group, size, size)
        attributes = {"pads": [size // 2] * 4, **attributes}
        return self.Conv(x, kernel, self.weights(outputs) / 4, group=group, **attributes)

    def dense(self, x, inputs, outputs, **attributes):
        return self.Gemm(
            x, self.weights(outputs, inputs), self.weights(outputs), transB=1, **attributes
        )

    def recurrent(self, kind, x, *rest, direction="forward", **attributes):
        count, gates = 1 + (direction == "bidirectional"), {"LSTM": 16, "GRU": 12}[kind]
        weights = (3 * self.weights(count, gates, size) for size in (6, 4))
        attributes |= {"direction": direction, "hidden_size": 4, "results": gates // 4 - 1}
        return getattr(self, kind)(x, *weights, self.weights(count, 2 * gates), *rest, **attributes)

    def rounded(self, x, scale, zero, **attributes):
        grid = f32(scale), zero
        return self.DequantizeLinear(self.QuantizeLinear(x, *grid), *grid, **attributes)

    def model(self):
        graph = helper.make_graph(self.nodes, "net", self.inputs, self.outputs, self.constants)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        helper.set_model_props(model, self.metadata)
        return model

    def samples(self):
        return [{name: draw() for name, draw in self.draws.items()} for _ in range(8)]


def layers(batch, second=False, curves=False):
    """Every int8 layer, with no host work between its ends."""
    n = Net()
    n.metadata, x = METADATA, n.input("x", batch, 3, 8, 8)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    a = n.MaxPool(n.Relu(n.conv(x, 3, 16, 3)), **window)
    b = n.Relu(n.Add(n.conv(n.Relu(n.conv(a, 16, 16, 3, group=16)), 16, 16), a))
    c = n.Clip(n.conv(b, 16, 6, 3, group=2, dilations=[2, 2], pads=[2] * 4), f32(-0.2), f32(0.4))
    d = n.Clip(n.conv(b, 16, 6), f32(0), f32(0.5))
    hidden = n.Relu(n.dense(n.Flatten(c), 96, 12))
    n.output(scores=n.dense(n.Add(n.dense(hidden, 12, 12), hidden), 12, 5))
    n.output(sum=n.Relu(n.Add(c, d)), clipped=n.Clip(c, f32(-0.1), f32(0.1)), positive=n.Relu(c))
    n.output(levelled=n.Add(a, b), scaled=n.Mul(b, n.weights(16, 1, 1)))
    n.output(in_place=n.Concat(b, d, axis=1), copied=n.Concat(c, a, d, axis=1))
    n.output(mean=n.GlobalAveragePool(b), peak=n.GlobalMaxPool(b))
    n.output(averaged=n.AveragePool(c, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1))
    n.output(ragged=n.MaxPool(c, kernel_shape=[3, 2], strides=[2, 1], ceil_mode=1))
    n.output(repeated=n.Resize(d, "", f32([1, 1, 2, 3]), mode="nearest"))
    spread = {"strides": [2, 2], "pads": [1, 1, 0, 0], "output_padding": [1, 1], "group": 2}
    n.output(spread=n.Relu(n.ConvTranspose(c, n.weights(6, 2, 3, 3), n.weights(4), **spread)))
    padded = n.Pad(x, i64([0, 0, 0, 1, 0, 0, 1, 2]))
    n.output(strided=n.conv(padded, 3, 4, 3, strides=[2, 2], pads=[0] * 4))
    line = n.Conv(n.input("line", batch, 4, 9), n.weights(5, 4, 3), strides=[2])
    n.output(along=n.MaxPool(line, kernel_shape=[2]))
    if second:
        first, rest = n.Split(n.Concat(a, c, axis=1), i64([16, 6]), axis=1, results=2)
        n.output(first=first, rest=rest, lanes=n.Slice(b, i64([3]), i64([8]), i64([1])))
        n.output(leaky_layer=n.LeakyRelu(n.conv(b, 16, 4), alpha=0.125))
        n.output(leaky_sum=n.LeakyRelu(n.Add(d, c), alpha=0.25), leaky=n.LeakyRelu(c, alpha=0.1))
        n.output(leaky_dense=n.LeakyRelu(n.dense(hidden, 12, 4), alpha=0.25))
        wider = n.ConvTranspose(d, n.weights(6, 2, 2, 2), strides=[2, 2])
        n.output(leaky_spread=n.LeakyRelu(wider, alpha=0.25))
    if curves:
        e = n.conv(b, 16, 8)
        n.output(silu=n.conv(n.Mul(e, n.Sigmoid(e)), 8, 4), tanh=n.conv(n.Tanh(a), 16, 4))
        n.output(pooled_curve=n.conv(n.MaxPool(n.Sigmoid(n.conv(b, 16, 8)), **window), 8, 4))
        spread = n.Relu(n.ConvTranspose(d, n.weights(6, 4, 2, 2), strides=[2, 2]))
        n.output(unsigned_spread=n.conv(spread, 4, 1))
        unsigned = n.Clip(n.conv(b, 16, 8), f32(0), f32(0.5))
        n.output(unsigned=n.conv(n.Add(n.conv(unsigned, 8, 8, 3), unsigned), 8, 4))
    return n


def cramped():
    """The design cannot hold the first layer, so the file has no schedule for it."""
    n = Net()
    large = n.conv(n.input("x", 1, 4, 12, 12), 4, 2, 11, pads=[0] * 4)
    n.output(y=n.conv(large, 2, 4))
    return n


def functions():
    """Every host function of the first release, with each of its settings."""
    n = Net(opset=20)
    x, y = n.input("x", 1, 3, 4, 4, low=-3, high=3), n.input("y", 1, 3, 4, 4, low=0.5, high=2)
    whole = n.input("whole", 1, 2, 3, 3, dtype="int32", low=-9, high=9)
    indices = n.input("indices", 5, dtype="int64", low=-4, high=4)
    unary = "Abs Ceil Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Neg Round Sigmoid"
    parts = [getattr(n, kind)(x) for kind in (*unary.split(), "Softplus", "Tanh", "Softmax")]
    parts += [getattr(n, kind)(y) for kind in ("Log", "Reciprocal", "Sqrt")]
    parts += [getattr(n, kind)(y, x) for kind in ("Max", "Min", "Mul", "Pow", "Sub")]
    for part in parts:
        n.output(**{part.lower(): part})
    n.output(elu=n.Elu(x, alpha=0.5), gelu=n.Gelu(x, approximate="tanh"), div=n.Div(x, y))
    n.output(hard=n.HardSigmoid(x, alpha=0.3, beta=0.4), leaky=n.LeakyRelu(x, alpha=0.2))
    n.output(prelu=n.PRelu(x, n.weights(3, 1, 1)), log_softmax=n.LogSoftmax(x, axis=1))
    n.output(add=n.Add(x, n.weights(4)), bounded=n.Clip(n.Add(y, n.weights(4)), f32(1), f32(1.5)))
    n.output(clip=n.Neg(n.Clip(x, f32(-1), f32(2))), relu=n.Neg(n.Relu(x)))
    n.output(where=n.Where(n.Not(n.Less(x, y)), x, y))
    n.output("bool", greater=n.Greater(x, y), equal=n.Equal(whole, np.int32(2)))
    n.output("int32", cast=n.Cast(x, to=onnx_type("int32")), quotient=n.Div(whole, np.int32(4)))
    n.output("int32", product=n.MatMul(whole, whole), total=n.ReduceSum(whole, i64([1])))
    n.output("int32", repeated=n.Resize(whole, "", f32([1, 1, 2, 2]), mode="nearest"))
    n.output("int64", best=n.ArgMax(x, axis=1, keepdims=0))
    grid = f32([0.02, 0.03, 0.04]), np.uint8([128, 100, 7])
    integers = n.QuantizeLinear(x, *grid)
    n.output("uint8", integers=integers)
    n.output(floats=n.DequantizeLinear(integers, *grid), expanded=n.Expand(x, i64([2, 1, 1, 1])))
    n.output(sliced=n.Slice(x, i64([3, 1]), i64([-9, 3]), i64([2, 3]), i64([-2, 1])))
    n.output(moved=n.Reshape(n.Transpose(x, perm=[0, 2, 3, 1]), i64([4, 12])))
    for kind in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"):
        n.output(**{kind.lower(): getattr(n, kind)(x, i64([1, 3]))})
    n.output(lrn=n.LRN(x, size=3), lrn_set=n.LRN(x, size=2, alpha=0.1, beta=0.5, bias=2.0))
    n.output(layer_norm=n.LayerNormalization(x, n.weights(4), n.weights(4), epsilon=1e-3))
    n.output(averaged=n.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4))
    n.output(dilated=n.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2]))
    n.output(joined=n.Concat(x, y, axis=2), gathered=n.Gather(x, indices, axis=3))
    n.output(interpolated=n.Resize(x, "", f32([1, 1, 1.5, 2]), mode="linear"))
    pads = i64([0, 0, 1, 0, 0, 0, 2, 1])
    n.output(constant=n.Pad(x, pads, f32(0.5)))
    n.output(**{mode: n.Pad(x, pads, mode=mode) for mode in ("reflect", "edge", "wrap")})
    kernel = n.DequantizeLinear(n.bytes(4, 3, 3, 3), f32(0.002), np.int8(0))
    marked = n.Conv(n.rounded(x, 0.025, np.uint8(120)), kernel)
    n.output(
        marked=n.rounded(marked, 0.03, np.int8(-10)), unchanged=x, fixed=n.name_of(f32([1, 2]))
    )
    return n


def sequences(second=False):
    """The int8 products that the host drives."""
    n = Net()
    x, lengths = n.input("x", 3, 2, 6), n.input("lengths", 2, dtype="int32", low=1, high=4)
    starts = n.input("hidden", 2, 2, 4), n.weights(2, 2, 4), n.weights(2, 12)
    both = n.recurrent("LSTM", x, lengths, *starts, direction="bidirectional", clip=0.8)
    n.output(states=both[0], last=both[1], cell=both[2], plain=n.recurrent("LSTM", x)[0])
    n.output(stacked=n.MatMul(x, n.input("right", 3, 6, 5)), rows=n.MatMul(x, n.weights(6, 7)))
    n.output(broadcast=n.MatMul(x, n.input("matrix", 6, 3)))
    if second:
        n.output(gru=n.recurrent("GRU", x, lengths, linear_before_reset=1)[0])
        n.output(gru_back=n.recurrent("GRU", x, direction="reverse")[1])
    return n


def wide():
    """Each product at each precision above int8."""
    n = Net()
    x, rows, right = n.input("x", 1, 4, 5, 5), n.input("rows", 3, 2, 6), n.input("right", 3, 6, 5)
    for pin in ("wide", "int16", "exact"):
        found = {
            "conv": n.Relu(n.conv(x, 4, 5, 3, strides=[2, 1], pin=pin)),
            "dense": n.MatMul(rows, n.weights(6, 7), pin=pin),
            "product": n.MatMul(rows, right, pin=pin),
        }
        n.output(**{f"{name}_{pin}": tensor for name, tensor in found.items()})
    n.output(depthwise=n.conv(x, 4, 4, 3, group=4, dilations=[2, 2], pin="wide"))
    n.output(spread=n.ConvTranspose(x, n.weights(4, 2, 2, 2), strides=[2, 2], group=2, pin="int16"))
    n.output(lstm=n.recurrent("LSTM", rows, clip=0.8, pin="wide")[0])
    n.output(gru=n.recurrent("GRU", rows, direction="reverse", pin="exact")[0])
    n.output(gru_linear=n.recurrent("GRU", rows, linear_before_reset=1, pin="int16")[0])
    n.output(computed=n.Conv(x, n.input("kernel", 4, 2, 2, 2), group=2, pin="wide"))
    n.output(computed_spread=n.ConvTranspose(x, "kernel", strides=[2, 2], pin="exact"))
    return n


def host():
    """Every operator that the second release leaves on the host, and inputs of other types."""
    n = Net()
    x, y = n.input("x", 1, 4, 4, 4), n.input("y", 1, 4, 4, 4, low=0.5, high=2)
    rows, flag = n.input("rows", 3, 2, 6), n.input("flag", dtype="bool", low=0, high=2)
    tokens = n.input("tokens", 5, dtype="int64", low=0, high=7)
    n.output(layer=n.conv(x, 4, 3), arithmetic=n.Div(n.Sub(n.Mul(n.Add(x, y), x), y), y))
    n.output(clip=n.Clip(x, f32(-0.5), f32(0.25)), relu=n.Relu(x), leak=n.LeakyRelu(x, alpha=0.25))
    n.output(channels=n.Slice(x, i64([1]), i64([3]), i64([1])), joined=n.Concat(x, y, axis=2))
    n.output(padded=n.Pad(x, i64([0, 0, 1, 0, 0, 0, 2, 1])))
    n.output(moved=n.Reshape(n.Transpose(x, perm=[0, 2, 3, 1]), i64([8, 8])))
    n.output(repeated=n.Resize(x, "", f32([1, 1, 2, 2]), mode="nearest"))
    n.output(peak=n.MaxPool(x, kernel_shape=[2, 2]), mean=n.AveragePool(x, kernel_shape=[2, 2]))
    n.output(reduced=n.ReduceMean(x, axes=[2, 3], keepdims=0))
    n.output(conv=n.Relu(n.conv(x, 4, 6, 3, group=2, pin="host")))
    n.output(spread=n.ConvTranspose(x, n.weights(4, 2, 2, 2), strides=[2, 2], pin="host"))
    n.output(dense=n.MatMul(rows, n.weights(6, 3), pin="host"))
    n.output(product=n.MatMul(x, y, pin="host"), softmax=n.Softmax(x, axis=1))
    n.output(
        lstm=n.recurrent("LSTM", rows, pin="host")[0], gru=n.recurrent("GRU", rows, pin="host")[0]
    )
    n.output(embedded=n.Gather(n.weights(7, 3), tokens), unchanged=x, fixed=n.name_of(f32([1, 2])))
    values, places = n.TopK(rows, i64([2]), results=2)
    n.output(values=values, gelu=n.Gelu(x, domain=MICROSOFT))
    n.output("int64", places=places, varying=n.NonZero(n.Greater(tokens, i64(2))))
    n.output("bool", greater=n.Greater(x, f32(0)))
    n.output(listed=n.SequenceAt(n.SequenceConstruct(x, y), i64(1)))
    pixels = n.input("pixels", 2, 3, dtype="uint8", low=0, high=256)
    n.output(cast=n.Cast(pixels, to=onnx_type("float32")))
    n.output("float16", halves=n.Neg(n.input("half", 3, dtype="float16")))
    n.output("float64", doubles=n.Neg(n.input("double", 3, dtype="float64")))
    branches = {
        "then_branch": parser.parse_graph("yes () => (float[3, 2, 6] a) { a = Neg(rows) }"),
        "else_branch": parser.parse_graph("no () => (float[3, 2, 6] b) { b = Abs(rows) }"),
    }
    body = parser.parse_graph("""
        body (int64 at, bool go, float[3, 2, 6] sum) => (bool on, float[3, 2, 6] more)
        { on = Identity(go) more = Add(sum, rows) }""")
    n.output(chosen=n.If(flag, **branches), looped=n.Loop(i64(3), np.array(True), rows, body=body))
    return n


def prequantised(pinned=False):
    """Each way to spell a model's own integers: QDQ, operators on integers, and dynamic."""
    n = Net()
    pixels = n.input("pixels", 1, 4, 4, 4, dtype="uint8", low=0, high=256)
    rows, zero = n.input("rows", 3, 6), np.uint8(120)

    def kernel(*shape, dtype="int8"):
        if dtype == "uint8":
            return n.DequantizeLinear(n.bytes(*shape, dtype=dtype), f32(0.002), np.uint8(110))
        scales = f32(n.random.uniform(0.001, 0.003, shape[0]))
        return n.DequantizeLinear(n.bytes(*shape), scales, np.zeros(shape[0], dtype), axis=0)

    def on_grid(tensor):
        return n.rounded(tensor, 0.02, zero)

    x = n.DequantizeLinear(pixels, f32(0.01), zero)
    a = on_grid(n.Conv(x, kernel(6, 4, 3, 3), n.weights(6) / 4, pads=[1] * 4))
    b = n.rounded(n.Relu(n.Conv(a, kernel(6, 6, 1, 1, dtype="uint8"))), 0.01, np.int8(-100))
    c = on_grid(n.Add(a, b))
    pooled = on_grid(n.MaxPool(c, kernel_shape=[2, 2], strides=[2, 2]))
    scores = n.Gemm(on_grid(n.Flatten(pooled)), kernel(5, 24), n.weights(5), transB=1)
    n.output("uint8", scores=n.QuantizeLinear(scores, f32(0.02), zero))
    n.output(dense=on_grid(n.Gemm(on_grid(n.Flatten(pooled)), kernel(3, 24), transB=1)))
    n.output(depthwise=on_grid(n.Conv(c, kernel(6, 1, 3, 3), group=6, pads=[1] * 4)))
    averaged = n.AveragePool(c, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    n.output(averaged=on_grid(averaged), joined=on_grid(n.Concat(a, c, axis=1)))
    n.output(repeated=on_grid(n.Resize(pooled, "", f32([1, 1, 2, 2]), mode="nearest")))
    n.output(lanes=on_grid(n.Slice(c, i64([1]), i64([4]), i64([1]))))
    n.output(product=on_grid(n.MatMul(a, c)))
    spread = n.DequantizeLinear(n.bytes(6, 2, 2, 2), f32(0.002), np.int8(0))
    n.output(spread=on_grid(n.ConvTranspose(a, spread, strides=[2, 2])))

    given, made = (f32(0.01), zero), (f32(0.02), zero)
    weights = n.bytes(4, 4, 1, 1), f32(0.003), np.int8(0)
    linear = n.QLinearConv(pixels, *given, *weights, *made, np.int32([100, -200, 300, 0]))
    n.output("uint8", added=n.QLinearAdd(linear, *made, pixels, *given, *made, domain=MICROSOFT))
    weights = n.bytes(4, 3), f32(0.003), np.int8(0)
    n.output("uint8", linear_rows=n.QLinearMatMul(pixels, *given, *weights, *made))
    for pin in (None, "host") if pinned else (None,):
        whole = {
            "conv": n.ConvInteger(pixels, n.bytes(3, 4, 2, 2, dtype="uint8"), zero, zero, pin=pin),
            "dense": n.MatMulInteger(pixels, n.bytes(4, 3), zero, pin=pin),
            "product": n.MatMulInteger(pixels, pixels, zero, zero, pin=pin),
        }
        n.output("int32", **{f"{pin or 'whole'}_{name}": tensor for name, tensor in whole.items()})
    if pinned:
        n.output(host_layer=on_grid(n.Conv(x, kernel(2, 4, 1, 1), pin="host")))
    integers, scale, offset = n.DynamicQuantizeLinear(rows, results=3)
    sums = n.Cast(n.MatMulInteger(integers, n.bytes(6, 4), offset), to=onnx_type("float32"))
    n.output(dynamic=n.Mul(sums, n.Mul(scale, f32(0.004))))
    return n


def kernels(pinned=False):
    """A user's kernels. If one is `pinned` to the host, the file needs its floats registered."""
    import released_kernels

    released_kernels.register()
    vtasim.graph.register_operator("Softsign", lambda node: None)
    n = Net()
    x = n.input("x", 4, 20)
    leaky = n.Leaky(n.dense(x, 20, 24), shift=3, domain="released")
    n.output(product=n.Product(leaky, n.weights(8, 24), domain="released"), declined=n.Softsign(x))
    if pinned:
        n.output(pinned=n.Leaky(x, shift=2, domain="released", pin="host"))
    return n


def gradient():
    """A gradient model with its samples, for an input and a weight."""
    n = Net()
    hidden = n.Relu(n.conv(n.input("x", 1, 2, 4, 4), 2, 3, 3))
    n.output(
        scores=n.dense(n.Flatten(n.MaxPool(hidden, kernel_shape=[2, 2], strides=[2, 2])), 12, 4)
    )
    model = vtasim.graph.differentiate(n.model(), ["x", n.constants[0].name])
    n.input("seed", 1, 4)
    return model, n.samples()


def unusual_records(model, config):
    """A trial for each layer that is not its default schedule, as a tuning log might hold."""
    outcomes = tune(tuning_tasks(model, config), config, tuner="random", trials=3, workers=1)
    others = ([r for r in o.records if not r.failure and r is not o.default] for o in outcomes)
    return [records[-1] for records in others if records]


def exact_outputs(path):
    with np.load(path) as file:
        document = json.loads(file["model"].tobytes())
    inexact = set()
    for node in document["nodes"]:
        op = node["label"] if node["op"] == "Onnx" else node["attrs"].get("function", node["op"])
        if op not in EXACT_OPS or inexact & {*node["inputs"]}:
            inexact.update(node["outputs"])
    return {public for public, name in document["outputs"] if name not in inexact}


def store(folder, what, model, feed):
    path = folder / f"{FORMAT}-{what}.vta"
    if path.exists():
        raise FileExistsError(path)
    model.save(path)
    model, exact = CompiledModel.load(path), exact_outputs(path)
    with Fsim(model.config) as device, model.open(device) as session:
        outputs = session.run(feed).outputs
    arrays = {f"input.{name}": array for name, array in feed.items()}
    for name, array in outputs.items():
        arrays[f"{'exact' if name in exact else 'close'}.{name}"] = array
    np.savez_compressed(path.with_suffix(".npz"), allow_pickle=False, **arrays)


def main(folder):
    def write(what, net, design, tuned=False, **options):
        model, samples, config = net.model(), net.samples(), Config.load(design)
        options |= {"pins": net.pins} if net.pins else {}
        records = unusual_records(model, config) if tuned else []
        store(
            folder,
            what,
            compile_model(model, samples, config, records=records, **options),
            samples[0],
        )

    if FORMAT == "vta-model-1":
        write("layers", layers(1), DEFAULT)
        write("layers-4x8-tuned", layers(5), SMALL, tuned=True)
        write("functions", functions(), DEFAULT)
        write("sequences-2x16", sequences(), TWO_ROWS)
        return
    assert FORMAT == "vta-model-2"
    write("layers-4x8-tuned", layers(5, second=True), SMALL, tuned=True, precision="fast")
    write("layers-plus", layers(1, second=True, curves=True), "plus", precision="fast")
    write("sequences-2x16", sequences(second=True), TWO_ROWS + "+requantise", precision="fast")
    write("cramped", cramped(), CRAMPED, precision="fast")
    write("wide", wide(), DEFAULT)
    write("host", host(), DEFAULT, precision="fast")
    write("prequantised-exact", prequantised(pinned=True), DEFAULT, precision="exact")
    write("prequantised-exact-plus", prequantised(), "plus", precision="exact")
    write("prequantised-fast", prequantised(), DEFAULT, precision="fast")
    model, samples = gradient()
    store(folder, "gradient", compile_model(model, samples), samples[0])
    first = folder / "vta-model-1-sequences-2x16.vta"
    with np.load(first.with_suffix(".npz")) as file:
        feed = {key[6:]: file[key] for key in file if key.startswith("input.")}
    store(folder, "saved-again", CompiledModel.load(first), feed)
    write("kernels", kernels(), DEFAULT, precision="fast")
    write("registered", kernels(pinned=True), DEFAULT, precision="fast")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
