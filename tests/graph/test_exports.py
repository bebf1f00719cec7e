"""The ways in which exporters and onnxruntime's own tools write a model."""

import itertools
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.support.networks import Net, infer_and_compare, placed, relative_error, run_onnxruntime
from vtasim.errors import FileError
from vtasim.fsim import Fsim
from vtasim.graph import (
    CompiledModel,
    ModelError,
    Network,
    compile_model,
    differentiate,
    ir,
)
from vtasim.graph.frontend.onnx_file import OnnxModel
from vtasim.graph.ir import NOISE_SEED
from vtasim.graph.reference import interpreter
from vtasim.graph.reference.onnx_runtime import known_operators

F = np.float32
MICROSOFT = {"domain": "com.microsoft"}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, F)


def parsed(text, opsets='"": 18, "own": 1', **weights):
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> g {text}")
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def imported(model):
    source = OnnxModel(model)
    return source.graph(source.inputs)


def assert_imports_as(model, feed, expected=None):
    """The float graph gives onnxruntime's results. The operators of its nodes are returned."""
    graph, expected = imported(model), expected or run_onnxruntime(model, feed)
    for actual, wanted in zip(interpreter.run(graph, feed).values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4, strict=True)
    return [*map(kind_of, graph.nodes)]


def kind_of(node):
    match node:
        case ir.Product(word) | ir.Pool(word) | ir.Elementwise(word):
            return word
        case ir.Move(how):
            return type(how).__name__
    return type(node).__name__


def test_nodes_are_sorted_in_the_graph_its_branches_and_its_functions():
    model = parsed("""(float[3] x, bool flag) => (float[3] y) {
        y = If(flag) <then_branch = a () => (float[3] t) { t = Neg(u) u = Mul(late, x) },
                      else_branch = b () => (float[3] e) { e = Identity(x) }>
        late = own.f(x) }
        <domain: "own", opset_import: ["": 18]> f (a) => (c) { c = Add(b, a) b = Exp(a) }""")
    x = normal(3)
    assert_imports_as(model, {"x": x, "flag": np.array(True)}, [-(np.exp(x) + x) * x])


@pytest.mark.parametrize("places", [[0, 5], [[0, 0], [1, 2]]])
def test_sparse_weights(places):
    model = parsed("(float[4, 2] x) => (float[4, 3] y) { y = MatMul(x, w) }")
    values, indices = numpy_helper.from_array(F([2, 3]), "w"), np.int64(places)
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    assert_imports_as(model, {"x": normal(4, 2)})


def test_a_cycle_is_refused_with_its_nodes():
    model = parsed("(float[3] x) => (float[3] y) { a = Add(x, b) b = Neg(a) y = Abs(b) }")
    with pytest.raises(ModelError, match="'a' -> 'b' -> 'a' form a cycle"):
        compile_model(model, [normal(3)])


def test_defaults_reach_nested_functions_and_yield_to_what_a_call_gives():
    model = parsed("""(float[1] x) => (float[1] a, float[1] b, float[1] c, float[1] d) {
        a = own.leak(x) b = own.bare(x) c = own.bare<s = 0.125>(x) d = own.other(x) }
        <domain: "own", opset_import: ["": 18]>
        leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "own", opset_import: ["own": 1]>
        bare <s> (x) => (y) { y = own.leak<slope: float = @s>(x) }
        <domain: "own", opset_import: ["own": 1]>
        other <t: float = 0.25> (x) => (y) { y = own.bare<s: float = @t>(x) }""")
    assert_imports_as(model, {"x": F([-8])}, [F([-4]), F([-4]), F([-1]), F([-2])])


@pytest.mark.parametrize("opsets", ['"": 18, "own": 1', '"": 22, "own": 1', '"own": 1'])
def test_a_function_keeps_the_meaning_of_its_own_opset(opsets):
    model = parsed(
        """(float[2, 3] x) => (float[2, 1] y) { h = own.outer(x, w) y = own.outer(h, v) }
        <domain: "own", opset_import: ["": 13, "own": 1, "com.microsoft": 1]>
        outer (x, w) => (y) { p = com.microsoft.FusedMatMul(x, w) m = own.mean(p) y = Relu(m) }
        <domain: "own", opset_import: ["": 13]>
        mean (x) => (y) { y = ReduceMean<axes = [1]>(x) }""",
        opsets,
        w=abs(normal(3, 4)),
        v=abs(normal(1, 5)),
    )
    x = abs(normal(2, 3))
    expected = (x @ abs(normal(3, 4))).mean(1, keepdims=True) * abs(normal(1, 5)).mean()
    assert_imports_as(model, {"x": x}, [expected])


def test_a_function_that_calls_itself_is_refused():
    model = parsed("""(float[3] x) => (float[3] y) { y = own.f(x) }
        <domain: "own", opset_import: ["own": 1]> f (a) => (b) { b = own.f(a) }""")
    with pytest.raises(ModelError, match="cannot be inlined"):
        compile_model(model, [normal(3)])


NONE, SCALES, SIZES = F([]), F([1, 1, 2, 2]), np.int64([1, 2, 6, 8])
RESIZES = [
    (10, [SCALES], {}),
    *((opset, [NONE, SCALES], {}) for opset in (11, 13, 19)),
    *((opset, [NONE, NONE, SIZES], {}) for opset in (11, 13, 18, 19)),
    (13, ["", NONE, SIZES], {}),
    (13, [NONE, "", SIZES], {}),
    (13, ["", SCALES, SIZES[:0]], {}),
    (18, ["", "", SIZES[:1:-1]], {"axes": [3, 2]}),
    (19, [NONE, SCALES[2:]], {"axes": [2, 3]}),
    (19, ["", NONE, SIZES[2:]], {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"}),
]


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(("opset", "settings", "attrs"), RESIZES)
def test_every_spelling_of_a_resize(opset, settings, attrs, fed):
    net = Net(opset)
    x = net.input(1, 2, 3, 4)
    given = [net.input(values=one) if fed and len(one) else one for one in settings]
    model = net.model(net.Relu(net.Resize(x, *given, **attrs)))
    doubled = net.feed[x].repeat(2, 2).repeat(2, 3).clip(0)
    assert ("Upsample" in assert_imports_as(model, net.feed, [doubled])) != fed


def test_a_resize_to_the_shape_of_a_tensor_whose_shape_is_not_fixed():
    net = Net()
    x = net.input(1, 2, 3, 4)
    sizes = net.Shape(net.Resize(x, "", "", net.input(values=SIZES)))
    assert_imports_as(net.model(net.Resize(x, "", "", sizes)), net.feed)


@pytest.mark.parametrize("kind", ["INT4", "UINT4", "INT2", "FLOAT8E4M3FN", "FLOAT4E2M1"])
def test_a_chain_of_constants_may_pass_through_any_type(kind):
    net, code = Net(opset=25), getattr(TensorProto, kind)
    narrow = net.QuantizeLinear(net.normal(4, 8), F(0.4), output_dtype=code)
    weights = net.DequantizeLinear(net.Transpose(net.Identity(narrow)), F(0.4))
    model = net.model(net.MatMul(net.input(2, 8), weights))
    expected = ReferenceEvaluator(model).run(None, net.feed)
    assert assert_imports_as(model, net.feed, expected) == ["dense"]


def emptied(model):
    for tensor in model.graph.initializer:
        tensor.ClearField("raw_data")
    return model


def test_a_workload_without_values_is_profiled_but_not_compiled():
    net = Net()
    x = net.norm(net.conv(net.input(1, 16, 8, 8), 16, 16), 16)
    kernel = net.DequantizeLinear(np.ones((16, 16, 1, 1), np.int8), F(0.1), np.int8(0))
    model = net.model(net.Conv(net.Relu(x), kernel))
    whole, bare = Network(model).profile().cycles, Network(emptied(model))
    assert bare.notes == ["the model lacks the values of its weights, so noise stands in"]
    assert bare.profile().cycles == pytest.approx(whole, rel=0.05)
    with pytest.raises(ModelError, match=r"'w0'.* has a shape but no values; export"):
        compile_model(model, [net.feed])


@pytest.mark.parametrize("settings", [["", SCALES], ["", "", SIZES]])
def test_noise_never_decides_a_shape(settings):
    net = Net()
    with pytest.raises(ModelError, match="may decide a shape"):
        Network(emptied(net.model(net.Resize(net.input(1, 2, 3, 4), *settings))))


def test_a_model_is_read_from_bytes_and_other_things_are_refused():
    net = Net()
    model = net.model(net.dense(net.input(2, 16), 16, 16))
    data = model.SerializeToString()
    (result,) = compile_model(data, [net.feed]).reference(net.feed).values()
    assert relative_error(result, run_onnxruntime(model, net.feed)[0]) < 0.05
    assert Network(bytearray(data)).digest == Network(model).digest
    assert differentiate(data) == differentiate(model)
    for read in (lambda given: compile_model(given, [net.feed]), Network, differentiate):
        for thing in (None, 3, model.graph):
            with pytest.raises(ModelError, match="not an ONNX model; give the path"):
                read(thing)
        with pytest.raises(FileError, match="not an ONNX model"):
            read(b"model.onnx")


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, None) for name in (None, "Relu", "Sigmoid", "Tanh")),
        *(("LeakyRelu", [slope]) for slope in (0.1, 1.5)),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_a_fused_convolution(activation, parameters):
    net = Net()
    attrs = {"activation": activation, "activation_params": parameters, "pads": [1] * 4}
    x, kernel = net.input(1, 4, 5, 5), net.normal(4, 4, 3, 3, spread=0.2)
    y = net.FusedConv(x, kernel, **attrs, **MICROSOFT)
    model = net.model(net.FusedConv(y, kernel, net.normal(4), x, **attrs, **MICROSOFT))
    assert assert_imports_as(model, net.feed).count("conv") == 2


@pytest.mark.parametrize(
    ("activation", "settings"),
    [
        *((name, ()) for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
        *((name, ["alpha"]) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        *((name, ["alpha", "beta"]) for name in ("HardSigmoid", "ScaledTanh")),
        ("ParametricSoftplus", ["alpha", "beta"]),
        ("Selu", ["alpha", "gamma"]),
    ],
)
def test_a_fused_gemm(activation, settings):
    net = Net()
    attrs = {f"activation_{name}": value for name, value in zip(settings, (0.3, 0.7), strict=False)}
    attrs |= {"activation": activation, "alpha": 0.5, "beta": 2.0, "transB": 1}
    y = net.FusedGemm(net.input(3, 8), net.normal(5, 8), net.normal(5), **attrs, **MICROSOFT)
    assert "dense" in assert_imports_as(net.model(y), net.feed)


@pytest.mark.parametrize(
    ("bits", "zeros", "grouped"),
    [*itertools.product((2, 4, 8), ("", "packed"), [False]), (4, "float", False), (4, "", True)],
)
def test_a_product_with_weights_in_blocks(bits, zeros, grouped):
    net, columns, blocks = Net(), 5, 3
    depth = 48 if grouped else 40

    def packed(*shape):
        return net.random.integers(256, size=shape, dtype=np.uint8)

    points = {"packed": packed(columns, -(-blocks * bits // 8)), "float": normal(columns, blocks)}
    y = net.MatMulNBits(
        net.input(2, 3, depth),
        packed(columns, blocks, 2 * bits),
        net.normal(columns, blocks, spread=2.0**-bits),
        points.get(zeros, ""),
        np.int32(net.random.permutation(depth) // 16) if grouped else "",
        net.normal(columns),
        K=depth,
        N=columns,
        bits=bits,
        block_size=16,
        **MICROSOFT,
    )
    assert assert_imports_as(net.model(y), net.feed) == ["dense", "add"]


@pytest.mark.parametrize("code", [0, 1])
def test_a_product_with_weights_in_four_bit_floats(code):
    net, attrs = Net(), {"K": 24, "N": 6, "block_size": 16, "quant_type": code}
    packed = net.random.integers(256, size=72, dtype=np.uint8)
    y = net.MatMulBnb4(net.input(2, 24), packed, net.normal(9), **attrs, **MICROSOFT)
    assert assert_imports_as(net.model(y), net.feed) == ["dense"]


def optimised(model, level, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(path)


def test_convolutions_laid_out_for_this_processor_run_on_vta(tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input(2, 3, 8, 6), 3, 32))
    x = net.Relu(net.Add(net.conv(net.conv(x, 32, 32, group=32), 32, 32, 1), x))
    small = net.conv(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 32, 32, group=2)
    x = net.Concat(x, net.Resize(small, "", SCALES), axis=1)
    x = net.conv(net.Mul(x, net.Sigmoid(net.conv(net.GlobalAveragePool(x), 64, 64, 1))), 64, 20)
    other = net.conv(net.Transpose(net.input(1, 4, 5, 20), perm=[0, 3, 1, 2]), 20, 20)
    model = net.model(x, net.Transpose(other, perm=[0, 2, 3, 1]))
    laid_out = optimised(model, "ORT_ENABLE_ALL", tmp_path / "m.onnx")
    operators = assert_imports_as(laid_out, net.feed, run_onnxruntime(model, net.feed))
    assert operators.count("conv") == 7
    assert {"max", "Upsample", "Concat"} <= {*operators}


def test_the_rearrangements_around_a_blocked_upsample_are_labelled_as_themselves():
    model = parsed(
        """(float[1, 16, 4, 4] x) => (float[1, 16, 8, 8] y) {
            y = com.microsoft.nchwc.Upsample <scales = [1, 1, 2, 2]> (x)
        }""",
        '"": 18, "com.microsoft.nchwc": 1',
    )
    if "com.microsoft.nchwc.Upsample" not in known_operators():
        pytest.skip("onnxruntime has no channels in blocks on this processor")
    labels = [node.label for node in imported(model).nodes]
    rearrangement = ["Reshape", "Transpose", "Reshape"]
    assert labels == [*rearrangement, "Upsample", *rearrangement]


def test_what_onnxruntimes_optimiser_writes_costs_the_same_cycles(tmp_path):
    net = Net()
    x = net.Clip(net.conv(net.Relu(net.conv(net.input(1, 16, 4, 4), 16, 16)), 16, 16), F(0), F(6))
    model = net.model(net.Relu(net.dense(net.Flatten(x), 256, 16)))
    fused = optimised(model, "ORT_ENABLE_EXTENDED", tmp_path / "fused.onnx")
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in fused.graph.node}
    for same in (fused, optimised(model, "ORT_ENABLE_ALL", tmp_path / "laid_out.onnx")):
        assert Network(same).profile().cycles == Network(model).profile().cycles
    assert placed(infer_and_compare(fused, net.feed), "host") == []


def test_doubles_stay_whole_on_the_host_and_their_layers_run_on_vta(tmp_path):
    net, start = Net(), np.float64(1.7e9)
    times = net.input(values=start + net.random.uniform(-1, 1, (4, 16)))
    seconds = net.Sub(times, start)
    hidden = net.Relu(net.Add(net.MatMul(seconds, np.float64(normal(16, 16))), np.ones(16)))
    model = net.model(seconds, hidden, net.Sub(net.Add(hidden, start), start))
    inference = infer_and_compare(model, net.feed)
    assert placed(inference, "vta") == ["MatMul+Add+Relu"]
    compiled = compile_model(model, [net.feed])
    compiled.save(tmp_path / "m.vta")
    saved = CompiledModel.load(tmp_path / "m.vta").reference(net.feed)
    for outputs in (inference.outputs, saved, compiled.float_outputs(net.feed)):
        np.testing.assert_array_equal(outputs[seconds], net.feed[times] - start)
        assert {array.dtype.name for array in outputs.values()} == {"float64"}


def test_doubles_that_onnxruntime_has_no_kernel_for():
    model = parsed(
        """(double[1, 1, 4, 4] x) => (double[1, 1, 2, 2] y) {
            means = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x) y = Conv(means, w) }""",
        w=np.full((1, 1, 1, 1), 3.0),
    )
    x = np.float64(normal(1, 1, 4, 4))
    assert_imports_as(model, {"x": x}, [3 * x.reshape(1, 1, 2, 2, 2, 2).mean((3, 5))])


def test_the_gradient_of_doubles_is_taken_in_doubles():
    model = parsed(
        """(double[3] x) => (float[3] y) { d = Sub(x, start) s = Mul(d, d) y = Cast<to = 1>(s) }""",
        start=np.array(1.7e9),
    )
    feed, backward = {"x": 1.7e9 + np.arange(3), "seed": F([1, 1, 1])}, differentiate(model)
    assert_imports_as(backward, feed)
    np.testing.assert_array_equal(run_onnxruntime(backward, feed)[0], [0, 2, 4])


def test_every_output_has_its_declared_type():
    model = parsed(
        """(float16[2, 16] x) => (float16[2, 16] y, double[2, 16] d, int64[2, 1] i, bool[2, 16] b) {
            y = MatMul(x, w) d = Cast<to = 11>(y) i = ArgMax<axis = 1>(x) b = IsNaN(y) }""",
        w=np.float16(normal(16, 16)),
    )
    x = np.float16(normal(2, 16))
    compiled = compile_model(model, [x])
    with Fsim() as device, compiled.open(device) as session:
        for outputs in (session.run(x).outputs, compiled.reference(x), compiled.float_outputs(x)):
            assert [*(a.dtype for a in outputs.values())] == ["float16", "float64", "int64", "bool"]
            assert relative_error(F(outputs["y"]), F(x) @ normal(16, 16)) < 0.05


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_onnxruntime_loads_the_gradient_of_a_pool_that_drops_a_window(pool):
    net, attrs = Net(), {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4}
    y = getattr(net, pool)(net.input(1, 2, 5, 5), ceil_mode=1, **attrs)
    feed = net.feed | {"seed": np.ones((1, 2, 3, 3), F)}
    gradient, result = run_onnxruntime(differentiate(net.model(net.Mul(y, y))), feed)
    # Euler's identity, for a function of the second degree.
    assert (gradient * net.feed["x0"]).sum() == pytest.approx(2 * result.sum(), rel=1e-4)


@pytest.mark.parametrize(("given", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnxruntime_loads_unless_the_user_chose(given, seen):
    script = """if True:
        import os, sys
        def watch(event, arguments):
            if event == "import" and arguments[0] == "onnxruntime":
                os._exit(int(os.environ.get("ORT_DISABLE_TELEMETRY", 8)))
        sys.addaudithook(watch)
        from vtasim.graph.reference.onnx_runtime import known_operators
        known_operators()
        sys.exit(9)"""
    others = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    assert subprocess.run([sys.executable, "-c", script], env=others | given).returncode == int(
        seen
    )


def draws(graph, feed, seed):
    return [*interpreter.run(graph, feed | {NOISE_SEED: np.array(seed)}).values()]


COUNT = 4000
CHANCES = np.full((1, COUNT), 0.1, F)
#: The mean and the deviation of each.
NOISES = {
    "RandomNormal<shape = [1, 4000], mean = 3.0, scale = 2.0>()": (3, 2),
    "RandomNormalLike(x)": (0, 1),
    "RandomUniform<shape = [4000], low = 1.0, high = 4.0, dtype = 11>()": (2.5, 0.75**0.5),
    "RandomUniformLike(x)": (0.5, 12**-0.5),
    "Bernoulli(x)": (0.1, 0.3),
    "Multinomial<sample_size = 4000>(logits)": (1.6, 0.8),
    "RandomNormalLike<scale = 2.0>(unfixed)": (0, 2),
    "Bernoulli<dtype = 6>(unfixed)": (0.1, 0.3),
    """If(flag) <then_branch = a () => (float[1, 4000] t) { t = Bernoulli(x) },
                 else_branch = b () => (float[1, 4000] e) { e = Neg(x) }>""": (0.1, 0.3),
}


@pytest.mark.parametrize("node", NOISES, ids=lambda node: node[:30])
def test_noise_has_its_distribution_and_depends_only_on_the_seed(node):
    model = parsed(
        f"""(float[1, 4000] x, bool[1] flag) => (float[?, ?] y, float[?, ?] z) {{
            unfixed = Compress<axis = 0>(x, flag) a = {node} b = {node}
            c = Cast<to = 1>(a) y = Mul(c, one) z = Cast<to = 1>(b) w = Add(x, x) }}""",
        one=F([[1]]),
        logits=F([[500, -np.inf, 500 + np.log(4)]]),
    )
    model.graph.output.append(helper.make_empty_tensor_value_info("w"))
    graph, feed = imported(model), {"x": CHANCES, "flag": np.array([True])}
    (y, z, _), again, other = (draws(graph, feed, seed) for seed in (5, 5, -6))
    assert y.size == COUNT
    assert (y.mean(), y.std()) == pytest.approx(NOISES[node], abs=NOISES[node][1] / 10)
    np.testing.assert_array_equal(y, again[0])
    assert not np.array_equal(y, z)
    assert not np.array_equal(y, other[0])


def test_noise_of_no_scale_is_its_mean_whatever_its_shape():
    net = Net()
    x = net.Compress(net.input(3), net.input(values=np.array([True, False, True])))
    model = net.model(net.Add(x, net.RandomNormalLike(x, mean=1.0, scale=0.0)))
    assert_imports_as(model, net.feed, [net.feed["x0"][::2] + 1])


def test_a_nodes_own_seed_repeats_its_draws():
    net = Net()
    x = net.input(50)
    graph = imported(net.model(*(net.Add(x, net.RandomNormalLike(x, seed=s)) for s in (1.0, 2.0))))
    (one, two), (again, _) = (draws(graph, net.feed, seed) for seed in (0, 1))
    np.testing.assert_array_equal(one, again)
    assert not np.array_equal(one, two)


def test_a_model_with_noise_is_measured_on_the_same_noise_and_can_be_saved(tmp_path):
    net = Net()
    x = net.input(8, 16)
    model = net.model(net.dense(net.Add(x, net.RandomNormalLike(x)), 16, 16))
    compiled = compile_model(model, [net.feed])
    assert compiled.accuracy([net.feed]).error < 0.05
    compiled.save(tmp_path / "m.vta")
    saved = CompiledModel.load(tmp_path / "m.vta")
    np.testing.assert_equal(saved.reference(net.feed), compiled.reference(net.feed))
