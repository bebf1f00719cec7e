"""The table of rules. Each gives the gradient of one input of a node, from that of its output."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from vtasim.graph.errors import require
from vtasim.graph.gradient import moves, products
from vtasim.graph.gradient.terms import Step, Term
from vtasim.graph.reference.noise import RANDOM_OPERATORS

Rule = Callable[[Step], Term]

#: The gradient through these is zero wherever it exists, as it is through a comparison.
FLAT = {"Ceil", "EyeLike", "Floor", "Hardmax", "OneHot", "Round", "Sign", *RANDOM_OPERATORS}
_EPSILON = 1e-5
_SELU_ALPHA, _SELU_GAMMA = 1.6732632, 1.0507010
_GELU_CUBIC = 0.044715


def _choice(mask: Term, chosen: Term | float, other: Term | float) -> Term:
    return mask * chosen + (1 - mask) * other


def _between(x: Term, low: Term | float, high: Term | float) -> Term:
    return x.above(low) * x.below(high)


def _clip(s: Step) -> Term:
    low = s.input(1) if s.given(1) else s.attrs.get("min", -math.inf)
    high = s.input(2) if s.given(2) else s.attrs.get("max", math.inf)
    if s.at == 0:
        return s.dy.only_if(s.x.then("Greater", low).then("And", s.x.then("Less", high)))
    is_high = 1 - s.y.below(high)
    return s.dy * (is_high if s.at == 2 else (1 - s.x.above(low)) * (1 - is_high))


def _selu(s: Step) -> Term:
    alpha, gamma = s.factor("alpha", _SELU_ALPHA), s.factor("gamma", _SELU_GAMMA)
    return _choice(s.x.above(0), gamma, s.y + alpha * gamma)


def _gelu(s: Step) -> Term:
    x, root = s.x, math.sqrt(2 / math.pi)
    if s.attrs.get("approximate") == "tanh":
        tanh = (x * (x * x * _GELU_CUBIC + 1) * root).then("Tanh")
        return (tanh + 1 + x * (1 - tanh * tanh) * (x * x * (3 * _GELU_CUBIC) + 1) * root) / 2
    return ((x / math.sqrt(2)).then("Erf") + 1 + x * (x * x / -2).then("Exp") * root) / 2


def _mish(s: Step) -> Term:
    tanh = s.x.then("Softplus").then("Tanh")
    return tanh + s.x * (1 - tanh * tanh) * s.x.then("Sigmoid")


def _power(s: Step) -> Term:
    """The tests for zero keep an infinity from meeting a factor of zero."""
    if s.at == 1:
        return s.y * (s.x + s.x.is_zero()).then("Log")
    exponent = s.input(1).floats()
    return exponent * s.x.then("Pow", exponent - 1 + exponent.is_zero())


def _is_extreme(x: Term, extreme: Term) -> Term:
    return 1 - x.above(extreme) - x.below(extreme)


def _extreme(s: Step) -> Term:
    """Equal inputs share the gradient."""
    hits = [_is_extreme(s.input(at), s.y) for at in range(len(s.shapes))]
    return hits[s.at] / functools.reduce(operator.add, hits)


#: The derivative of each output of an elementwise operator by the input that it is made from.
_SLOPES: dict[str, Callable[[Step], Term | float]] = {
    "Abs": lambda s: s.x.sign(),
    "Cos": lambda s: -s.x.then("Sin"),
    "Elu": lambda s: _choice(s.x.above(0), 1, s.y + s.factor("alpha", 1)),
    "Erf": lambda s: (-s.x * s.x).then("Exp") * (2 / math.sqrt(math.pi)),
    "Exp": lambda s: s.y,
    "Gelu": _gelu,
    "HardSigmoid": lambda s: _between(s.y, 0, 1) * s.factor("alpha", 0.2),
    "HardSwish": lambda s: _choice(s.x.below(3), s.x.above(-3) * (s.x / 3 + 0.5), 1),
    "LeakyRelu": lambda s: _choice(s.x.above(0), 1, s.factor("alpha", 0.01)),
    "Log": lambda s: s.x.then("Reciprocal"),
    "Max": _extreme,
    "Mean": lambda s: 1 / len(s.shapes),
    "Min": _extreme,
    "Mish": _mish,
    "Mul": lambda s: s.input(1 - s.at),
    "Neg": lambda s: -1,
    "Pow": _power,
    "PRelu": lambda s: s.x * s.x.below(0) if s.at else _choice(s.x.above(0), 1, s.input(1)),
    "Reciprocal": lambda s: -s.y * s.y,
    "Selu": _selu,
    "Sigmoid": lambda s: s.y * (1 - s.y),
    "Sin": lambda s: s.x.then("Cos"),
    "Softplus": lambda s: s.x.then("Sigmoid"),
    "Softsign": lambda s: (1 - s.y.then("Abs")).then("Pow", 2),
    "Sqrt": lambda s: (s.y * 2).then("Reciprocal"),
    "Tanh": lambda s: 1 - s.y * s.y,
    "com.microsoft.Gelu": _gelu,
}


def _broadcasting(rule: Rule) -> Rule:
    """`rule` gives a gradient of the output's shape."""
    return lambda s: rule(s).unbroadcast(s.output_shape, s.shape)


def _elementwise(slope: Callable[[Step], Term | float]) -> Rule:
    return _broadcasting(lambda s: s.dy * slope(s))


def _reduced_axes(s: Step) -> Sequence[int]:
    if s.node.op_type.startswith("Global"):
        return range(2, s.rank)
    axes = s.known(1).ravel().tolist() if s.given(1) else s.attrs.get("axes", [])
    if not axes and not s.attrs.get("noop_with_empty_axes"):
        return range(s.rank)
    return [axis % s.rank for axis in axes]


def _shared_among_extremes(s: Step, y: Term) -> Term:
    hits = _is_extreme(s.x, y)
    return hits / hits.sum(_reduced_axes(s))


#: The same for reductions, whose result is given with all the axes of their input.
_REDUCTIONS: dict[str, Callable[[Step, Term], Term | float]] = {
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax", "ReduceMin"), _shared_among_extremes),
    **dict.fromkeys(
        ("GlobalAveragePool", "ReduceMean"),
        lambda s, y: math.prod(s.output_shape) / math.prod(s.shape),
    ),
    "ReduceL1": lambda s, y: s.x.sign(),
    "ReduceL2": lambda s, y: s.x / (y + y.is_zero()),
    "ReduceLogSumExp": lambda s, y: (s.x - y).then("Exp"),
    "ReduceSum": lambda s, y: 1,
    "ReduceSumSquare": lambda s, y: s.x * 2,
}


def _reduction(slope: Callable[[Step, Term], Term | float]) -> Rule:
    def rule(s: Step) -> Term:
        axes = _reduced_axes(s)
        kept = [1 if axis in axes else size for axis, size in enumerate(s.shape)]
        return (s.dy.reshape(*kept) * slope(s, s.y.reshape(*kept))).expand(s.shape)

    return rule


def _softmax_axes(s: Step) -> Sequence[int]:
    if s.writer.opset < 13:  # It took the input as a matrix.
        return range(s.attrs.get("axis", 1) % s.rank, s.rank)
    return [s.attrs.get("axis", -1) % s.rank]


def _log_likelihood(s: Step) -> Term:
    s.require_first()
    classes, labels = s.shape[1], s.input(1).reshape(s.shape[0], 1, *s.shape[2:])
    along_classes = (classes, *[1] * (s.rank - 2))
    chosen = labels.equals(np.arange(classes).reshape(along_classes))
    if "ignore_index" in s.attrs:
        chosen *= 1 - labels.equals(s.attrs["ignore_index"])
    if s.given(2):
        chosen *= s.input(2).reshape(*along_classes)
    reduction = s.attrs.get("reduction", "mean")
    dy = s.dy.reshape(s.shape[0], 1, *s.shape[2:]) if reduction == "none" else s.dy
    return chosen * -(dy / chosen.sum(range(s.rank)) if reduction == "mean" else dy)


def _cross_entropy(s: Step) -> Term:
    by_logs = _log_likelihood(s)
    powers = (s.x - s.x.then("ReduceMax", axes=[1])).then("Exp")
    return by_logs - powers / powers.sum([1]) * by_logs.sum([1])


def _batch_norm(s: Step) -> Term:
    require(s.shapes[1] == s.shapes[0][1:2], "it needs a parameter for each channel")
    channels = (-1, *[1] * (s.rank - 2))
    scale, _, mean, variance = (s.input(at).reshape(*channels) for at in range(1, 5))
    variance += s.factor("epsilon", _EPSILON)
    deviation = variance.then("Sqrt")
    slopes: list[Callable[[], Term | float]] = [
        lambda: scale / deviation,
        lambda: (s.x - mean) / deviation,
        lambda: 1,
        lambda: -scale / deviation,
        lambda: (mean - s.x) * scale / (variance * deviation * 2),
    ]
    gradient = s.dy * slopes[s.at]()
    return gradient.sum([0, *range(2, s.rank)]).reshape(-1) if s.at else gradient


def _normalisation(s: Step, first_axis: int, parameters: Sequence[int]) -> Term:
    """Over the axes from the first on. The scale or bias in question broadcasts as `parameters`."""

    def mean(term: Term) -> Term:
        return term.then("ReduceMean", axes=[*range(first_axis, s.rank)])

    gradient = s.dy
    if s.at != 2:
        centred = s.x - mean(s.x)
        deviation = (mean(centred * centred) + s.factor("epsilon", _EPSILON)).then("Sqrt")
        normal = centred / deviation
        if s.at == 0:
            scaled = s.dy * s.input(1).reshape(*parameters)
            return (scaled - mean(scaled) - normal * mean(scaled * normal)) / deviation
        gradient *= normal
    return gradient.unbroadcast(s.output_shape, tuple(parameters)).reshape(*s.shape)


def _layer_norm(s: Step) -> Term:
    return _normalisation(s, s.attrs.get("axis", -1) % s.rank, s.shapes[max(s.at, 1)])


def _same(s: Step) -> Term:
    """Only the first input's values reach the output."""
    return s.writer.zeros(s.shape) if s.at else s.dy


RULES: dict[str, Rule] = {
    **{op: _elementwise(slope) for op, slope in _SLOPES.items()},
    **{op: _reduction(slope) for op, slope in _REDUCTIONS.items()},
    **dict.fromkeys(("Add", "Expand", "Sum"), _broadcasting(lambda s: s.dy)),
    # A root that follows one of these has an infinite slope wherever they give zero.
    "Clip": _broadcasting(_clip),
    "Relu": lambda s: s.dy.only_if(s.y.then("Greater", 0)),
    "Sub": _broadcasting(lambda s: -s.dy if s.at else s.dy),
    "Div": _broadcasting(lambda s: (-s.dy * s.y if s.at else s.dy) / s.input(1)),
    "Where": _broadcasting(lambda s: s.x.then("Where", *((s.dy, 0) if s.at == 1 else (0, s.dy)))),
    "Softmax": lambda s: s.y * (s.dy - (s.dy * s.y).sum(_softmax_axes(s))),
    "LogSoftmax": lambda s: s.dy - s.y.then("Exp") * s.dy.sum(_softmax_axes(s)),
    "NegativeLogLikelihoodLoss": _log_likelihood,
    "SoftmaxCrossEntropyLoss": _cross_entropy,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": lambda s: _normalisation(s, 2, (*s.shapes[1], *[1] * (s.rank - 2))),
    "LayerNormalization": _layer_norm,
    "Conv": products.convolution,
    "ConvTranspose": products.transposed_convolution,
    "Gemm": products.gemm,
    "MatMul": products.matmul,
    "AveragePool": products.average_pool,
    "MaxPool": products.max_pool,
    **dict.fromkeys(("Cast", "CastLike", "Dropout", "Identity"), _same),
    **dict.fromkeys(
        ("Flatten", "Reshape", "Squeeze", "Unsqueeze"), lambda s: s.dy.reshape(*s.shape)
    ),
    **dict.fromkeys(("DepthToSpace", "Pad", "Slice", "SpaceToDepth", "Tile", "Trilu"), moves.moved),
    **dict.fromkeys(("Resize", "Upsample"), moves.resize),
    "Concat": moves.concat,
    "Gather": moves.gather,
    "Split": moves.split,
    "Transpose": moves.transpose,
}
