"""The imported float graph, before and after folding, against onnxruntime; and refusals."""

import numpy as np
import onnx
import pytest

from tests.support.networks import Net, run_onnxruntime
from tests.support.shared import ROOT
from vtasim.errors import FileError
from vtasim.graph import InputError, ModelError, compile_model, tuning_tasks
from vtasim.graph.frontend.builder import CONVERTERS
from vtasim.graph.frontend.onnx_file import OnnxModel
from vtasim.graph.quantise.fold import fold
from vtasim.graph.quantise.job import Job
from vtasim.graph.reference import interpreter
from vtasim.isa import Config

F = np.float32
IMAGE = (2, 6, 9, 8)
UNARY = "Abs Ceil Elu Erf Exp Floor HardSigmoid HardSwish Identity LeakyRelu Neg Reciprocal Relu"
UNARY += " Round Sigmoid Softplus Tanh Softmax LogSoftmax Dropout Flatten Transpose Shape ArgMax"
UNARY += " GlobalAveragePool GlobalMaxPool ReduceSum ReduceMin"
POOL = {"kernel_shape": [3, 2], "strides": [2, 3]}


def op(kind, *inputs, **attrs):
    return lambda n, x: getattr(n, kind)(x, *inputs, **attrs)


def transposed(**attrs):
    return lambda n, x: n.ConvTranspose(x, n.normal(6, 2, 3, 4), strides=[2, 3], **attrs)


def lstm(direction, directions):
    def build(n, x):
        weights = [n.normal(directions, *shape) for shape in ((20, 8), (20, 5), (40,))]
        states = [n.normal(directions, 3, 5) for _ in range(2)]
        rest = [np.int32([36, 0, 7]), *states, n.normal(directions, 15)]
        attrs = {"hidden_size": 5, "direction": direction, "outputs": 3}
        return n.LSTM(n.Reshape(x, [36, 3, 8]), *weights, *rest, **attrs)

    return build


def gru(direction, directions, **attrs):
    def build(n, x):
        weights = [n.normal(directions, *shape, spread=0.5) for shape in ((15, 8), (15, 5), (30,))]
        rest = [np.int32([36, 0, 7]), n.normal(directions, 3, 5)]
        settings = {"hidden_size": 5, "direction": direction, "outputs": 2, **attrs}
        return n.GRU(n.Reshape(x, [36, 3, 8]), *weights, *rest, **settings)

    return build


def branch(n, x, condition):
    def body(kind):
        node = onnx.helper.make_node(kind, [x], [kind])
        declared = onnx.helper.make_tensor_value_info(kind, onnx.TensorProto.FLOAT, None)
        return onnx.helper.make_graph([node], kind, [], [declared])

    return n.If(condition, then_branch=body("Sin"), else_branch=body("Relu"))


CASES = {
    **{kind: op(kind) for kind in UNARY.split()},
    **{
        kind: lambda n, x, kind=kind: getattr(n, kind)(x, n.input(6, 1, 8))
        for kind in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "PRelu", "Equal")
    },
    "roots": lambda n, x: n.Log(n.Sqrt(n.Pow(x, F(2)))),
    "where": lambda n, x: n.Where(n.Not(n.Less(x, F(0))), x, n.Cast(n.Greater(x, F(-1)), to=1)),
    "integer division": lambda n, x: n.Div(n.Cast(n.Mul(x, F(9)), to=7), np.int64(2)),
    "gelu@20": lambda n, x: [n.Gelu(x), n.Gelu(x, approximate="tanh")],
    "clip": lambda n, x: n.Clip(n.Clip(x, "", F(1)), F(-0.5)),
    "clips that do not overlap": lambda n, x: n.Clip(n.Clip(x, F(-1), F(0)), F(1), F(2)),
    "clip@9": op("Clip", min=-0.5),
    "softmax@11": op("Softmax", axis=2),
    "lrn": op("LRN", size=5, alpha=0.3, beta=0.6, bias=2.0),
    "layer norm": lambda n, x: n.LayerNormalization(x, n.normal(9, 8), n.normal(9, 8), axis=2),
    "instance norm": lambda n, x: n.InstanceNormalization(x, n.normal(6), n.normal(6)),
    "batch norm": lambda n, x: n.norm(n.Relu(n.norm(n.conv(n.norm(x, 6), 6, 4), 4)), 4),
    "batch norm of rows": lambda n, x: n.norm(n.Relu(n.dense(n.Flatten(x), 432, 7)), 7),
    "affine": lambda n, x: n.Div(n.Sub(n.Mul(F(2), n.conv(x, 6, 8)), n.normal(8, 1, 1)), F(3)),
    "constant along the width": lambda n, x: n.Add(n.conv(x, 6, 8), n.normal(8)),
    "shared convolution": lambda n, x: [y := n.conv(x, 6, 6), n.Relu(y), n.Add(y, y)],
    "needless relu": lambda n, x: [y := n.Relu(n.Relu(n.conv(x, 6, 6))), n.Clip(y, F(1))],
    "means@18": lambda n, x: [n.ReduceMean(x, [-1, -2], keepdims=0), n.ReduceMax(x, [1])],
    "conv": lambda n, x: n.conv(x, 6, 4, group=2, dilations=[2, 1], pads=[0, 1, 2, 3]),
    "same upper": lambda n, x: n.conv(x, 6, 4, 4, strides=[2, 3], auto_pad="SAME_UPPER"),
    "same lower": lambda n, x: n.conv(x, 6, 4, 4, strides=[2, 3], auto_pad="SAME_LOWER"),
    "pad, conv": lambda n, x: n.conv(n.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0]), 6, 4),
    "one axis": lambda n, x: n.AveragePool(
        n.Conv(n.Pad(n.Reshape(x, [0, 0, -1]), [0, 0, 2, 0, 0, 1]), n.normal(4, 6, 5), strides=[2]),
        kernel_shape=[3],
        pads=[1, 2],
    ),
    "transposed": transposed(group=2, pads=[1, 0, 0, 2], output_padding=[1, 1], dilations=[2, 1]),
    "transposed same": transposed(auto_pad="SAME_UPPER"),
    "transposed to a shape": transposed(output_shape=[18, 24]),
    "transposed to a larger shape": transposed(output_shape=[20, 27]),
    "max pool": op("MaxPool", **POOL, pads=[1, 0, 0, 1], ceil_mode=1, dilations=[2, 1]),
    "average": op("AveragePool", **POOL, pads=[1, 0, 0, 1], ceil_mode=1),
    "average of pads@19": op(
        "AveragePool", **POOL, pads=[1, 1, 0, 1], ceil_mode=1, count_include_pad=1
    ),
    "gemm": lambda n, x: n.Gemm(
        n.Flatten(x, axis=3), n.normal(108, 5), n.normal(8, 1), transA=1, alpha=0.5, beta=2.0
    ),
    "matmul": lambda n, x: [
        n.MatMul(x, n.normal(8)),
        n.MatMul(n.normal(9), x),
        n.MatMul(x, n.input(6, 8, 3)),
        n.Add(n.MatMul(x, n.normal(8, 6)), n.normal(6)),
    ],
    "computed shape": lambda n, x: n.Reshape(
        x, n.Concat(n.Unsqueeze(n.Gather(n.Shape(x), 1), [0]), n.Constant(value_ints=[-1]), axis=0)
    ),
    "made constants": lambda n, x: n.Add(
        n.Add(x, n.ConstantOfShape([9, 1])), n.Range(F(1), F(5), F(0.5))
    ),
    "squeeze": lambda n, x: n.Squeeze(n.Expand(n.Unsqueeze(x, [0, -1]), [1, 1, 1, 3]), [0]),
    "slice": op("Slice", [-1, 1], [-(2**62), 2**62], [3, 1], [-2, 2]),
    "slice@9": op("Slice", starts=[1], ends=[-1], axes=[2]),
    "split@18": op("Split", axis=3, num_outputs=3, outputs=3),
    "gather": op("Gather", [[0, -1]], axis=-2),
    "reflect and crop": op("Pad", [0, 0, 2, -1, 0, 0, 1, 0], mode="reflect"),
    "pad@9": op("Pad", pads=[0, 1, 0, 0, 0, 0, 0, 2], value=3.0),
    "upsample@9": op("Upsample", F([1, 1, 2, 3])),
    "nearest": op("Resize", "", F([1, 1, 1.5, 0.6])),
    "bilinear": op("Resize", "", "", [2, 6, 20, 5], mode="linear"),
    "corners": op(
        "Resize", "", F([1, 1, 2, 2]), mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "quantised output": op("QuantizeLinear", F([0.1] * 6), np.int8(range(6))),
    "quantised weights": lambda n, x: n.Mul(x, n.DequantizeLinear(np.uint8(range(8)), F(0.5))),
    "lstm": lstm("forward", 1),
    "reverse lstm": lstm("reverse", 1),
    "bidirectional lstm": lstm("bidirectional", 2),
    "gru": gru("forward", 1, linear_before_reset=1),
    "gru that resets first": gru("bidirectional", 2, clip=2.0),
    "nearest@10": op("Resize", F([1, 1, 1, 0.6])),
    "cubic": op("Resize", "", F([1, 1, 2, 2]), mode="cubic"),
    "sizes that repeat": op("Resize", "", "", [2, 6, 18, 24]),
    "pixel shuffle": lambda n, x: n.DepthToSpace(n.conv(x, 6, 8), blocksize=2, mode="CRD"),
    "computed kernel": lambda n, x: n.Conv(x, n.input(4, 6, 1, 1)),
    "three spatial axes": lambda n, x: n.Conv(n.Unsqueeze(x, [0]), n.normal(3, 2, 2, 2, 2)),
    "pool with indices": op("MaxPool", kernel_shape=[2, 2], outputs=2),
    "empty": lambda n, x: [y := n.Slice(x, [3], [1]), n.Concat(x, y, axis=0), n.Size(y)],
    "sequence": lambda n, x: n.conv(n.SequenceAt(n.SplitToSequence(x, [1, 1]), 1), 6, 4),
    "known branch": lambda n, x: n.conv(branch(n, x, np.True_), 6, 4),
    "values decide a branch": lambda n, x: branch(n, x, n.Less(n.ReduceSum(x), F(0))),
    "values decide a shape": lambda n, x: n.MatMul(
        n.Compress(x, n.Greater(n.ReduceSum(x, [0, 2, 3], keepdims=0), F(0)), axis=1),
        n.normal(8, 3),
    ),
    "halves": lambda n, x: n.Cast(n.Cast(n.Round(x), to=onnx.TensorProto.FLOAT16), to=1),
    "infinity to the largest float": lambda n, x: n.Clip(n.Log(n.Relu(x)), F(-3.4e38)),
}


def build(case):
    net = Net(opset=int(case.partition("@")[2] or 17))
    outputs = CASES[case](net, net.input(*IMAGE))
    return net, net.model(*([outputs] if isinstance(outputs, str) else outputs))


@pytest.mark.parametrize("case", CASES)
def test_the_float_graph_is_onnxruntimes(case):
    net, model = build(case)
    source, expected = OnnxModel(model), run_onnxruntime(model, net.feed)
    imported = source.graph(source.inputs)
    for graph in (imported, fold(Job(imported, Config(), "fast")).graph):
        results = interpreter.run(graph, net.feed)
        for (name, actual), wanted in zip(results.items(), expected, strict=True):
            value = graph.values[graph.outputs[name]]
            assert value.dtype == wanted.dtype.name
            assert value.shape == wanted.shape if value.fixed else "values decide" in case
            assert actual.dtype == wanted.dtype
            np.testing.assert_allclose(actual, wanted, rtol=1e-3, atol=1e-4)


def test_every_operator_with_a_converter_is_listed():
    manual = (ROOT / "docs" / "networks.md").read_text()
    assert [name for name in CONVERTERS if f"`{name.rpartition('.')[2]}`" not in manual] == []


def test_a_dilated_pool_has_the_automatic_pads_that_onnx_defines():
    net, attrs = Net(opset=19), {"kernel_shape": [2], "dilations": [2]}
    x = net.input(values=F([[[1, 2, 3, 4]]]))
    model = net.model(net.AveragePool(x, auto_pad="SAME_UPPER", **attrs))
    (result,) = compile_model(model, [net.feed]).reference(net.feed).values()
    np.testing.assert_allclose(result, [[[2, 2, 3, 3]]])


def test_a_fourier_transform_is_as_precise_as_floats_allow():
    net = Net()
    x = net.input(values=np.arange(100, dtype=F).reshape(1, 100, 1))
    (result,) = (
        compile_model(net.model(net.DFT(x, axis=1)), [net.feed]).reference(net.feed).values()
    )
    expected = np.fft.fft(np.arange(100))
    np.testing.assert_allclose(result[0, :, 0] + 1j * result[0, :, 1], expected, atol=2e-4)


def test_a_loop_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr("vtasim.graph.reference.onnx_runtime.MAX_LOOP_SECONDS", 0.1)
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        g (float[1] x, bool go) => (float[1] y) {
            y = Loop(, go, x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) {
                d = Identity(c) e = Neg(a) }> }""")
    compiled = compile_model(model, [{"x": F([1]), "go": False}])
    with pytest.raises(InputError, match="had not ended"):
        compiled.reference({"x": F([1]), "go": True})


def test_a_long_model_whose_nodes_share_one_name():
    nodes = [onnx.helper.make_node("Neg", [f"x{at}"], [f"x{at + 1}"], "n") for at in range(501)]
    net = Net()
    net.input(3)
    net.nodes = nodes
    result = compile_model(net.model("x501"), [net.feed]).reference(net.feed)
    np.testing.assert_array_equal(result["x501"], -net.feed["x0"])


def test_a_models_own_functions_are_inlined():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17, "pkg": 1]>
        outer (float[2, 3] x) => (float[2, 3] y) { y = pkg.swish(x) }
        <domain: "pkg", opset_import: ["": 17]>
        swish (a) => (b) { gate = Sigmoid(a) b = Mul(a, gate) }""")
    feed = {"x": Net().normal(2, 3)}
    result = compile_model(model, [feed]).reference(feed)["y"]
    np.testing.assert_allclose(result, run_onnxruntime(model, feed)[0], atol=1e-6)


def concatenation(axis):
    net = Net()
    return net.model(net.Concat(net.input(2, 3), net.input(3, 3), axis=axis, name="join")), net.feed


def test_concatenation_on_the_axis_that_differs():
    model, feed = concatenation(0)
    (joined,) = compile_model(model, [feed]).reference(feed).values()
    np.testing.assert_array_equal(joined, np.vstack([feed["x0"], feed["x1"]]))
    assert joined.shape == (5, 3)


def test_concatenation_on_the_other_names_the_node_and_both_shapes():
    model, feed = concatenation(1)
    with pytest.raises(ModelError, match=r"'join' \(Concat\).*\(2, 3\) and \(3, 3\).*axis 1"):
        compile_model(model, [feed])


REFUSED = {
    r"\(2, 6, 9, 8\) and \(4, 5, 3, 3\).*takes 5 channels": lambda n, x: n.conv(x, 5, 4),
    r"\(2, 6, 9, 8\) and \(7,\).*broadcast": lambda n, x: n.Add(x, n.normal(7)),
    r"rows of 8 .* columns of 7": lambda n, x: n.MatMul(x, n.normal(7, 3)),
    r"cannot be reshaped": op("Reshape", [5, -1]),
    r"mixes float32 with int64": op("Add", [1]),
    r"tensor\(float\).* is invalid": op("Gather", F([1])),
    r"window is larger": op("MaxPool", kernel_shape=[10, 2]),
    r"strides must be at least 1": op("MaxPool", kernel_shape=[2, 2], strides=[0, 1]),
    r"as large as \(21, 27\)": transposed(output_shape=[21, 27]),
    r"kernel_shape": op("MaxPool"),
    r"axis.* must be in": op("Softmax", axis=4),
    r"nothing to compile or to check": op("RandomUniformLike"),
    r"training mode": op("Dropout", F(0.5), np.True_),
    r"its own result is wrong": op("RoiAlign", F([[0, 0, 2, 2]]), [0], mode="max"),
    r"over the limit": op("Expand", [1 << 30, 1, 1, 1, 1]),
    r"reads 'nowhere'": op("Add", "nowhere"),
    r"reaches (inf|nan)": lambda n, x: n.conv(n.Div(x, F(0)), 6, 4),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_faulty_node_is_named(message):
    net = Net()
    model = net.model(REFUSED[message](net, net.input(*IMAGE)))
    with pytest.raises(ModelError, match=message) as refusal:
        compile_model(model, [net.feed])
    assert any(f"'{node.name}'" in str(refusal.value) for node in net.nodes)


def test_every_unsupported_operator_is_named_before_any_input_is_read():
    def inputs():
        raise AssertionError("work has started")
        yield

    net = Net()
    model = net.model(net.Relu(net.Wobble(net.Sin(net.input(2, 2)), name="wave"), domain="acme"))
    with pytest.raises(ModelError, match=r"run 'Wobble' \(node 'wave'\), 'acme.Relu'"):
        compile_model(model, inputs())


def symbolic():
    net = Net()
    x = net.Add(net.input(3, 4, declared=["batch", 4]), net.input(3, 4, declared=["batch", None]))
    return net.model(net.dense(x, 4, 2)), net.feed


def test_symbolic_dimensions_come_from_the_inputs_or_are_given():
    model, feed = symbolic()
    assert [one.shape for one in compile_model(model, [feed]).inputs] == [(3, 4), (3, 4)]
    *_, dense = tuning_tasks(model, dims={"batch": 7, "x1.1": 4}).values()
    assert dense.rows == 7


@pytest.mark.parametrize("unknown", ["?", "None", -1])
def test_dimensions_that_an_exporter_marks_as_unknown_may_differ(unknown):
    net = Net()
    model = net.model(
        net.conv(net.input(1, 3, 5, 7, declared=[unknown, 3, unknown, unknown]), 3, 4)
    )
    assert compile_model(model, [net.feed]).inputs[0].shape == (1, 3, 5, 7)


def test_dimensions_that_are_unbound_unknown_or_at_odds():
    model, feed = symbolic()
    with pytest.raises(InputError, match=r"dimension 'batch' .* input 'x0' .* --dim batch=N"):
        compile_model(model, [])
    with pytest.raises(InputError, match=r"no symbolic dimension 'N'; it has 'batch'"):
        compile_model(model, [feed], dims={"N": 1})
    with pytest.raises(InputError, match=r"'x1' of \(3, x1.1\), but was given .* \(2, 4\)"):
        compile_model(model, [{**feed, "x1": feed["x1"][:2]}])
    with pytest.raises(InputError, match="NaN"):
        compile_model(model, [{**feed, "x1": feed["x1"] * np.nan}])
    with pytest.raises(InputError, match="nothing to calibrate with"):
        compile_model(model, [], dims={"batch": 1, "x1.1": 4})


def test_weights_in_a_file_beside_the_model(tmp_path):
    model, feed = symbolic()
    expected = compile_model(model, [feed]).reference(feed)
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    np.testing.assert_equal(compile_model(path, [feed]).reference(feed), expected)
    (tmp_path / "weights").unlink()
    with pytest.raises(FileError, match="beside it"):
        compile_model(path, [feed])


def test_weights_behind_links_load_only_from_the_models_folders(tmp_path):
    model, feed = symbolic()
    expected = compile_model(model, [feed]).reference(feed)
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    onnx.save(model, blobs / "a", save_as_external_data=True, location="weights", size_threshold=0)
    (blobs / "weights").rename(blobs / "b")
    (snapshot / "model.onnx").symlink_to("../blobs/a")
    (snapshot / "weights").symlink_to("../blobs/b")
    np.testing.assert_equal(
        compile_model(snapshot / "model.onnx", [feed]).reference(feed), expected
    )
    (blobs / "b").rename(tmp_path / "private")
    (blobs / "b").symlink_to("../private")
    with pytest.raises(FileError, match="leads out of its folder"):
        compile_model(snapshot / "model.onnx", [feed])


@pytest.mark.parametrize("shared", [["weights"], ["weights", "model.onnx"]])
def test_weights_in_the_store_that_a_cache_shares_among_its_repositories(shared, tmp_path):
    net = Net()
    model = net.model(net.dense(net.input(2, 8), 8, 4))
    expected = compile_model(model, [net.feed]).reference(net.feed)
    onnx.save(
        model,
        tmp_path / "model.onnx",
        save_as_external_data=True,
        location="weights",
        size_threshold=0,
    )
    repository = tmp_path / "hub/models--acme--tiny"
    snapshot = repository / "snapshots/0123/onnx"
    for folder in (snapshot, repository / "blobs"):
        folder.mkdir(parents=True)
    for prefix, name in (("aa", "weights"), ("bb", "model.onnx")):
        blob = stored = repository / "blobs" / prefix
        if name in shared:
            stored = tmp_path / "hub/blobs" / prefix / "hash"
            stored.parent.mkdir(parents=True)
            blob.symlink_to(stored)
        (tmp_path / name).rename(stored)
        (snapshot / name).symlink_to(blob)
    compiled = compile_model(snapshot / "model.onnx", [net.feed])
    np.testing.assert_equal(compiled.reference(net.feed), expected)

    (tmp_path / "hub/blobs/aa/hash").rename(tmp_path / "hub/private")
    (tmp_path / "hub/blobs/aa/hash").symlink_to(tmp_path / "hub/private")
    with pytest.raises(FileError, match="leads out of its folder"):
        compile_model(snapshot / "model.onnx", [net.feed])
