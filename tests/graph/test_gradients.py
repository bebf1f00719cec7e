"""Gradient models on VTA, their refusals, and `vtasim gradient`."""

import copy

import numpy as np
import onnx
import pytest
from PIL import Image

from examples import train_digits
from vtasim.fsim import Fsim
from vtasim.graph import (
    CompiledModel,
    InputError,
    ModelError,
    compile_model,
    differentiate,
    tuning_tasks,
)
from vtasim.graph.evaluation import cosine
from vtasim.tsim import Tsim

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def parsed(text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def run(model, feed, device=Fsim):
    with device() as opened, model.open(opened) as session:
        return session.run(feed)


def gradients(model, feed, wrt=()):
    return run(compile_model(differentiate(model, wrt), [feed]), feed).outputs


JOIN = parsed("(float[2, 3] a, float[3, 3] b) => (float[5, 3] y) { y = Concat<axis = 0>(a, b) }")
WEIGHTS = {
    "first": normal(8, 3, 3, 3) / 5,
    "bias": normal(8) / 5,
    "second": normal(8, 4, 3, 3) / 6,
    "matrix": normal(5, 8),
}
CNN = parsed(
    """(float[batch, 3, 12, 12] image) => (float[batch, 5] scores) {
        a = Conv<pads = [1, 1, 1, 1]>(image, first, bias)
        b = Relu(a)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        d = Conv<pads = [1, 1, 1, 1], group = 2>(c, second)
        e = Add(c, d)
        f = Relu(e)
        g = GlobalAveragePool(f)
        h = Flatten(g)
        scores = Gemm<transB = 1>(h, matrix)
    }""",
    **WEIGHTS,
)
FEED = {"image": normal(2, 3, 12, 12), "seed": normal(2, 5)}


@pytest.fixture(scope="module")
def backward():
    model = differentiate(CNN, ["image", *WEIGHTS], dims={"batch": 2})
    return compile_model(model, [FEED], precision="fast")


def test_a_cnns_gradients_are_near_float_and_the_same_on_every_backend(backward):
    on_fsim, on_tsim = run(backward, FEED), run(backward, FEED, Tsim)
    for name, expected in backward.float_outputs(FEED).items():
        assert cosine(on_fsim.outputs[name], expected) >= 0.98
        assert np.array_equal(on_fsim.outputs[name], on_tsim.outputs[name])
    assert backward.verify(FEED, on_fsim)
    assert [layer.precision for layer in on_fsim.layers if layer.runs].count("wide") == 3 * 3


@pytest.mark.parametrize("factor", [2.0**-60, 2.0**30])
def test_the_size_of_a_gradient_need_not_be_that_of_calibration(backward, factor):
    usual = run(backward, FEED).outputs
    scaled = run(backward, FEED | {"seed": FEED["seed"] * factor}).outputs
    for name in list(usual)[:-1]:
        assert np.array_equal(scaled[name] / factor, usual[name])


def test_it_is_saved_and_tuned_like_any_model(backward, tmp_path):
    backward.save(tmp_path / "model.vta")
    assert backward.verify(FEED, run(CompiledModel.load(tmp_path / "model.vta"), FEED))
    tasks = tuning_tasks(differentiate(CNN, ["image", *WEIGHTS], dims={"batch": 2}))
    assert len(tasks) >= 8 and {task.kind for task in tasks.values()} == {
        backward.operators[0].kind
    }


def test_auto_widens_the_forward_pass_if_its_rounding_switches_relus():
    text = "(float[8, 16] x) => (float[8, 16] y) { s = MatMul(x, w) t = Sub(s, b) y = Relu(t) }"
    feed, weights = {"x": normal(8, 16), "seed": normal(8, 16)}, normal(16, 16)
    for margin, expected in ((1, ["wide", "wide"]), (0.005, ["exact", "wide"])):
        near = feed["x"] @ weights + margin * np.sign(normal(8, 16))
        model = compile_model(differentiate(parsed(text, w=weights, b=near)), [feed])
        inference = run(model, feed)
        assert [layer.precision for layer in inference.layers if layer.runs] == expected
        assert cosine(inference.output, model.float_outputs(feed)["x.gradient"]) > 0.999
        tasks = tuning_tasks(differentiate(parsed(text, w=weights, b=near)), precision="auto")
        assert set(model.operators) <= set(tasks.values())


def test_weights_change_between_runs():
    trainable = differentiate(CNN, WEIGHTS, dims={"batch": 2}, trainable=True)
    model = compile_model(trainable, [FEED | WEIGHTS])
    assert [one.name for one in model.inputs] == ["image", *WEIGHTS, "seed"]
    feed = FEED | {name: 30 * normal(*weight.shape) for name, weight in WEIGHTS.items()}
    outputs = run(model, feed).outputs
    assert all(cosine(outputs[n], x) >= 0.98 for n, x in model.float_outputs(feed).items())


def test_the_example_learns_as_floats_do():
    on_vta, in_floats, step = train_digits.compare(steps=15)
    assert on_vta.losses[-1] < 0.7 * on_vta.losses[0]
    np.testing.assert_allclose(on_vta.losses, in_floats.losses, rtol=0.1)
    products = [x for x in step.layers if x.operator in ("Conv", "ConvTranspose", "Gemm", "MatMul")]
    assert {x.name for x in products} == {x.name for x in products if x.runs} != set()


def test_a_tensor_that_is_read_twice_sums_its_gradients_and_an_unread_one_has_zeros():
    model = parsed("(float[3] x, float[2] z) => (float[3] y) { s = Mul(x, x) y = Add(s, x) }")
    found = gradients(model, {"x": [1, 2, 3], "z": [1, 1], "seed": [1, 1, 2]})
    assert found["x.gradient"].tolist() == [3, 5, 14] and found["z.gradient"].tolist() == [0, 0]


@pytest.mark.parametrize("floor", ["Relu(h)", "Clip(h, zero)"])
def test_a_floor_stops_the_infinite_slope_of_a_root_of_zero(floor):
    text = f"(float[1, 2] x) => (float[1, 2] y) {{ h = MatMul(x, w) f = {floor} y = Sqrt(f) }}"
    model = parsed(text, w=np.eye(2, dtype=np.float32), zero=np.zeros((), np.float32))
    found = gradients(model, {"x": [[-4, 4]], "seed": [[1, 1]]})
    np.testing.assert_allclose(found["x.gradient"], [[0, 0.25]], atol=1e-3)


def test_equal_maxima_are_not_counted_twice():
    model = parsed(
        """(float[1, 1, 4] x) => (float[1, 1, 3] y) { y = MaxPool<kernel_shape = [2]>(x) }"""
    )
    found = gradients(model, {"x": [[[0, 5, 5, 5]]], "seed": [[[1, 2, 4]]]})
    assert found["x.gradient"].ravel().tolist() == [0, 3, 4, 0]


def test_half_precision_names_that_clash_and_second_derivatives():
    model = parsed(
        "(float16[2] seed) => (float16[2] y) { y = Pow(seed, three) }",
        three=np.array(3, np.float16),
    )
    twice = differentiate(differentiate(model), "seed")
    feed = {"seed": [1, 2], "seed.2": [1, 1], "seed.3": [1, 1]}
    assert run(compile_model(twice, [feed]), feed).output.tolist() == [6, 12]


def test_an_operator_without_a_rule_matters_only_on_the_gradients_path():
    model = parsed(
        """(float[3] x, float[3] z) => (float[3] y) {
            [odd] t = Atan(z)
            m, unread = Dropout(x)
            y = Mul(m, t)
        }"""
    )
    found = gradients(model, {"x": [1, 1, 1], "z": [0, 1, 2], "seed": [1, 1, 1]}, ["x", "t"])
    np.testing.assert_allclose(found["x.gradient"], np.arctan([0, 1, 2]), rtol=1e-6)
    with pytest.raises(ModelError, match=r"'Atan' \(node 'odd'\)"):
        differentiate(model)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("q = QuantizeLinear(x, one) y = DequantizeLinear(q, one)", "'QuantizeLinear'"),
        ('y = Resize<mode = "linear">(x, , twos)', "only the mode nearest"),
        (
            """s = ReduceSum<keepdims = 0>(x) c = Greater(s, one)
            y = If(c) <then_branch = a () => (float[2, 2] p) { p = Neg(x) },
                       else_branch = b () => (float[2, 2] q) { q = Abs(x) }>""",
            "'If'",
        ),
    ],
)
def test_a_gradient_is_never_lost_in_silence(body, message):
    constants = {"one": np.ones((), np.float32), "twos": np.float32([2, 2])}
    with pytest.raises(ModelError, match=message):
        differentiate(parsed(f"(float[2, 2] x) => (float[n, n] y) {{ {body} }}", **constants))


def test_a_weight_that_a_node_makes_cannot_be_trained():
    model = parsed("(float[2] x) => (float[2] y) { w = Neg(v) y = Mul(x, w) }", v=normal(2))
    with pytest.raises(InputError, match="'w' is made by a node"):
        differentiate(model, "w", trainable=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(JOIN, "join.onnx")
    cnn = copy.copy(CNN)
    onnx.helper.set_model_props(cnn, {"mean": "[0.5]", "std": "[0.25]"})
    onnx.save(cnn, "cnn.onnx")
    np.savez("ab.npz", a=normal(2, 3), b=normal(3, 3))
    pixels = np.random.default_rng(1).integers(0, 256, (3, 12, 12, 3), np.uint8)
    for at, picture in enumerate(pixels):
        Image.fromarray(picture).save(f"{at}.png")


def test_a_concatenations_gradients_are_exact(cli, folder):
    assert cli("gradient", "join.onnx", "ab.npz", "--out", "g.npz").code == 0
    with np.load("g.npz") as found:
        assert list(found) == ["a", "b"]
        assert np.array_equal(found["a"], np.ones((2, 3)))
        assert np.array_equal(found["b"], np.ones((3, 3)))
    np.save("seed.npy", seed := normal(5, 3))
    assert cli("gradient", "join.onnx", "ab.npz", "--seed", "seed.npy", "--out", "g.npz").code == 0
    with np.load("g.npz") as found:
        assert np.array_equal(found["a"], seed[:2]) and np.array_equal(found["b"], seed[2:])


def test_runs_are_joined_for_inputs_and_summed_for_weights_with_no_filler(cli, folder):
    pictures = ["0.png", "1.png", "2.png"]
    flags = ["--wrt", "image", "--wrt", "matrix", "--class", 3, "--precision", "exact"]
    files = ["--out", "g.npz", "--saliency", "s.png", "--save", "g.vta", "--json"]
    report = cli("gradient", "cnn.onnx", *pictures, "--dim", "batch=2", *flags, *files).json()
    assert report["cycles"] == sum(layer["cycles"] or 0 for layer in report["layers"]) > 0
    whole = cli("gradient", "cnn.onnx", *pictures, "--dim", "batch=3", *flags, "--out", "all.npz")
    again = cli("gradient", "g.vta", *pictures, "--class", 3, "--out", "again.npz")
    assert whole.code == again.code == 0
    found, expected, saved = (dict(np.load(f"{name}.npz")) for name in ("g", "all", "again"))
    for name in ("image", "matrix"):
        assert found[name].shape == expected[name].shape
        assert cosine(found[name], expected[name]) > 0.999
        assert np.array_equal(found[name], saved[name])
    assert found["matrix"].any(1).tolist() == [False, False, False, True, False]
    drawn = np.asarray(Image.open("s.png"), float)
    assert drawn.shape == (12, 36) and cosine(drawn[:, :12], abs(found["image"][0]).max(0)) > 0.99


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cnn.onnx 0.png --wrt matrx", "did you mean 'matrix'"),
        ("cnn.onnx 0.png --class 5", "choose from 0 to 4"),
        ("cnn.onnx 0.png --class -1", "choose from 0 to 4"),
        ("cnn.onnx 0.png --wrt matrix --saliency s.png", "needs an input that is a picture"),
        ("join.onnx ab.npz --seed 0.png", "not a .npy array"),
        ("join.onnx ab.npz --seed 0.png --class 1", "give one of them"),
        ("join.onnx ab.npz --out ab.npz", "ab.npz"),
    ],
)
def test_the_command_names_what_is_wrong(cli, folder, arguments, message):
    outcome = cli("gradient", *arguments.split())
    assert outcome.code == 1 and message in outcome.err
