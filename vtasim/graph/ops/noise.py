"""Random operators. A draw depends only on the run's seed and its node, so runs can be checked."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from vtasim.graph.errors import InputError, require
from vtasim.graph.ir import NOISE_SEED, Array, Node, Shape, Value, require_size
from vtasim.graph.ops.op import Converter, Op

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder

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

    from vtasim.graph.frontend.types import all_nodes

    proto, random = onnx.load_model_from_string(model), _generator(seed, salt)
    for node in all_nodes(proto.graph):
        if node.op_type in IMPORTS and all(one.name != "seed" for one in node.attribute):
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
_SETTINGS = ("mean", "scale", "low", "high")


def _draw(
    seed: Array,
    *inputs: Array,
    kind: str,
    shape: Shape,
    dtype: str,
    salt: int,
    own_seed: float | None,
    **settings: float,
) -> Array:
    drawn = _DRAWS[kind](_generator(seed, salt, own_seed), shape, *inputs, **settings)
    return np.asarray(drawn, dtype)


def _import(b: Builder) -> list[str]:
    """One that is `Like` a tensor does not read it, which would fetch it from the device."""
    kind = b.op_type.removesuffix("Like")
    shape = b.shape if b.inputs else tuple(b.attrs["shape"])
    dtype = b.dtype(b.x) if b.inputs else "float32"
    if kind == "Multinomial":
        require(len(shape) == 2, "its input must have a row of classes for each sample")
        shape, dtype = (shape[0], b.attrs.get("sample_size", 1)), "int32"
    require(min(shape, default=0) >= 0 and math.prod(shape), f"it cannot draw {shape}")
    require_size(shape)
    dtype = b.type_setting("dtype", dtype)
    attrs = {name: b.attrs[name] for name in _SETTINGS if name in b.attrs}
    attrs |= {"kind": kind, "shape": shape, "dtype": dtype}
    attrs |= {"salt": next(b.importer.salts), "own_seed": b.attrs.get("seed")}
    inputs = (NOISE_SEED, *(b.inputs if kind == b.op_type else ()))
    node = Node(b.name, "Random", inputs, (), attrs, b.label)
    return b.importer.append(node, [Value(shape, dtype)])


OPS = {"Random": Op(_draw, note="the host draws random numbers")}
IMPORTS: dict[str, Converter] = dict.fromkeys(
    (*_DRAWS, "RandomNormalLike", "RandomUniformLike"), _import
)
