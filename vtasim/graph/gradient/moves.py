"""Rules for the operators that only move values. A value collects the gradients of its copies."""

import math

import numpy as np
from onnx import helper, numpy_helper

from vtasim.graph.errors import require
from vtasim.graph.frontend import types
from vtasim.graph.gradient.terms import Step, Term
from vtasim.graph.ir import Array, Value, require_size
from vtasim.graph.reference.onnx_runtime import Runner

#: float32 cannot hold every position in a tensor, so positions are tried as two digits.
_DIGIT = 1 << 16


def readers(sources: Array, count: int) -> Array:
    """For each of `count` positions, a row of the places in `sources` that name it.

    A negative source names none. Short rows are filled with the place after the last.
    """
    places = np.flatnonzero(sources >= 0)
    places = places[np.argsort(sources[places], kind="stable")]
    named = sources[places]
    counts = np.bincount(named, minlength=count)
    shape = (count, max(int(counts.max()), 1))
    require_size(shape)
    table = np.full(shape, len(sources))
    table[named, np.arange(len(named)) - (counts.cumsum() - counts)[named]] = places
    return table


def collect(rows: Term, table: Array) -> Term:
    """Each row's values at the places in a table of `readers`, with zeros for its filling."""
    padded = rows.then("Pad", pads=[0, 0, 0, 1])
    return padded.then("Gather", rows.writer.constant(table, "int32"), axis=1)


def _sources(s: Step) -> Array:
    """The position that each output is copied from, or -1, found by running the node."""
    settings = {name: s.known(at) for at, name in enumerate(s.node.input) if at and name}
    # onnxruntime moves doubles by fewer operators.
    settings |= {name: x.astype(np.float32) for name, x in settings.items() if x.dtype.kind == "f"}
    graph = helper.make_graph(
        [s.node],
        "trial",
        [types.declared(s.x.name, Value(s.shape, "float32"), sizes=True)],
        [helper.make_empty_tensor_value_info(s.y.name)],
        [numpy_helper.from_array(array, name) for name, array in settings.items()],
    )
    runner = Runner(types.model_of(graph, {"": s.writer.opset}).SerializeToString())
    high, low = np.divmod(np.arange(math.prod(s.shape)).reshape(s.shape), _DIGIT)
    filled, ones, highs, lows = (
        np.nan_to_num(runner.run({s.x.name: np.array(trial, np.float32)})[0].ravel())
        for trial in (0 * low, 0 * low + 1, high, low)
    )
    copied = filled != ones
    sources = np.full(len(copied), -1)
    sources[copied] = highs[copied].astype(int) * _DIGIT + lows[copied].astype(int)
    return sources


def moved(s: Step) -> Term:
    """Whatever the node's many settings say, provided that they are constant."""
    s.require_first()
    table = readers(_sources(s), math.prod(s.shape))
    return collect(s.dy.reshape(1, -1), table).sum([2]).reshape(*s.shape)


def resize(s: Step) -> Term:
    require(s.attrs.get("mode", "nearest") == "nearest", "only the mode nearest has a rule")
    return moved(s)


def gather(s: Step) -> Term:
    if s.constants[1] is not None:
        return moved(s)
    axis = s.attrs.get("axis", 0) % s.rank
    entries, indices = np.arange(s.shape[axis])[:, None], s.input(1).reshape(-1)
    chosen = indices.equals(entries) + indices.equals(entries - len(entries))
    rows = s.dy.reshape(math.prod(s.shape[:axis]), math.prod(s.shapes[1]), -1)
    return chosen.then("MatMul", rows).reshape(*s.shape)


def concat(s: Step) -> Term:
    axis = s.attrs["axis"] % len(s.shape)
    start = sum(shape[axis] for shape in s.shapes[: s.at] if 0 not in shape)
    return s.dy.then("Slice", starts=[start], ends=[start + s.shape[axis]], axes=[axis])


def split(s: Step) -> Term:
    return s.writer.add("Concat", *s.gradients, axis=s.attrs.get("axis", 0))


def transpose(s: Step) -> Term:
    if "perm" not in s.attrs:
        return s.dy.then("Transpose")
    return s.dy.then("Transpose", perm=np.argsort(s.attrs["perm"]).tolist())
