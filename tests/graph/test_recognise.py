"""The pass `recognise`: each spelling of a transformer, and near misses, against onnxruntime."""

import dataclasses
from collections import Counter

import numpy as np
import pytest

from tests.support.designs import ROWS
from tests.support.networks import Net, run_onnxruntime
from vtasim.graph import ir
from vtasim.graph.compilation import imported
from vtasim.graph.frontend.onnx_file import OnnxModel
from vtasim.graph.ir.passes import run_passes
from vtasim.graph.quantise.find_curves import find_curves
from vtasim.graph.quantise.passes import PASSES, calibrated
from vtasim.graph.quantise.recognise import recognise
from vtasim.graph.reference import interpreter
from vtasim.isa import Config

SAMPLES, TOKENS, HEADS, WIDTH = 2, 5, 4, 3
CHANNELS = HEADS * WIDTH
SHAPE = SAMPLES, TOKENS, CHANNELS
MS = {"domain": "com.microsoft"}
IS_TOKEN = np.arange(TOKENS) < np.array([[TOKENS], [3]])
LOWEST = np.finfo(np.float32).min
f = np.float32


def job_of(model, config=ROWS, mode="fast"):
    source = OnnxModel(model)
    return imported(source, source.inputs, mode, config)


def before(model, **options):
    return run_passes(PASSES[: PASSES.index(recognise)], job_of(model, **options))


def recognised(net, *outputs):
    """The graph after the pass, once it is known to give onnxruntime's answer."""
    model = net.model(*outputs)
    graph = run_passes([recognise], before(model)).graph
    results = interpreter.run(graph, net.feed).values()
    for found, expected in zip(results, run_onnxruntime(model, net.feed), strict=True):
        assert found.shape == expected.shape and np.isfinite(expected).all()
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())
    return graph


def kinds(graph):
    return Counter(getattr(node, "form", type(node).__name__) for node in graph.nodes)


def every(kind, graph):
    return [node for node in graph.nodes if isinstance(node, kind)]


def is_direct(graph):
    """Whether attention reads three layers of its own, and a layer reads it."""
    (scores,), (mix,), readers = every(ir.Scores, graph), every(ir.Mix, graph), graph.readers()
    layers = {node.output for node in every(ir.Product, graph)}
    is_own = [x in layers and len(readers[x]) == 1 for x in (*scores.inputs[:2], mix.inputs[1])]
    return all(is_own) and all(map(ir.has_kernel, readers[mix.output]))


def linear(net, x, inputs=CHANNELS, outputs=CHANNELS):
    return net.linear(x, inputs, outputs, bias=1)


def layer_norm(net, x):
    return net.LayerNormalization(x, *net.normal(2, CHANNELS))


def by_head(net, x, order=(0, 2, 1, 3), heads=HEADS):
    return net.by_head(x, heads, order)


def attention(net, x, masked=lambda logits: logits, softmax=None, order=(0, 2, 1, 3)):
    queries, values = by_head(net, linear(net, x)), by_head(net, linear(net, x))
    logits = net.Div(net.MatMul(queries, by_head(net, linear(net, x), (0, 2, 3, 1))), f(2))
    shares = (softmax or net.Softmax)(masked(logits))
    return linear(net, net.heads_joined(net.MatMul(shares, values), order))


def spelt_norm(net, x, spelling, axis=-1, power=2, epsilon=0.1):
    def mean(x):
        if spelling == "tensorflow":
            return net.GlobalAveragePool(x)
        return net.ReduceMean(x, axes=[axis])

    gain, bias = net.normal(2, CHANNELS)
    centre = mean(x)
    centred = x if spelling.startswith("rms") else net.Sub(x, centre)
    square = net.Mul(centred, centred) if "product" in spelling else net.Pow(centred, f(power))
    variance = net.Add(f(epsilon), mean(square))
    root = net.Sqrt(variance)
    if spelling == "tensorflow":
        factor = net.Mul(net.Reciprocal(root), gain)
        return net.Add(net.Mul(x, factor), net.Sub(bias, net.Mul(centre, factor)))
    result = {
        "twice": lambda: net.Div(net.Sub(x, mean(x)), root),
        "uncentred": lambda: net.Div(x, root),
        "rms": lambda: net.Mul(x, net.Div(f(1), root)),
        "rms product": lambda: net.Mul(net.Reciprocal(root), x),
        "power": lambda: net.Mul(centred, net.Pow(variance, f(-0.5))),
    }.get(spelling, lambda: net.Div(centred, root))()
    return net.Add(net.Mul(gain, result), bias)


@pytest.mark.parametrize(
    "spelling", ["plain", "product", "twice", "power", "tensorflow", "rms", "rms product"]
)
def test_a_norm_in_pieces_is_one_node(spelling):
    net = Net()
    (norm,) = recognised(net, spelt_norm(net, net.input(*SHAPE), spelling)).nodes
    assert norm.centres != spelling.startswith("rms") and norm.epsilon == f(0.1)
    assert norm.gain.dtype == norm.bias.dtype == np.float32


@pytest.mark.parametrize(
    "miss",
    [{"axis": 1}, {"power": 4}, {"epsilon": [[0.1]] * 4 + [[0.2]]}, {"spelling": "uncentred"}],
)
def test_what_is_nearly_a_norm_stays(miss):
    net = Net()
    y = spelt_norm(net, net.input(*SHAPE), **{"spelling": "plain"} | miss)
    assert not kinds(recognised(net, y))["Norm"]


def test_fused_norms():
    net = Net(23)
    x, gain = net.input(*SHAPE), net.normal(CHANNELS)
    graph = recognised(
        net,
        net.RMSNormalization(x, gain, epsilon=0.5),
        net.SimplifiedLayerNormalization(x, gain),
        net.LayerNormalization(x, net.input(CHANNELS)),
        *net.LayerNormalization(x, gain, gain, axis=2, outputs=2),
        net.LayerNormalization(x, net.normal(TOKENS, CHANNELS), axis=1),
    )
    assert [norm.centres for norm in every(ir.Norm, graph)] == [False, False, True, True]


@pytest.mark.parametrize("kind", ["", "Simplified"])
@pytest.mark.parametrize("turn", [1, -1])
def test_a_fused_sum_and_norm_gives_its_bias_to_the_layer(kind, turn):
    net = Net()
    x = net.input(*SHAPE)
    terms, vectors = (linear(net, x), x)[::turn], net.normal(2 if kind else 3, CHANNELS)
    y, *_, total = getattr(net, f"Skip{kind}LayerNormalization")(*terms, *vectors, outputs=4, **MS)
    assert kinds(recognised(net, y, total)) == {"dense": 1, "Elementwise": 1, "Norm": 1}


def test_a_gain_goes_into_the_readers_only_if_all_are_layers():
    net = Net()
    first = layer_norm(net, net.input(*SHAPE))
    second = layer_norm(net, net.Add(linear(net, first), linear(net, first)))
    third = layer_norm(net, net.Add(second, linear(net, second)))
    graph = recognised(net, linear(net, third), third)
    assert [norm.gain is None for norm in every(ir.Norm, graph)] == [True, False, False]


def test_attention_leaves_no_move_and_keeps_its_layers_names():
    net = Net()
    graph = recognised(net, attention(net, net.input(*SHAPE)))
    assert kinds(graph) == {"dense": 4, "Scores": 1, "Mix": 1} and is_direct(graph)
    (scores,) = every(ir.Scores, graph)
    assert (scores.heads, scores.scale, scores.label) == (HEADS, 0.5, "MatMul+Softmax")
    assert {node.name for node in graph.nodes} == {
        n.name for n in net.nodes if n.op_type == "MatMul"
    }


def padding(net):
    return net.Reshape(net.input(values=IS_TOKEN), [SAMPLES, 1, 1, TOKENS])


def additive(net, fill=LOWEST):
    return net.Where(padding(net), f(0), f(fill))


CAUSAL = np.tri(TOKENS, dtype=bool)
#: By name, what is done to the logits, and for how many heads the mask must then have keys.
MASKS = {
    "added": (lambda net, x: net.Add(additive(net), x), 1),
    "subtracted": (lambda net, x: net.Sub(x, additive(net, 1e4)), 1),
    "kept": (lambda net, x: net.Where(padding(net), x, f(-np.inf)), 1),
    "filled": (lambda net, x: net.Where(net.Not(padding(net)), f(-1e4), x), 1),
    "all filled": (lambda net, x: net.Where(net.And(padding(net), ~CAUSAL), x, f(-1e4)), 1),
    "causal": (lambda net, x: net.Add(net.Where(CAUSAL, x, LOWEST), additive(net)), 1),
    "floored": (lambda net, x: net.Max(net.Add(x, additive(net, -np.inf)), LOWEST), 1),
    "scaled": (lambda net, x: net.Mul(net.Add(x, net.input(TOKENS)), f(3)), 1),
    "repeated": (lambda net, x: net.Add(x, net.Tile(additive(net), [1, HEADS, TOKENS, 1])), 1),
    "picked": (lambda net, x: net.Add(x, net.Slice(net.input(9, 9), [1, 2], [6, 7])), 1),
    "by head": (lambda net, x: net.Add(net.Add(x, net.normal(HEADS, 5, 5)), additive(net)), HEADS),
    "computed": (lambda net, x: net.Add(x, net.input(SAMPLES, HEADS, 1, TOKENS)), HEADS),
    "zeros": (lambda net, x: net.Add(x, np.zeros((TOKENS, TOKENS), f)), 0),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks_become_one_that_is_added(name):
    net, (masked, heads) = Net(), MASKS[name]
    graph = recognised(net, attention(net, net.input(*SHAPE), lambda x: masked(net, x)))
    (scores,) = every(ir.Scores, graph)
    wanted = [(SAMPLES, TOKENS, heads * TOKENS)] if heads else []
    assert [*map(graph.shape, scores.inputs[2:3])] == wanted and is_direct(graph)


def test_layers_that_each_make_the_same_mask_share_one():
    net = Net()
    x, is_token = net.input(*SHAPE), padding(net)
    for fill in (LOWEST, LOWEST, -2):
        mask = net.Where(is_token, f(0), f(fill))
        x = attention(net, x, lambda logits, mask=mask: net.Add(logits, mask))
    first, second, third = (node.inputs[2] for node in every(ir.Scores, recognised(net, x)))
    assert first == second != third


def test_a_guard_against_nan_gives_zeros_where_no_key_is_seen():
    def guarded(logits):
        shares = net.Softmax(logits)
        shares = net.Where(net.IsNaN(shares), f(0), shares)
        return net.Dropout(net.Cast(shares, to=1))

    net = Net()
    x = net.input(*SHAPE)
    y = attention(net, x, lambda y: net.Add(y, additive(net, -np.inf)), guarded)
    net.feed["x1"] = IS_TOKEN & [[True], [False]]
    assert is_direct(recognised(net, y))


@pytest.mark.parametrize(
    "softmax",
    [
        lambda net, x: net.Softmax(x, axis=2),
        lambda net, x: net.Softmax(x) if net.opset < 13 else net.LogSoftmax(x),
        lambda net, x: net.Softmax(net.Transpose(x, perm=(0, 1, 3, 2)), axis=3),
        lambda net, x: net.Softmax(net.Where(CAUSAL, x, f(-1)), axis=3),
        lambda net, x: net.Softmax(net.Mul(x, net.normal(TOKENS)), axis=3),
        lambda net, x: net.Softmax(net.Sub(net.normal(TOKENS), x), axis=3),
        lambda net, x: net.Mul(net.Softmax(x, axis=3), net.normal(HEADS, 1, 1)),
    ],
)
@pytest.mark.parametrize("opset", [11, 17])
def test_what_is_nearly_attention_stays(softmax, opset):
    net = Net(opset)
    y = attention(net, net.input(*SHAPE), softmax=lambda x: softmax(net, x))
    assert not kinds(recognised(net, y))["Scores"]


@pytest.mark.parametrize(
    ("scoring", "mixing"),
    [("b i h d, b j h d -> b h i j", "bhij,bjhd->bihd"), ("aecd,abcd->acbe", "acbe,aecd->abcd")],
)
def test_attention_in_einsums(scoring, mixing):
    net = Net()
    x = net.input(*SHAPE)
    first, second, values = (
        net.Einsum(x, net.normal(CHANNELS, HEADS, WIDTH, spread=0.3), equation="abc,cde->abde")
        for _ in range(3)
    )
    shares = net.Softmax(net.Einsum(first, second, equation=scoring))
    mixed = net.Einsum(shares, values, equation=mixing)
    y = net.Einsum(mixed, net.normal(HEADS, WIDTH, CHANNELS), equation="abcd,cde->abe")
    assert is_direct(recognised(net, y))


@pytest.mark.parametrize(
    "equation", ["ii,ij->j", "ij,jk->k", "ij,kj", "...j,jk->...k", "ij,jk,kl->il", "ij,kj->ik "]
)
def test_other_einsums_keep_their_meaning(equation):
    net = Net()
    x = layer_norm(net, net.input(CHANNELS, CHANNELS))
    others = (
        net.input(CHANNELS, 1 if equation[-1] == " " else CHANNELS) for _ in equation.split(",")[1:]
    )
    assert kinds(recognised(net, net.Einsum(x, *others, equation=equation)))["Host"] == 1


def test_heads_that_are_joined_in_another_order_keep_their_moves():
    net = Net()
    graph = recognised(net, attention(net, net.input(*SHAPE), order=(0, 2, 3, 1)))
    assert kinds(graph)["Mix"] and not is_direct(graph)


def test_whatever_else_reads_the_pieces_still_gets_them():
    net = Net()
    y = attention(net, layer_norm(net, net.input(*SHAPE)))
    assert kinds(recognised(net, *(node.output[0] for node in net.nodes[:-1]), y))["Scores"] == 1


@pytest.mark.parametrize("cut", ["Gather", "Split", "interleaved"])
def test_a_packed_layer_is_sliced(cut):
    net = Net()
    packed = linear(net, net.input(*SHAPE), outputs=3 * CHANNELS)
    if cut == "Split":
        parts = [by_head(net, x) for x in net.Split(packed, axis=2, outputs=3)]
    else:
        sizes, order = [3, HEADS, WIDTH], (2, 0, 3, 1, 4)
        if cut == "interleaved":
            sizes, order = [WIDTH, HEADS, 3], (4, 0, 3, 1, 2)
        packed = net.Transpose(net.Reshape(packed, [0, 0, *sizes]), perm=order)
        parts = [net.Gather(packed, at) for at in range(3)]
    keys = net.Mul(net.Transpose(parts[1], perm=(0, 1, 3, 2)), f(0.5))
    shares = net.Softmax(net.MatMul(net.Mul(f(0.5), parts[0]), keys))
    graph = recognised(net, linear(net, net.heads_joined(net.MatMul(shares, parts[2]))))
    assert kinds(graph) == {"dense": 4, "Scores": 1, "Mix": 1} and is_direct(graph)
    assert len({node.name for node in graph.nodes}) == len(graph.nodes)


def test_shared_heads_other_tokens_and_another_width():
    net = Net()
    x, memory = net.input(*SHAPE), net.input(SAMPLES, 7, CHANNELS)
    keys = by_head(net, linear(net, memory, outputs=WIDTH), (0, 2, 3, 1), heads=1)
    values = net.Unsqueeze(by_head(net, linear(net, memory), heads=2), [2])
    values = net.Reshape(net.Expand(values, [SAMPLES, 2, 2, 7, 6]), [SAMPLES, HEADS, 7, 6])
    shares = net.Softmax(net.MatMul(by_head(net, linear(net, x)), keys))
    graph = recognised(net, linear(net, net.heads_joined(net.MatMul(shares, values)), HEADS * 6))
    assert kinds(graph) == {"dense": 4, "Scores": 1, "Mix": 1}


def test_attention_on_tensors_that_no_layer_gives():
    net = Net()
    queries, keys = net.input(SAMPLES, HEADS, TOKENS, WIDTH), net.input(HEADS, WIDTH, 7)
    values = net.Mul(net.input(SAMPLES, HEADS, 7, 2), f(3))
    graph = recognised(net, net.MatMul(net.Softmax(net.MatMul(queries, keys)), values))
    assert every(ir.Mix, graph)[0].heads == HEADS and not kinds(graph)["matmul"]


@pytest.mark.parametrize("is_batch_first", [True, False])
def test_pytorchs_encoder_has_moves_only_at_its_ends(is_batch_first):
    def gemm(x, inputs=CHANNELS, outputs=CHANNELS):
        return net.dense(net.Reshape(x, [-1, inputs]), inputs, outputs)

    def heads(x, order):
        return net.Transpose(net.Reshape(gemm(x), [TOKENS, -1, WIDTH]), perm=order)

    def turned(x):
        return net.Transpose(x, perm=(1, 0, 2)) if is_batch_first else x

    net = Net(20)
    shape = SHAPE if is_batch_first else (TOKENS, SAMPLES, CHANNELS)
    x = net.Add(net.input(*shape), net.normal(shape[1], CHANNELS))
    mask = net.Reshape(net.Tile(additive(net), [1, HEADS, 1, 1]), [-1, 1, TOKENS])
    for _ in range(2):
        y = turned(layer_norm(net, x))
        shares = net.Softmax(net.Add(net.MatMul(heads(y, (1, 0, 2)), heads(y, (1, 2, 0))), mask))
        y = net.Transpose(net.MatMul(shares, heads(y, (1, 0, 2))), perm=(1, 0, 2))
        x = net.Add(x, turned(net.Reshape(gemm(y), [TOKENS, SAMPLES, CHANNELS])))
        y = net.Reshape(gemm(net.Gelu(gemm(layer_norm(net, x), outputs=8)), inputs=8), shape)
        x = net.Add(x, net.Mul(net.Add(y, net.normal(CHANNELS)), net.normal(CHANNELS)))
    graph = recognised(net, x)
    moves = [node for node in every(ir.Move, graph) if CHANNELS in graph.shape(node.output)]
    assert len(moves) == (0 if is_batch_first else 2)
    assert kinds(graph)["Elementwise"] == 8 and kinds(graph)["dense"] == 12
    assert {graph.shape(node.inputs[2]) for node in every(ir.Scores, graph)} == {(2, 5, 5)}


def test_a_packed_gate_is_two_layers():
    net = Net()
    packed = linear(net, layer_norm(net, net.input(*SHAPE)), outputs=2 * CHANNELS)
    gate, x = net.Split(packed, axis=-1, outputs=2)
    graph = recognised(net, linear(net, net.Mul(net.Relu(gate), x)))
    assert kinds(graph) == {"Norm": 1, "dense": 3, "Elementwise": 2}


def tanh_gelu(net, x):
    inner = net.Mul(net.Add(x, net.Mul(net.Pow(x, 3), f(0.044715))), f(0.7978846))
    return net.Mul(net.Mul(x, f(0.5)), net.Add(net.Tanh(inner), f(1)))


@pytest.mark.parametrize(
    "activation",
    [
        tanh_gelu,
        lambda net, x: net.Mul(x, net.Add(net.Erf(net.Div(x, f(2**0.5))), f(1))),
        lambda net, x: net.Mul(x, net.Sigmoid(net.Mul(x, f(1.702)))),
        lambda net, x: net.Gelu(x, approximate="tanh"),
        lambda net, x: net.BiasGelu(x, net.normal(CHANNELS), **MS),
        lambda net, x: net.FastGelu(x, net.normal(CHANNELS), **MS),
        lambda net, x: net.QuickGelu(x, alpha=1.5, **MS),
    ],
)
def test_an_activation_is_left_as_one_curve(activation):
    net = Net(20)
    x = net.dense(net.Reshape(layer_norm(net, net.input(*SHAPE)), [-1, CHANNELS]), *[CHANNELS] * 2)
    y = linear(net, net.Reshape(activation(net, x), SHAPE))
    recognised(net, y)
    job = calibrated(job_of(net.model(y)), {}, [net.feed])
    job = job.with_nodes(dataclasses.replace(n, precision=ir.INT8) for n in job.graph.nodes)
    _, _, curve, _ = find_curves(job).graph.nodes
    assert ir.does(curve, "curve")


def embedded(net, lead, stride=4, has_registers=False):
    x = net.conv(net.input(SAMPLES, 3, 8, 13), 3, CHANNELS, 4, strides=[stride] * 2, pads=[0] * 4)
    x = net.Transpose(net.Reshape(x, [0, 0, -1]), perm=(0, 2, 1))
    tokens = lead + (6 if stride == 4 else 15)
    if lead:
        x = net.Concat(net.Expand(net.normal(lead, CHANNELS), [SAMPLES, 1, 1]), x, axis=1)
    x = net.Add(x, net.normal(tokens, CHANNELS))
    if has_registers:
        first, rest = net.Split(x, [1, tokens - 1], axis=1, outputs=2)
        x = net.Concat(first, net.normal(SAMPLES, 3, CHANNELS), rest, axis=1)
    return x


@pytest.mark.parametrize(("lead", "has_registers"), [(0, False), (2, False), (1, True)])
def test_a_patch_embedding_is_a_dense_layer(lead, has_registers):
    net = Net()
    graph = recognised(net, layer_norm(net, embedded(net, lead, has_registers=has_registers)))
    cut, layer, add, _ = graph.nodes
    assert cut.how == ir.Patches((4, 4), lead + 3 * has_registers) and layer.form == "dense"
    assert graph.shape(add.inputs[1]) == graph.shape(add.output)


@pytest.mark.parametrize("miss", ["overlaps", "token last", "no norm"])
def test_what_is_nearly_a_patch_embedding_stays(miss):
    net = Net()
    x = embedded(net, 0, stride=2 if miss == "overlaps" else 4)
    if miss == "token last":
        x = net.Concat(x, net.normal(SAMPLES, 1, CHANNELS), axis=1)
    assert kinds(recognised(net, layer_norm(net, net.Relu(x) if miss == "no norm" else x)))["conv"]


@pytest.mark.parametrize("is_by_head", [False, True])
@pytest.mark.parametrize("mask", ["", "bool", "float"])
@pytest.mark.parametrize(
    ("past", "settings"), [(0, {"scale": 0.3}), (0, {"is_causal": 1}), (2, {"is_causal": 1})]
)
def test_onnxs_attention(is_by_head, mask, past, settings):
    net = Net(23)
    x = net.input(*SHAPE)
    inputs = [linear(net, x), linear(net, x, outputs=2 * WIDTH), linear(net, x, outputs=10)]
    if is_by_head:
        inputs = [by_head(net, x, heads=n) for x, n in zip(inputs, (HEADS, 2, 2), strict=True)]
    else:
        settings = settings | {"q_num_heads": HEADS, "kv_num_heads": 2}
    values = net.normal(SAMPLES, 1, TOKENS, TOKENS + past)
    values[..., 0] = 1
    inputs.append(mask and net.input(values=values > 0 if mask == "bool" else values))
    inputs += [net.input(SAMPLES, 2, past, width) for width in (WIDTH, 5) if past]
    y, *cache = net.Attention(*inputs, outputs=3, **settings)
    y = linear(net, net.heads_joined(y) if is_by_head else y, inputs=HEADS * 5)
    graph = recognised(net, y, *cache[:past])
    assert is_direct(graph) != bool(past) and "Attention" not in {
        n.label for n in every(ir.Host, graph)
    }


PADDINGS = {
    "none": None,
    "lengths": IS_TOKEN.sum(1),
    "keys": IS_TOKEN,
    "pairs": IS_TOKEN[:, None] & (CAUSAL | np.eye(TOKENS, k=2, dtype=bool)),
}


@pytest.mark.parametrize("form", PADDINGS)
@pytest.mark.parametrize(
    "settings", [{}, {"unidirectional": 1}, {"scale": 0.3, "mask_filter_value": -2.0}]
)
@pytest.mark.parametrize("projects", [True, False])
def test_microsofts_attention(form, settings, projects):
    net, widths = Net(), [CHANNELS, CHANNELS, 8]
    x, bias = net.input(*SHAPE), net.normal(sum(widths))
    mask = "" if form == "none" else net.input(values=PADDINGS[form].astype(np.int32))
    offsets = net.normal(1, HEADS, TOKENS, TOKENS) if settings else ""
    settings = settings | MS | {"num_heads": HEADS}
    if projects:
        weights = net.normal(CHANNELS, sum(widths), spread=0.3)
        y = net.Attention(x, weights, bias, mask, "", offsets, qkv_hidden_sizes=widths, **settings)
    else:
        parts = (linear(net, x, outputs=width) for width in widths)
        y = net.MultiHeadAttention(*parts, bias, mask, offsets, **settings)
    assert is_direct(recognised(net, linear(net, y, inputs=8)))


@pytest.mark.parametrize("is_causal", [0, 1])
def test_microsofts_attention_with_a_cache(is_causal):
    net = Net()
    inputs = [*(net.input(*SHAPE) for _ in range(3)), "", "", ""]
    inputs += [net.input(SAMPLES, HEADS, 2, WIDTH) for _ in range(2)]
    settings = {"num_heads": HEADS, "unidirectional": is_causal, **MS}
    assert kinds(recognised(net, *net.MultiHeadAttention(*inputs, outputs=3, **settings)))["Mix"]


def test_fused_attention_that_does_more_stays():
    net = Net(23)
    x = layer_norm(net, net.input(*SHAPE))
    capped = net.Attention(x, x, x, q_num_heads=HEADS, kv_num_heads=HEADS, softcap=1.0)
    weights, ends = net.normal(CHANNELS, 3 * CHANNELS), np.int32([5, 4, 1, 0])
    from_both_ends = net.Attention(x, weights, weights[0], ends, num_heads=HEADS, **MS)
    assert kinds(recognised(net, capped, from_both_ends)) == {"Norm": 1, "Host": 2}


def test_weights_keep_their_steps_until_a_gain_moves_them():
    def quantised(x):
        weights = net.random.integers(-99, 99, (CHANNELS, 3 * CHANNELS), np.int8)
        steps = net.random.uniform(0.001, 0.01, 3 * CHANNELS).astype(f)
        x = net.MatMul(x, net.DequantizeLinear(weights, steps, axis=1))
        queries, keys, values = net.Split(x, axis=2, outputs=3)
        shares = net.Softmax(net.MatMul(queries, net.Transpose(keys, perm=(0, 2, 1))))
        return net.MatMul(shares, values)

    net = Net()
    graph = recognised(net, quantised(layer_norm(net, quantised(net.input(*SHAPE)))))
    layers = every(ir.Product, graph)
    assert [layer.steps is None for layer in layers] == [False] * 3 + [True] * 3
    for layer in layers[:3]:
        integers = layer.kernel / layer.steps[:, None]
        np.testing.assert_allclose(integers, integers.round(), atol=1e-4)


def test_all_else_is_left_alone():
    net = Net()
    x = net.input(*SHAPE)
    plain = net.Softmax(net.BiasGelu(linear(net, net.Reshape(x, [-1, 12])), net.normal(12), **MS))
    other, transformer = net.model(plain), net.model(attention(net, layer_norm(net, x)))
    for job in (
        before(other),
        before(transformer, mode="exact"),
        before(transformer, config=Config()),
        dataclasses.replace(before(transformer), is_gradient=True),
    ):
        assert [n.outputs for n in recognise(job).graph.nodes] == [
            n.outputs for n in job.graph.nodes
        ]
