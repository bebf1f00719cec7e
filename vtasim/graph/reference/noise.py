"""Random operators. A draw depends only on the run's seed and its node, so runs can be checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vtasim.errors import InputError
from vtasim.graph.ir import Array, Draw, Shape
from vtasim.graph.reference.walk import all_nodes

_SEED_MASK = (1 << 64) - 1
#: ONNX's seeds are float32, which counts this far.
_ONNX_SEEDS = 1 << 24


def _generator(seed: Array, salt: int, own_seed: float | None = None) -> np.random.Generator:
    """A node with a seed of its own draws the same in every run."""
    if own_seed is not None:
        return np.random.default_rng(int(np.float64(own_seed).view(np.uint64)))
    return np.random.default_rng([int(seed) & _SEED_MASK, salt])


def seeded(model: bytes, seed: Array, salt: int) -> bytes:
    """With a seed for each random node, for those in a loop or of a shape that is not fixed."""
    import onnx

    proto, random = onnx.load_model_from_string(model), _generator(seed, salt)
    for node in all_nodes(proto.graph):
        if node.op_type in RANDOM_OPERATORS and all(one.name != "seed" for one in node.attribute):
            own = float(random.integers(_ONNX_SEEDS))
            node.attribute.append(onnx.helper.make_attribute("seed", own))
    return bytes(proto.SerializeToString())


def _normal(random: np.random.Generator, shape: Shape, mean: float = 0, scale: float = 1) -> Any:
    return mean + scale * random.standard_normal(shape)


def _uniform(random: np.random.Generator, shape: Shape, low: float = 0, high: float = 1) -> Any:
    # Drawn in float32, so that rounding cannot make one of them 1.
    return low + (high - low) * np.float64(random.random(shape, np.float32))


def _bernoulli(random: np.random.Generator, shape: Shape, chances: Array) -> Any:
    return random.random(shape) < chances


def _multinomial(random: np.random.Generator, shape: Shape, logits: Array) -> Any:
    totals = np.exp(logits.astype(float) - logits.max(1, keepdims=True)).cumsum(1)
    if not np.isfinite(totals).all():
        raise InputError("a row has no class to draw; give each a finite log-probability")
    marks = random.random(shape) * totals[:, -1:]
    return [np.searchsorted(*row, "right") for row in zip(totals, marks, strict=True)]


_DRAWS: dict[str, Callable[..., Any]] = {
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "RandomNormal": _normal,
    "RandomUniform": _uniform,
}
RANDOM_OPERATORS = (*_DRAWS, "RandomNormalLike", "RandomUniformLike")


def drawn(draw: Draw, seed: Array, *inputs: Array) -> Array:
    random = _generator(seed, draw.salt, draw.own_seed)
    values = _DRAWS[draw.kind](random, draw.shape, *inputs, **dict(draw.settings))
    return np.asarray(values, draw.dtype)
