"""Splits and slices along the channels. Whole blocks of them need no copy on the device."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np

from vtasim.compiler import Conv2D, Epilogue
from vtasim.graph.ir import Array, Graph, Node, as_image
from vtasim.graph.ops.op import Converter, Lowered, Op, Role, image_settings
from vtasim.graph.runtime.onnx_runtime import run_node
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder
    from vtasim.graph.quantise.quantiser import Quantiser


def _import_cut(b: Builder) -> list[str]:
    """Whether it takes runs of channels is found by trying it, whatever its many settings say."""
    results, graph = b.on_host("VTA splits images only along their channels"), b.graph
    is_image = len(b.shape) == 4 and b.dtype(b.x) == "float32" and b.x not in graph.constants
    if not is_image or any(name not in graph.constants for name in b.inputs[1:] if name):
        return results
    shapes = [graph.shape(name) for name in results]
    if any(0 in shape or (shape[0], *shape[2:]) != (b.shape[0], *b.shape[2:]) for shape in shapes):
        return results
    node, trial = graph.nodes[-1], np.random.default_rng(0).random(b.shape, np.float32)
    trial[0, :, 0, 0] = np.arange(b.shape[1])
    parts = run_node(trial, *map(graph.constants.get, node.inputs[1:]), **node.attrs)
    runs = [(int(part.flat[0]), int(part.flat[0]) + part.shape[1]) for part in parts]
    if all(
        map(np.array_equal, parts, itertools.starmap(lambda *run: _channels(trial, *run), runs))
    ):
        return [b.add("Channels", b.x, start=start, stop=stop) for start, stop in runs]
    return results


def _channels(x: Array, start: int, stop: int) -> Array:
    return x[:, start:stop]


def _quantise(q: Quantiser, node: Node) -> None:
    x, shape = q.to_device(node.inputs[0]), as_image(q.graph.shape(node.output))
    out = q.store(node.output, shape, x.scales[node.attrs["start"] : node.attrs["stop"]], x.uniform)
    q.emit(node, "QChannels", [x], out, **node.attrs)


def _lower(node: Node, graph: Graph, config: Config) -> Lowered:
    """Where the channels do not start a block, weights of ones move them between the lanes."""
    channels = graph.shape(node.inputs[0])[1]
    picks = np.eye(channels, dtype=np.int8)[node.attrs["start"] : node.attrs["stop"], :, None, None]
    operator = Conv2D(
        **image_settings(node, graph),
        in_filter=channels,
        out_filter=len(picks),
        hkernel=1,
        wkernel=1,
        epilogue=Epilogue(clip_min=-128),
    )
    return Lowered(operator, operator, ["data"], lambda: operator.parameters(config, picks))


OPS = {
    "Channels": Op(
        _channels,
        lambda x, start, stop: (x[0], stop - start, *x[2:]),
        Role.GLUE,
        quantise=_quantise,
    ),
    "QChannels": Op(_channels, lower=_lower),
}
IMPORTS: dict[str, Converter] = {"Slice": _import_cut, "Split": _import_cut}
