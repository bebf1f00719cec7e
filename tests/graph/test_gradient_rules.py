"""Each rule against finite differences of the original model, both through onnxruntime."""

import zlib

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from vtasim.fsim import Fsim
from vtasim.graph import compile_model, differentiate
from vtasim.graph.gradient.rules import RULES
from vtasim.graph.reference.onnx_runtime import Runner

STEP, DIRECTIONS = 1e-3, 4


class Draw:
    """Random shapes, and values that keep further than a step from kinks and from each other."""

    def __init__(self, *key):
        self.random = np.random.default_rng(zlib.crc32(repr(key).encode()))

    def number(self, least, most):
        return int(self.random.integers(least, most + 1))

    def numbers(self, count, least, most):
        return [self.number(least, most) for _ in range(count)]

    def pick(self, *options):
        return options[self.number(0, len(options) - 1)]

    def shape(self, least=1, most=4):
        return self.numbers(self.number(least, most), 2, 4)

    def axis(self, shape):
        return self.number(-len(shape), len(shape) - 1)

    def within(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick(1, size) for size in shape[self.number(0, len(shape)) :]]

    def floats(self, shape, offset=0.5):
        count = int(np.prod(shape))
        spacing = 1 / max(count // 8, 1) if count < 400 else 1 / 50
        whole = self.random.permutation(max(count, 8))[:count] - max(count, 8) // 2
        return np.asarray((whole + offset) * spacing, np.float32).reshape(shape)

    def positive(self, shape):
        return np.asarray(self.random.uniform(0.5, 2, shape), np.float32)


def integers(values):
    return np.array(values, np.int64)


def unary(**attrs):
    return lambda d: ([d.floats(d.shape())], attrs)


def positive(d):
    return [d.positive(d.shape())], {}


def broadcasting(count):
    def case(d):
        shape = d.shape()
        return [d.floats(d.within(shape), offset=0.3 + 0.2 * at) for at in range(count)], {}

    return case


def extremes(d):
    shape = d.shape()
    shapes = [shape, d.within(shape), d.within(shape)]
    thirds = [d.random.integers(-9, 9, one) + at / 3 for at, one in enumerate(shapes)]
    return [np.asarray(one, np.float32) for one in thirds], {}


def positive_pair(d):
    shape = d.shape()
    return [d.positive(d.within(shape)), d.positive(d.within(shape))], {}


def with_axis(d):
    shape = d.shape(2)
    return [d.floats(shape)], d.pick({}, {"axis": d.axis(shape)})


def reduction(d, as_input=False):
    shape = d.shape()
    axes = [axis - d.pick(0, len(shape)) for axis in range(len(shape)) if d.number(0, 1)]
    attrs = {"keepdims": d.number(0, 1)}
    if axes and as_input:
        return [d.floats(shape), integers(axes)], attrs
    return [d.floats(shape)], attrs | ({"axes": axes} if axes else {})


def sliding(d, axes, window):
    attrs = {"strides": d.numbers(axes, 1, 3), "dilations": d.numbers(axes, 1, 2)}
    if d.number(0, 2):
        return attrs | {"pads": [d.number(0, size - 1) for size in window * 2]}
    strides = [*map(min, attrs["strides"], window)]
    return {"strides": strides, "auto_pad": d.pick("SAME_UPPER", "SAME_LOWER", "VALID")}


def convolution(d, transposed=False, most_axes=3):
    axes, groups = min(d.pick(1, 2, 2, 2, 3), most_axes), d.number(1, 3)
    batch, inputs, outputs = d.numbers(3, 1, 3)
    window = d.numbers(axes, 1, 3)
    attrs = sliding(d, axes, window) | {"group": groups}
    kernel = [groups * outputs, inputs, *window]
    if transposed:
        kernel = [groups * inputs, outputs, *window]
        if "pads" in attrs:
            attrs["output_padding"] = [d.number(0, stride - 1) for stride in attrs["strides"]]
    shapes = [[batch, groups * inputs, *d.numbers(axes, 5, 8)], kernel, [groups * outputs]]
    return [d.positive(shape) - np.float32(1.2) for shape in shapes[: d.number(2, 3)]], attrs


def pool(d, **attrs):
    axes = d.pick(1, 2, 2, 3)
    window = d.numbers(axes, 1, 3)
    attrs |= sliding(d, axes, window) | {"kernel_shape": window}
    if "pads" in attrs:
        attrs["ceil_mode"] = d.number(0, 1)
    if attrs.get("ceil_mode") and attrs.get("count_include_pad"):
        del attrs["dilations"]  # Import refuses the three together.
    return [d.floats([*d.numbers(2, 1, 2), *d.numbers(axes, 5, 8 - axes)])], attrs


def gemm(d):
    rows, depth, columns = d.numbers(3, 1, 5)
    a, b = d.numbers(2, 0, 1)
    shapes = [
        [rows, depth][:: 1 - 2 * a],
        [depth, columns][:: 1 - 2 * b],
        d.within([rows, columns]),
    ]
    attrs = {"transA": a, "transB": b, "alpha": d.pick(1.0, 0.5), "beta": 2.0}
    return [*map(d.floats, shapes)], attrs


def matmul(d):
    stack, (rows, depth, columns) = d.shape(0, 2), d.numbers(3, 1, 5)
    left = d.pick([depth], *[[*d.within(stack), rows, depth]] * 3)
    right = d.pick([depth], *[[*d.within(stack), depth, columns]] * 3)
    return [d.floats(left), d.floats(right)], {}


def concat(d):
    shape = d.shape()
    axis, parts = d.axis(shape), []
    for _ in range(3):
        shape[axis] = d.number(1, 3)
        parts.append(d.floats(shape))
    return parts, {"axis": axis}


def split(d):
    shape, sizes = d.shape(), d.numbers(3, 1, 3)
    shape[axis := d.axis(shape)] = sum(sizes)
    return [d.floats(shape), integers(sizes)], {"axis": axis, "outputs": 3}


def sliced(d):
    shape = [size + 3 for size in d.shape(2, 3)]
    ranges = [d.pick((1, 99, 2), (-1, -99, -1), (0, -1, 1), (-2, 0, -3)) for _ in range(2)]
    starts, ends, steps = map(integers, zip(*ranges, strict=True))
    return [d.floats(shape), starts, ends, integers([-1, 0]), steps], {}


def pad(d):
    shape, mode = d.shape(), d.pick("constant", "edge", "reflect")
    pads = d.numbers(2 * len(shape), 0, 1)
    return [d.floats(shape), integers(pads), Fixed(np.float32(3))], {"mode": mode}


def gather(d):
    shape = d.shape()
    axis = d.axis(shape)
    indices = integers(d.random.integers(-shape[axis], shape[axis], d.shape(0, 2)))
    return [d.floats(shape), d.pick(indices, Fed(indices))], {"axis": axis}


def likelihood(d):
    shape = d.shape(2)
    labels = integers(d.random.integers(0, shape[1], [shape[0], *shape[2:]]))
    attrs = {"reduction": d.pick("mean", "sum", "none")}
    if d.number(0, 1):
        attrs["ignore_index"] = labels.flat[0] = d.pick(-100, shape[1])
    return [d.floats(shape), Fed(labels), Fixed(d.positive(shape[1]))][: d.number(2, 3)], attrs


def normalisation(count):
    def case(d):
        shape = d.shape(3)
        return [d.floats(shape), *(d.positive(shape[1]) for _ in range(count))], {"epsilon": 0.1}

    return case


def layer_norm(d):
    shape = d.shape()
    axis = d.axis(shape)
    return [d.floats(shape), *(d.positive(shape[axis:]) for _ in "sb")], {"axis": axis}


def on_shape(inputs, least=1, most=4, **attrs):
    def case(d):
        shape = d.shape(least, most)
        return inputs(d, shape), attrs

    return case


class Fixed:
    """A constant float input."""

    def __init__(self, array):
        self.array = np.asarray(array)


class Fed(Fixed):
    """An input of the model that has no gradient."""


PLAIN = """Abs Cos Dropout Erf Exp HardSwish Identity Mish Neg Relu Selu Sigmoid Sin Softplus
    Softsign Tanh com.microsoft.Gelu"""
REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSumSquare"
NEAREST = on_shape(lambda d, s: [d.floats(s), Fixed(np.float32([1, 1, 2, 3]))], 4, mode="nearest")
#: An operator, an opset, and what draws a node's inputs and attributes.
CASES = [
    *((op, 18, unary()) for op in PLAIN.split()),
    *((op, 17, positive) for op in ("Log", "Reciprocal", "Sqrt")),
    *((op, 7, unary(alpha=0.3)) for op in ("Elu", "HardSigmoid", "LeakyRelu")),
    *((op, 17, broadcasting(2)) for op in ("Add", "Mul", "Sub")),
    *((op, 17, broadcasting(3)) for op in ("Mean", "Sum")),
    *((op, 17, extremes) for op in ("Max", "Min")),
    *((op, 17, positive_pair) for op in ("Div", "Pow")),
    *((op, opset, with_axis) for op in ("Softmax", "LogSoftmax", "Flatten") for opset in (11, 13)),
    *((op, 11, reduction) for op in [*REDUCTIONS.split(), "ReduceSum"]),
    *((op, 18, lambda d: reduction(d, True)) for op in ("ReduceMean", "ReduceSum", "ReduceMax")),
    *(
        (op, 17, on_shape(lambda d, s: [d.floats(s)], 3))
        for op in ("GlobalAveragePool", "GlobalMaxPool")
    ),
    *((op, 17, likelihood) for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")),
    *(("Conv", opset, convolution) for opset in (7, 17, 19)),
    *(("ConvTranspose", opset, lambda d: convolution(d, True)) for opset in (11, 17, 19)),
    *(("MaxPool", opset, pool) for opset in (10, 17)),
    ("AveragePool", 19, pool),
    ("AveragePool", 19, lambda d: pool(d, count_include_pad=1)),
    ("BatchNormalization", 15, normalisation(4)),
    ("InstanceNormalization", 17, normalisation(2)),
    ("LayerNormalization", 17, layer_norm),
    ("Gemm", 17, gemm),
    *(("MatMul", opset, matmul) for opset in (7, 17)),
    *(("Concat", opset, concat) for opset in (11, 17)),
    ("Split", 17, split),
    ("Slice", 17, sliced),
    ("Slice", 9, lambda d: ([d.floats(d.shape())], {"starts": [1], "ends": [3]})),
    ("Pad", 17, pad),
    *(("Gather", opset, gather) for opset in (11, 17)),
    ("Gelu", 20, unary()),
    ("Gelu", 20, unary(approximate="tanh")),
    ("Cast", 17, unary(to=onnx.TensorProto.FLOAT)),
    ("CastLike", 17, broadcasting(2)),
    ("Clip", 7, unary(min=-1.0, max=2.0)),
    ("Clip", 17, on_shape(lambda d, s: [d.floats(s), np.float32(-1), np.float32(2)])),
    ("PRelu", 17, on_shape(lambda d, s: [d.floats(s), d.floats(d.within(s))])),
    ("Pow", 17, on_shape(lambda d, s: [d.floats(s), integers(d.number(2, 3))])),
    (
        "Where",
        17,
        on_shape(lambda d, s: [Fed(d.floats(s) > 0), d.floats(s), d.floats(d.within(s))]),
    ),
    ("Expand", 17, on_shape(lambda d, s: [d.floats(d.within(s)), integers(s)])),
    ("Tile", 17, on_shape(lambda d, s: [d.floats(s), integers(d.numbers(len(s), 1, 2))])),
    ("Reshape", 17, on_shape(lambda d, s: [d.floats(s), integers([-1, s[0]])])),
    ("Squeeze", 17, on_shape(lambda d, s: [d.floats([1, *s, 1])])),
    ("Unsqueeze", 17, on_shape(lambda d, s: [d.floats(s), integers([1])])),
    ("Transpose", 17, unary()),
    ("Transpose", 17, on_shape(lambda d, s: [d.floats(s)], 3, 3, perm=[1, 2, 0])),
    ("Trilu", 17, on_shape(lambda d, s: [d.floats(s)], 2)),
    ("DepthToSpace", 17, on_shape(lambda d, s: [d.floats([2, 8, *s])], 2, 2, blocksize=2)),
    ("SpaceToDepth", 17, on_shape(lambda d, s: [d.floats([*s, 4, 6])], 2, 2, blocksize=2)),
    ("Resize", 10, NEAREST),
    ("Upsample", 9, NEAREST),
]


def one_node(kind, opset, inputs, attrs):
    """The model, and its feed. A node's several outputs are joined again, in another order."""
    feed, constants = {}, []
    for at, one in enumerate(inputs):
        array = np.asarray(getattr(one, "array", one))
        if isinstance(one, Fed) or (array.dtype == np.float32 and not isinstance(one, Fixed)):
            feed[f"x{at}"] = array
        else:
            constants.append(numpy_helper.from_array(array, f"x{at}"))
    domain, _, op = kind.rpartition(".")
    outputs = [f"y{at}" for at in range(attrs.pop("outputs", 1))]
    names = [f"x{at}" for at in range(len(inputs))]
    nodes = [helper.make_node(op, names, outputs, domain=domain, **attrs)]
    if len(outputs) > 1:
        nodes.append(helper.make_node("Concat", ["y2", "y0"], ["y"], axis=attrs["axis"]))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    result = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    graph = helper.make_graph(nodes, kind, declared, [result], constants)
    opsets = [helper.make_opsetid(*one) for one in {domain: 1, "": opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def check_against_differences(model, feed, random):
    forward = Runner(model.SerializeToString())
    seed = np.asarray(random.standard_normal(forward.run(feed)[0].shape), np.float32)
    backward = differentiate(model)
    # Before opset 22, ONNX's shape rule counts a last window that onnxruntime leaves out.
    rounds_up = any(one.name == "ceil_mode" and one.i for one in model.graph.node[0].attribute)
    onnx.checker.check_model(backward, full_check=not rounds_up)
    gradients = Runner(backward.SerializeToString()).run(feed | {"seed": seed})
    floats = [name for name, x in feed.items() if x.dtype == np.float32]
    for name, gradient in zip(floats, gradients, strict=False):
        assert gradient.shape == feed[name].shape
        for _ in range(DIRECTIONS):
            change = STEP * random.uniform(-1, 1, gradient.shape)
            up, down = (np.asarray(feed[name] + way * change, np.float32) for way in (1, -1))
            high, low = (forward.run(feed | {name: x})[0].astype(float) for x in (up, down))
            predicted = gradient * (up.astype(float) - down)
            rounding = 4e-7 * np.linalg.norm((abs(high) + 1) * seed)
            allowed = 2e-3 * np.linalg.norm(predicted) + rounding
            assert abs(np.sum((high - low) * seed) - predicted.sum()) <= allowed, name


@pytest.mark.parametrize(("kind", "opset", "case"), CASES, ids=lambda x: getattr(x, "__name__", x))
def test_a_rule_agrees_with_finite_differences(kind, opset, case):
    has_geometry = kind.endswith(("Conv", "ConvTranspose", "Pool", "MatMul", "Gemm", "Loss"))
    for trial in range(10 if has_geometry else 3):
        draw = Draw(kind, opset, trial)
        check_against_differences(*one_node(kind, opset, *case(draw)), draw.random)


def test_every_rule_is_checked():
    assert {kind for kind, _, _ in CASES} == set(RULES)


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("trial", range(6))
def test_all_three_products_of_a_convolution_run_on_vta(kind, trial):
    draw = Draw(kind, trial)
    model, feed = one_node(kind, 17, *convolution(draw, kind != "Conv", most_axes=2))
    backward = differentiate(model)
    feed["seed"] = draw.floats(Runner(model.SerializeToString()).run(feed)[0].shape)
    compiled = compile_model(backward, [feed], precision="exact")
    with Fsim() as device, compiled.open(device) as session:
        inference = session.run(feed)
    assert sum(layer.runs > 0 for layer in inference.layers) == 3
    expected = Runner(backward.SerializeToString()).run(feed)
    for actual, wanted in zip(inference.outputs.values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-3 * abs(wanted).max())
