"""Runs a graph, float or quantised, node by node and with no device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from vtasim.graph.errors import InputError, ModelError
from vtasim.graph.ir import EXACT, NOISE_SEED, Array, Graph, Node
from vtasim.graph.numeric.unrounded import UNROUNDED
from vtasim.graph.ops.op import Function, Launch
from vtasim.graph.registry import OPS
from vtasim.graph.runtime.onnx_runtime import OnnxRuntimeError


def evaluate(node: Node, inputs: Sequence[Array], launch: Launch | None = None) -> Sequence[Array]:
    """With `launch`, a node that the host drives has its products made by a device."""
    op = OPS[node.op]
    function = functools.partial(op.drive, launch) if launch and op.drive else op.compute
    return _call(node, function, inputs)


def unrounded(node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
    """As `evaluate`, with no rounding or saturation but for a pre-quantised model's own."""
    op = OPS[node.op]
    is_models_own = node.precision == EXACT or (node.op == "Quantise" and "zero" in node.attrs)
    function = op.unrounded or (not is_models_own and UNROUNDED.get(node.op)) or op.compute
    return _call(node, function, inputs)


def _call(node: Node, function: Function, inputs: Sequence[Array]) -> Sequence[Array]:
    try:
        with np.errstate(all="ignore"):  # ONNX has infinities and NaNs, and no warnings.
            result = function(*inputs, **node.attrs)
    except IndexError as error:
        raise InputError(f"{node}: {error}; give indices that are within the table") from None
    except OnnxRuntimeError as error:
        raise InputError(f"{node} cannot run on these inputs: {error}") from None
    except InputError as error:
        raise InputError(f"{node}: {error}") from None
    return result if isinstance(result, tuple) else (np.asarray(result),)


def seeded(graph: Graph, feed: dict[str, Array], seed: int) -> dict[str, Array]:
    """The feed, with the seed of the graph's random nodes if it has any."""
    return feed | {NOISE_SEED: np.array(seed)} if NOISE_SEED in graph.constants else feed


def require_shapes(graph: Graph, node: Node, results: Sequence[Array]) -> None:
    """Everything after the node was compiled for the shapes that import found."""
    for name, result in zip(node.outputs, results, strict=True):
        value = graph.values[name]
        if value.fixed and isinstance(result, np.ndarray) and result.shape != value.shape:
            raise ModelError(
                f"{node} gave {result.shape} where it was compiled for {value.shape}; "
                "export the model with shapes that do not depend on its inputs' values"
            )


def tensors(
    graph: Graph,
    feed: Mapping[str, Array],
    compute: Callable[[Node, Sequence[Array]], Sequence[Array]] = evaluate,
) -> Iterator[tuple[str, Array]]:
    """Every tensor with its name, as it is computed. None is kept beyond its last use."""
    live = {**graph.constants, **feed}
    yield from live.items()
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    for node in graph.nodes:
        results = compute(node, [live[name] for name in node.inputs])
        require_shapes(graph, node, results)
        for name in node.inputs:
            if last_reader[name] is node:
                live.pop(name, None)
        for name, result in zip(node.outputs, results, strict=True):
            if name in last_reader:
                live[name] = result
            yield name, result


def run(graph: Graph, feed: Mapping[str, Array]) -> dict[str, Array]:
    wanted = set(graph.outputs.values())
    found = {name: array for name, array in tensors(graph, feed) if name in wanted}
    return {public: found[name] for public, name in graph.outputs.items()}
