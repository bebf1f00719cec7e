"""Random operators. A draw depends only on the run's seed and its node, so runs can be checked."""

from __future__ import annotations

from typing import Any

import numpy as np

from vtasim.errors import InputError
from vtasim.graph.ir import Array, Draw
from vtasim.graph.reference.walk import all_nodes

_DRAWS = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")
RANDOM_OPERATORS = (*_DRAWS, "RandomNormalLike", "RandomUniformLike")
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


def drawn(draw: Draw, seed: Array, *inputs: Array) -> Array:
    random, settings = _generator(seed, draw.salt, draw.own_seed), dict(draw.settings)
    values: Any
    if draw.kind == "RandomNormal":
        spread = settings.get("scale", 1) * random.standard_normal(draw.shape)
        values = settings.get("mean", 0) + spread
    elif draw.kind == "RandomUniform":  # In float32, so that rounding cannot make one of them 1.
        low, high = settings.get("low", 0), settings.get("high", 1)
        values = low + (high - low) * np.float64(random.random(draw.shape, np.float32))
    elif draw.kind == "Bernoulli":
        values = random.random(draw.shape) < inputs[0]
    else:
        totals = np.exp(inputs[0].astype(float) - inputs[0].max(1, keepdims=True)).cumsum(1)
        if not np.isfinite(totals).all():
            raise InputError("a row has no class to draw; give each a finite log-probability")
        marks = random.random(draw.shape) * totals[:, -1:]
        values = [np.searchsorted(*row, "right") for row in zip(totals, marks, strict=True)]
    return np.asarray(values, draw.dtype)
