"""Transformers on designs with `rows`, against onnxruntime, NumPy's integers and the RTL."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.designs import BATCHED_ROWS, PLUS, ROWS, SMALL_ROWS
from tests.support.networks import Net, placed, relative_error, run_onnxruntime, small_resnet
from tests.support.random_encoders import random_encoder
from vtasim.check import check
from vtasim.errors import InputError, ModelError
from vtasim.fsim import Fsim
from vtasim.graph import AccuracyError, CompiledModel, Network, compile_model, ir
from vtasim.graph.reference import interpreter
from vtasim.isa import Config
from vtasim.tsim import Tsim

F = np.float32
pytestmark = pytest.mark.filterwarnings("ignore::vtasim.graph.AccuracyWarning")
TOLERANCES = {"int8": 0.07, "int16": 0.04, "exact": 0.005}


def run(model, feed, device=None):
    with device or Fsim(model.config, interleave=1) as opened, model.open(opened) as session:
        inference = session.run(feed)
    assert model.verify(feed, inference)
    return inference


def error(onnx_model, feed, outputs):
    return max(map(relative_error, outputs.values(), run_onnxruntime(onnx_model, feed)))


def unrounded(graph, feed):
    """This is how a saved model judges a run."""
    found = interpreter.some(
        graph, feed, graph.outputs.values(), lambda *given: interpreter.evaluate(*given, False)
    )
    return {public: found[name] for public, name in graph.outputs.items()}


def fast(onnx_model, feeds, config=ROWS, precision="int8"):
    return compile_model(onnx_model, feeds, config, precision="fast", pins={"*": precision})


@pytest.mark.filterwarnings("ignore:pinning")
@pytest.mark.parametrize("seed", range(27))
def test_a_random_encoder(seed, tmp_path):
    (onnx_model, (feed, *samples)), precision = random_encoder(seed), [*TOLERANCES][seed // 3 % 3]
    compiled = fast(onnx_model, samples, (ROWS, BATCHED_ROWS, SMALL_ROWS)[seed % 3], precision)
    compiled.save(tmp_path / "model.vta")
    loaded = CompiledModel.load(tmp_path / "model.vta")
    inference = run(loaded, feed)
    assert compiled.verify(feed, inference)
    assert error(onnx_model, feed, inference.outputs) < TOLERANCES[precision]
    assert not placed(inference, "vta+host")
    assert not any("MatMul" in operator for operator in placed(inference, "host"))
    assert not any(check(program).findings for program in compiled.programs.values())
    assert max(layer.error for layer in compiled.accuracy([feed]).layers) < TOLERANCES[precision]
    assert error(onnx_model, feed, unrounded(loaded._graph, feed)) < TOLERANCES[precision]


def attention(net, x, mask=None, width=32):
    queries, keys, values = (net.MatMul(x, net.normal(width, 32, spread=0.2)) for _ in range(3))
    scores = net.Mul(net.MatMul(queries, net.Transpose(keys, perm=[0, 2, 1])), F(0.2))
    return net.MatMul(net.Softmax(net.Add(scores, mask) if mask else scores), values)


def block(net, x, mask=None):
    def norm(y):
        return net.LayerNormalization(y, 1 + net.normal(32, spread=0.1), epsilon=1e-12)

    x = net.Add(x, net.MatMul(attention(net, norm(x), mask), net.normal(32, 32, spread=0.1)))
    hidden = net.Gelu(net.MatMul(norm(x), net.normal(32, 64, spread=0.2), name="up"))
    return norm(net.Add(x, net.MatMul(hidden, net.normal(64, 32, spread=0.1))))


def encoder(tokens=21):
    net = Net(opset=20)
    model = net.model(block(net, net.input(1, tokens, 32)))
    return model, [{"x0": net.normal(1, tokens, 32)} for _ in range(9)]


@pytest.mark.filterwarnings("ignore:pinning")
@pytest.mark.parametrize("precision", TOLERANCES)
def test_an_encoder_is_one_launch_that_is_exact_on_the_rtl_in_the_models_cycles(precision):
    onnx_model, (feed, *samples) = encoder()
    compiled = fast(onnx_model, samples, precision=precision)
    inference = run(compiled, feed, Tsim(ROWS))
    assert inference.launches == 1 and not placed(inference, "host")
    assert inference.cycles == compiled.profile().cycles


def test_rows_of_very_different_sizes_each_keep_their_precision():
    net = Net(opset=20)
    x = net.input(1, 8, 32)
    hidden = net.Relu(net.MatMul(x, net.normal(32, 32)))
    product = net.MatMul(hidden, net.normal(32, 32))
    model = net.model(product, net.LayerNormalization(product, np.ones(32, F)))
    sizes = np.geomspace(1, 50, 8, dtype=F)[:, None]
    feed, *samples = ({x: net.normal(1, 8, 32) * sizes} for _ in range(9))
    ours, floats = run(fast(model, samples), feed).output, run_onnxruntime(model, feed)[0]
    assert max(map(relative_error, ours[0], floats[0])) < 0.04


@pytest.mark.filterwarnings("ignore:pinning")
@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_deep_layer_whose_terms_all_agree_does_not_overflow(precision):
    net = Net(opset=20)
    x = net.LayerNormalization(net.input(1, 2, 16), np.ones(16, F))
    hidden = net.Tanh(net.Add(net.MatMul(x, net.normal(16, 4096, spread=0.1)), F(3)))
    model = net.model(net.MatMul(hidden, np.ones((4096, 16), F)))
    inference = run(fast(model, [net.feed], precision=precision), net.feed)
    assert inference.launches == 1 and error(model, net.feed, inference.outputs) < 0.01


def left_padded(fill):
    """The first two queries see no key. Where the two masks meet, they add up."""
    with np.errstate(over="ignore"):
        return np.triu(np.full((1, 6, 6), fill, F), 1) + np.where(np.arange(6) < 2, F(fill), F(0))


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("spelling", "mask"),
    [
        *(("plain", left_padded(fill)) for fill in (np.finfo(F).min, -1e9, -1e4)),
        *(("guarded", left_padded(fill)) for fill in (np.finfo(F).min, -np.inf)),
        ("fused", left_padded(-np.inf)),
        ("fused", left_padded(-1) == 0),
        ("plain", 500 + np.eye(6, dtype=F)[None] * np.arange(0, 600, 100, dtype=F)),
    ],
)
def test_a_mask_unlike_calibrations_gives_what_floats_do(spelling, mask, is_constant):
    net = Net(opset=23)
    x = net.input(1, 6, 32)
    given = net.Identity(mask) if is_constant else net.input(values=np.ones_like(mask))
    operands = [net.Add(net.MatMul(x, net.normal(32, 32, spread=0.2)), F(m)) for m in (0, 0, 5)]
    if spelling == "fused":
        y = net.Attention(*operands, net.Squeeze(given, [0]), q_num_heads=2, kv_num_heads=2)
    else:
        scores = net.MatMul(operands[0], net.Transpose(operands[1], perm=[0, 2, 1]))
        shares = net.Softmax(net.Add(net.Mul(scores, F(0.2)), given))
        shares = net.Where(net.IsNaN(shares), F(0), shares) if spelling == "guarded" else shares
        y = net.MatMul(shares, operands[2])
    model = net.model(net.MatMul(y, net.normal(32, 32)))
    feed, *samples = (net.feed | {x: net.normal(1, 6, 32)} for _ in range(9))
    feed |= {} if is_constant else {given: mask}
    compiled = fast(model, samples)
    inference = run(compiled, feed)
    assert inference.launches == 1 and "Softmax" in "".join(placed(inference, "vta"))
    assert error(model, feed, compiled.float_outputs(feed)) < 1e-3
    assert error(model, feed, inference.outputs) < 0.02
    assert error(model, feed, unrounded(compiled._graph, feed)) < 0.02


def test_a_mask_that_makes_the_models_softmax_nan_is_refused():
    net = Net(opset=20)
    model = net.model(attention(net, net.input(1, 6, 32), net.input(1, 6, 6)))
    with pytest.raises(InputError, match="NaN"):
        run(fast(model, [net.feed]), net.feed | {"x1": left_padded(-np.inf)})


def test_a_class_token_of_zeros_is_not_lost_in_the_rounding_of_a_bias():
    net = Net(opset=20)
    x = net.conv(net.input(1, 3, 8, 8), 3, 32, 4, strides=[4, 4], pads=[0] * 4)
    x = net.Transpose(net.Reshape(x, [1, 32, 4]), perm=[0, 2, 1])
    x = net.Add(net.Concat(np.zeros((1, 1, 32), F), x, axis=1), np.zeros((1, 5, 32), F))
    model = net.model(block(net, x))
    feed, *samples = ({"x0": net.normal(1, 3, 8, 8)} for _ in range(9))
    inference = run(fast(model, samples), feed)
    assert inference.launches == 1 and error(model, feed, inference.outputs) < 0.05


def test_a_classifier_after_an_encoder_has_room_beyond_calibration():
    net = Net(opset=20)
    first = net.Gather(block(net, net.input(1, 9, 32)), 0, axis=1)
    model = net.model(net.dense(first, 32, 3))
    sample, *feeds = ({"x0": net.normal(1, 9, 32)} for _ in range(9))
    compiled = fast(model, [sample, feeds.pop()])
    ours = np.concatenate([run(compiled, feed).output for feed in feeds])
    assert relative_error(ours, np.concatenate([run_onnxruntime(model, f)[0] for f in feeds])) < 0.1


def test_auto_widens_on_the_device_and_only_then_goes_to_the_host():
    onnx_model, samples = encoder()
    seen = []
    for tolerance in (0.05, 0.003, 0.0001):
        compiled = compile_model(onnx_model, samples, ROWS, tolerance=tolerance)
        inference = run(compiled, samples[0])
        assert compiled.accuracy(samples, layers=False).outputs[0].error <= tolerance
        products = (layer for layer in inference.layers if "MatMul" in layer.operator)
        seen.append((inference.launches == 1, {layer.precision for layer in products} == {"int8"}))
    assert seen == [(True, True), (True, False), (False, False)]


def test_an_input_that_saturates_sixteen_bits_is_refused_also_once_saved(tmp_path):
    net = Net(opset=20)
    x = net.input(1, 9, 32)
    model = net.model(block(net, x))
    feed, *samples = ({x: net.normal(1, 9, 32)} for _ in range(9))
    compiled = compile_model(model, samples, ROWS)
    compiled.save(tmp_path / "model.vta")
    for one in (compiled, CompiledModel.load(tmp_path / "model.vta")):
        assert run(one, {x: 2 * feed[x]}).launches == 1
        with pytest.raises(AccuracyError, match="saturates"):
            run(one, {x: 300 * feed[x]})


def test_a_model_of_few_samples_stays_on_the_device_when_it_is_saved(tmp_path):
    onnx_model, (feed, sample, *_) = encoder()
    compile_model(onnx_model, [sample], ROWS).save(tmp_path / "model.vta")
    inference = run(CompiledModel.load(tmp_path / "model.vta"), feed)
    assert inference.launches == 1 and error(onnx_model, feed, inference.outputs) < 0.05


@pytest.mark.parametrize(
    "name", ["1x16_i8w8a32_12_10_12_9+rows", "16x8_i8w8a32_15_16_14_17+plus+rows"]
)
def test_what_a_design_cannot_hold_runs_on_the_host_with_the_same_integers(name):
    onnx_model, (feed, *samples) = encoder(tokens=150)
    inference = run(fast(onnx_model, samples, Config.load(name)), feed)
    assert any("Softmax" in operator for operator in placed(inference, "host"))
    assert np.array_equal(inference.output, fast(onnx_model, samples).reference(feed).popitem()[1])


def test_any_layer_can_be_pinned_to_the_host():
    onnx_model, (feed, *samples) = encoder()
    layers = run(fast(onnx_model, samples), feed).layers
    for name in {layer.name for layer in layers if layer.placement == "vta"}:
        pinned = compile_model(onnx_model, samples, ROWS, precision="fast", pins={name: "host"})
        inference = run(pinned, feed)
        assert error(onnx_model, feed, inference.outputs) < 0.05
        assert "host" in {layer.placement for layer in inference.layers if layer.name == name}


def test_an_activation_that_no_table_can_follow_stays_in_floats():
    net = Net(opset=20)
    x = net.LayerNormalization(net.input(1, 9, 32), np.ones(32, F))
    root = net.Pow(net.Abs(net.MatMul(x, net.normal(32, 32))), F(0.1))
    model = net.model(net.MatMul(root, net.normal(32, 32)))
    inference = run(fast(model, [net.feed]), net.feed)
    assert "cannot follow" in reason_for("Pow", inference)
    assert error(model, net.feed, inference.outputs) < 0.05


def reason_for(operator, inference):
    (reason,) = {layer.reason for layer in inference.layers if layer.operator == operator}
    return reason


def test_the_table_says_why_rows_leaves_attention_to_the_host():
    onnx_model, (feed, *samples) = encoder()
    layers = run(fast(onnx_model, samples), feed).layers
    mix = [layer.name for layer in layers if "MatMul" in layer.operator][-4]
    pinned = compile_model(onnx_model, samples, ROWS, pins={mix: "host"})
    assert "only together" in reason_for("MatMul+Softmax", run(pinned, feed))
    exact = compile_model(onnx_model, samples, ROWS, precision="exact")
    assert "too few" in reason_for("Softmax", run(exact, feed))


def test_a_pin_of_a_softmax_that_has_joined_its_product_is_not_ignored():
    net = Net(opset=20)
    model = net.model(attention(net, net.input(1, 6, 32), net.input(1, 6, 6)))
    with pytest.raises(InputError, match="no layer"):
        compile_model(model, [net.feed], ROWS, pins={"softmax*": "host"})


def test_a_pin_that_only_rows_knows_is_not_disowned_when_the_promise_fails():
    net = Net(opset=20)
    parts = net.Split(
        net.MatMul(net.input(1, 6, 8), net.normal(8, 24), name="all"),
        axis=2,
        outputs=3,
        num_outputs=3,
    )
    scores = net.MatMul(parts[0], net.Transpose(parts[1], perm=[0, 2, 1]))
    model = net.model(net.MatMul(net.Softmax(scores), parts[2]))
    with pytest.raises(AccuracyError):
        compile_model(model, [net.feed], ROWS, tolerance=1e-4, pins={"all.keys": "int8"})


def test_a_damaged_node_is_named():
    onnx_model, (feed, *samples) = encoder()
    graph = fast(onnx_model, samples)._graph
    damaged = (replace(n, operand_bytes=1) if isinstance(n, ir.Mix) else n for n in graph.nodes)
    with pytest.raises(ModelError, match="is malformed"):
        unrounded(graph.with_nodes(damaged), feed)


def test_a_cnn_is_compiled_as_it_is_without_rows():
    net = Net()
    model = net.model(small_resnet(net))
    designs = PLUS, PLUS.with_extensions("plus", "rows")
    plain, ours = (compile_model(model, [net.feed], one, precision="fast") for one in designs)
    assert not any(isinstance(node, ir.RowNode) for node in ours._graph.nodes)
    assert np.array_equal(run(ours, net.feed).output, run(plain, net.feed).output)


def test_vit_tiny_meets_its_goals():
    profile = Network("vit_tiny").profile(ROWS)
    assert profile.cycles <= 7_000_000 and profile.launches <= 2 and profile.host_seconds <= 0.015
