"""A layer of `linear` above int8. The host unfolds its input into rows, for one wide product."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from vtasim.graph.ir import EXACT, MAX_TENSOR_VALUES, Array, Graph, Node, Shape, along, as_image
from vtasim.graph.numeric import wide, windows
from vtasim.graph.ops import wide_products
from vtasim.graph.ops.op import Launch

if TYPE_CHECKING:
    from vtasim.graph.quantise.quantiser import Quantiser

#: Small groups share a matrix until it has this many columns, the default design's lanes.
_LANES = 16
#: The values of a channel that earn half the trust in its mean.
_EVIDENCE = 16


def _matrices(node: Node) -> Array:
    """The kernel as [stack, columns, depth]."""
    kernel, groups = node.attrs["kernel"], node.attrs.get("groups", 1)
    grouped = kernel.reshape(groups, len(kernel) // groups, kernel.shape[1], -1)
    if node.op == "ConvTranspose":  # Each tap of each output channel is a column.
        grouped = grouped.swapaxes(2, 3).reshape(groups, -1, kernel.shape[1])
    columns = grouped.shape[1]
    together = max(n for n in range(1, max(_LANES // columns, 1) + 1) if groups % n == 0)
    grouped = grouped.reshape(groups // together, together, columns, 1, -1)
    diagonal = grouped * np.eye(together, dtype=np.float32)[:, None, :, None]
    return np.asarray(diagonal.reshape(len(grouped), together * columns, -1))


def _row_count(node: Node, graph: Graph) -> int:
    shape = graph.shape(node.output if node.op == "Conv" else node.inputs[0])
    return math.prod(shape) // shape[-1 if node.op == "Dense" else 1]


def is_too_large(node: Node, graph: Graph) -> bool:
    if "groups" not in node.attrs:
        return False
    kernel = node.attrs["kernel"]
    channels = graph.shape(node.inputs[0])[1] if node.op == "Conv" else len(kernel)
    return bool(_row_count(node, graph) * channels * kernel[0, 0].size > MAX_TENSOR_VALUES)


def widen(q: Quantiser, node: Node) -> None:
    matrices, rows, attrs = _matrices(node), _row_count(node, q.graph), node.attrs
    stack, columns, depth = matrices.shape
    grid, precision = q.graph.values[node.inputs[0]].grid, node.precision
    if "steps" in attrs and wide_products.has_own_integers(grid):
        steps = attrs["steps"].repeat(stack * columns // len(attrs["steps"]))
        product = wide_products.own_weights(matrices, steps.reshape(stack, -1, 1), rows, grid)
        precision = EXACT
    else:
        seen = q.calibration.of(node.inputs[0], -1 if node.op == "Dense" else 1)
        centres = seen.means * seen.count / (seen.count + _EVIDENCE)
        spreads = np.sqrt((seen.mean_squares - 2 * centres * seen.means + centres**2).clip(0))
        taps = stack * depth // len(centres)
        by_depth = (values.repeat(taps).reshape(stack, 1, depth) for values in (centres, spreads))
        product = wide_products.balanced_weights(matrices, precision, rows, *by_depth)
    sliding = {key: attrs[key] for key in ("strides", "pads", "dilations") if key in attrs}
    q.drive(
        node,
        "WideLayer",
        precision,
        **product,
        **sliding,
        layer=node.op,
        window=attrs["kernel"].shape[2:],
        bias=attrs["bias"],
        shape=q.graph.shape(node.output),
        dtype=q.graph.values[node.output].dtype,
    )


def _drive(
    launch: Launch, x: Array, *, layer: str, bias: Array, shape: Shape, dtype: str, **attrs: Any
) -> Array:
    if layer == "Dense":
        sums = wide_products.times_weights(launch, x.reshape(1, -1, x.shape[-1]), attrs)
        return wide_products.typed(sums + bias, dtype).reshape(shape)
    sliding = {key: attrs[key] for key in ("window", "strides", "pads", "dilations")}
    image = x.reshape(as_image(x.shape))
    pixels = windows.unfold(image, **sliding) if layer == "Conv" else image.transpose(0, 2, 3, 1)
    weights = wide.Operand(*attrs["weights"])
    rows = pixels.reshape(-1, len(weights.totals), weights.depth).swapaxes(0, 1)
    sums = wide_products.times_weights(launch, rows, attrs).swapaxes(0, 1)
    sums = sums.reshape(*pixels.shape[:3], len(bias), -1)
    sums = (
        sums[..., 0].transpose(0, 3, 1, 2) if layer == "Conv" else windows.overlap(sums, **sliding)
    )
    return wide_products.typed(sums + along(bias, 1, 4), dtype).reshape(shape)


OP = wide_products.wide_op(_drive)
