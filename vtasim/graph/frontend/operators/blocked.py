"""onnxruntime's operators on channels in blocks, which its optimiser writes by default.

Such a tensor has an image's shape, but its values lie as [batch, blocks, height, width, block].
Each operator is read as the usual one between two rearrangements, and neighbouring ones cancel.
The model does not say the size of a block, so it is this processor's, as it is to onnxruntime.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from vtasim.graph.errors import require
from vtasim.graph.frontend.builder import Builder, converts
from vtasim.graph.frontend.operators import fused
from vtasim.graph.ir.activations import ACTIVATIONS

_DOMAIN = "com.microsoft.nchwc"
_ELEMENTWISE = {*ACTIVATIONS, "Add", "Clip", "Div", "Mul", "Relu", "Sub", "Sum"}
_POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")
#: The least that `ReorderInput` takes.
_FEW_CHANNELS = (1, 4, 1, 1)


def _block(b: Builder) -> int:
    few = b.constant(np.zeros(_FEW_CHANNELS, np.float32))
    return b.graph.shape(b.standard("ReorderInput", few, domain=_DOMAIN).on_host()[0])[1]


def _rearranged(b: Builder, name: str, into_blocks: bool) -> str:
    shape, block = b.graph.shape(name), _block(b)
    require(shape[1] % block == 0, f"its channels do not fill this processor's blocks of {block}")
    pixels = math.prod(shape[2:])
    tile = (block, pixels) if into_blocks else (pixels, block)
    tiles = b.reshape(name, (shape[0] * shape[1] // block, *tile))
    return b.reshape(b.transpose(tiles, (0, 2, 1)), shape)


def in_blocks(b: Builder, image: str) -> str:
    result = _rearranged(b, image, into_blocks=True)
    b.draft.unblocked[result] = image
    return result


def _plain(b: Builder, name: str) -> str:
    return b.draft.unblocked.get(name) or _rearranged(b, name, into_blocks=False)


def plain_inputs(b: Builder, read: Mapping[str, str]) -> dict[str, str]:
    """What a node may read in place of tensors in blocks, if it would do the same to either."""
    graph, known = b.graph, b.draft.unblocked
    found = {own: known[name] for own, name in read.items() if name in known}
    others = (graph.values[name] for own, name in read.items() if own not in found)
    if not found or any(value.shape or not value.fixed for value in others):
        return {}
    if b.op_type == "Concat":
        return found if b.attrs.get("axis") == 1 else {}
    alike = len({*map(graph.shape, found.values())}) == 1
    return found if alike and b.op_type in _ELEMENTWISE else {}


@converts(f"{_DOMAIN}.ReorderInput")
def _entry(b: Builder) -> str:
    image = b.transpose(b.x, (0, 3, 1, 2)) if b.attrs.get("channels_last") else b.x
    if lacking := -b.graph.shape(image)[1] % _block(b):
        image = b.part("Pad", image, b.constant([0, 0, 0, 0, 0, lacking, 0, 0], "int64"))
    return in_blocks(b, image)


@converts(f"{_DOMAIN}.ReorderOutput")
def _exit(b: Builder) -> str:
    image = _plain(b, b.x)
    if b.attrs["channels"] != b.shape[1]:
        start_end_axis = (b.constant([n], "int64") for n in (0, b.attrs["channels"], 1))
        image = b.part("Slice", image, *start_end_axis)
    return b.transpose(image, (0, 2, 3, 1)) if b.attrs.get("channels_last") else image


@converts(f"{_DOMAIN}.Conv")
def _convolution(b: Builder) -> str:
    kernel, block = b.known(1, "kernel"), _block(b)
    filters, depth, *window = kernel.shape
    together = block if depth >= block else 1
    tiles = kernel.reshape(filters // block, depth // together, *window, together, block)
    kernel = tiles.transpose(0, 5, 1, 4, 2, 3).reshape(kernel.shape)
    is_first = depth < block and b.attrs.get("group", 1) == 1  # It reads a picture as it is.
    inputs = [b.x if is_first else _plain(b, b.x), b.constant(kernel), *b.inputs[2:3]]
    inputs += [_plain(b, b.inputs[3])] if b.given(3) else []
    return in_blocks(b, fused.convolution(dataclasses.replace(b, inputs=inputs)))


@converts(*(f"{_DOMAIN}.{pool}" for pool in _POOLS))
def _pool(b: Builder) -> str:
    return in_blocks(b, b.part(b.op_type, _plain(b, b.x), **b.attrs))


@converts(f"{_DOMAIN}.Upsample")
def _upsample(b: Builder) -> str:
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor", **b.attrs}
    scales = b.constant(attrs.pop("scales"), "float32")
    return in_blocks(b, b.part("Resize", _plain(b, b.x), "", scales, **attrs))
