"""The one table of the graph's operators, and of the ONNX operators that become them.

An ONNX operator that is not in `IMPORTS` runs on the host, by onnxruntime.
"""

from vtasim.graph.ops import (
    arithmetic,
    blocked,
    channels,
    computed_kernels,
    conversions,
    fused,
    kernels,
    layout,
    linear,
    matmul,
    noise,
    own_integers,
    pooling,
    prequantised,
    recurrent,
    released,
)
from vtasim.graph.ops.op import Converter, Op
from vtasim.graph.runtime import onnx_runtime

_FAMILIES = (
    *(arithmetic, blocked, channels, computed_kernels, conversions, fused, kernels, layout),
    *(linear, matmul, noise, own_integers, pooling, prequantised, recurrent, released),
)

OPS: dict[str, Op] = {
    "Onnx": Op(onnx_runtime.run_node),
    **{name: op for family in _FAMILIES for name, op in family.OPS.items()},
}
IMPORTS: dict[str, Converter] = {
    name: converter for family in _FAMILIES for name, converter in family.IMPORTS.items()
}
