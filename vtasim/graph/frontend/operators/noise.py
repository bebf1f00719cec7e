"""Random operators."""

import math

from vtasim.graph import ir
from vtasim.graph.errors import require
from vtasim.graph.frontend import types
from vtasim.graph.frontend.builder import Builder, converts
from vtasim.graph.reference.noise import RANDOM_OPERATORS

_SETTINGS = ("mean", "scale", "low", "high")


@converts(*RANDOM_OPERATORS)
def _random(b: Builder) -> list[str]:
    """One that is `Like` a tensor does not read it, which would fetch it from the device."""
    kind = b.op_type.removesuffix("Like")
    shape = b.shape if b.inputs else tuple(b.attrs["shape"])
    dtype = b.dtype(b.x) if b.inputs else "float32"
    if kind == "Multinomial":
        require(len(shape) == 2, "its input must have a row of classes for each sample")
        shape, dtype = (shape[0], b.attrs.get("sample_size", 1)), "int32"
    require(min(shape, default=0) >= 0 and math.prod(shape), f"it cannot draw {shape}")
    dtype = types.DTYPES[b.attrs["dtype"]] if "dtype" in b.attrs else dtype
    settings = tuple((name, b.attrs[name]) for name in _SETTINGS if name in b.attrs)
    draw = ir.Draw(kind, shape, dtype, next(b.draft.salts), b.attrs.get("seed"), settings)
    inputs = (ir.NOISE_SEED, *(b.inputs if kind == b.op_type else ()))
    node = b.named(ir.Host(draw), *inputs).on_host("the host draws random numbers")
    return b.draft.append(node, [ir.Value(shape, dtype)])
