"""The compiled model's file: a NumPy `.npz` of one JSON document and the arrays it refers to."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any

import numpy as np

from vtasim.errors import FileError
from vtasim.files import PathLike, replacing, require_regular
from vtasim.graph.gradient.marks import GRADIENTS
from vtasim.graph.ir import INT8, Array, Graph, Grid, Node, Shape, Value
from vtasim.graph.ops import released
from vtasim.graph.registry import OPS
from vtasim.isa.npz import read_npz

FORMAT = "vta-model-3"
_FIRST_FORMAT, _SECOND_FORMAT = "vta-model-1", "vta-model-2"
MAX_ARCHIVE_BYTES = 1 << 32
#: About what a value is, on average, if calibration's peak is 127.
_TYPICAL_STEPS = 40


def is_archive(path: PathLike) -> bool:
    """By content, so that neither kind of model needs a particular suffix."""
    require_regular(path)  # Models and inputs are opened again after this, which a pipe cannot be.
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"PK\x03\x04"
    except OSError:
        return False


def write_archive(path: PathLike, graph: Graph, about: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}
    places: dict[int, int] = {}  # By identity, so that weights are stored once.

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        kind = "bytes" if isinstance(value, bytes) else "array"
        place = places.setdefault(id(value), len(places))
        arrays[f"array_{place}"] = np.frombuffer(value, np.uint8) if kind == "bytes" else value
        return {kind: place, "shape": np.shape(arrays[f"array_{place}"])}

    document = {
        **about,
        "inputs": graph.inputs,
        "outputs": list(graph.outputs.items()),
        "constants": list(graph.constants.items()),
        "nodes": [vars(node) for node in graph.nodes],
        "values": list(graph.values.items()),
    }
    text = np.frombuffer(json.dumps(document, default=encode).encode(), np.uint8)
    with replacing(path) as file:
        np.savez(file, format=FORMAT, model=text, **arrays)


def read_arrays(path: PathLike) -> dict[str, Array]:
    """Every array of a `.npz`."""

    def key_of(member: str) -> str | None:
        return member[:-4] if member.endswith(".npy") else None

    return read_npz(path, MAX_ARCHIVE_BYTES, key_of, "cannot read {path}: {error}")


def read_archive(path: PathLike) -> tuple[Graph, dict[str, Any]]:
    """The graph, and the whole document. A damaged one raises whatever it trips over."""
    arrays = read_arrays(path)
    found = str(arrays.get("format", "unknown"))[:40]
    if found not in (FORMAT, _SECOND_FORMAT, _FIRST_FORMAT):
        hint = "upgrade vtasim" if found.startswith("vta-model") else "give ONNX, or use --save"
        raise FileError(f"{path} has the format {found!r} and not {FORMAT}; {hint}")

    def decode(value: Any) -> Any:
        if isinstance(value, dict) and "bytes" in value:
            return arrays[f"array_{value['bytes']}"].tobytes()
        if isinstance(value, dict):
            array = arrays[f"array_{value['array']}"]
            if tuple(value.get("shape", array.shape)) != array.shape:
                raise ValueError(f"array {value['array']} has changed its shape")
            return array
        return tuple(map(decode, value)) if isinstance(value, list) else value

    document = json.loads(arrays["model"].tobytes())
    graph = Graph(
        inputs=tuple(document["inputs"]),
        outputs=dict(document["outputs"]),
        values={name: _value(*decode(value)) for name, value in document["values"]},
        constants={name: decode(array) for name, array in document["constants"]},
    )
    known = {*graph.inputs, *graph.constants}
    has_own_ranges = any(
        v.grid and not v.packed and n not in known for n, v in graph.values.items()
    )
    for entry in document["nodes"]:
        attrs = {key: decode(value) for key, value in entry.pop("attrs").items()}
        node = Node(**{key: decode(value) for key, value in entry.items()})
        node = dataclasses.replace(node, attrs=attrs)
        if found == _FIRST_FORMAT:
            node = _upgraded(node, graph)
        if found != FORMAT:
            node = _with_rounding(node, has_own_ranges)
        runs = node.op in OPS and (node.reason or OPS[node.op].lower)
        if not runs or not known.issuperset(node.inputs):
            raise ValueError(f"{node} is malformed")
        graph.nodes.append(node)
        known.update(node.outputs)
    if not known.issuperset(graph.outputs.values()):
        raise ValueError("no node gives one of its outputs")
    if found != FORMAT:
        is_gradient = (
            GRADIENTS in document["metadata"]
        )  # Its sizes are unknown, and it is all wide.
        document["validity"] = None if is_gradient else _nothing_seen(graph)
    return graph, document


def _value(shape: Shape, dtype: str, grid: Any = None, *rest: Any) -> Value:
    return Value(shape, dtype, grid and Grid(*grid), *rest)


def _upgraded(node: Node, graph: Graph) -> Node:
    """A node of `vta-model-1`. That format did not say which tensors are in device memory, had
    its own host operators, and let infinities saturate."""
    if node.reason and node.op in released.FUNCTIONS:
        return dataclasses.replace(node.changed(function=node.op), op="Released")
    if node.op in ("Quantise", "QMatMul", "QScan"):
        node = node.changed(lenient=True)
    if node.op not in ("Dequantise", "QMatMul", "QScan"):
        graph.values[node.output] = graph.values[node.output]._replace(packed=True)
    return node if node.reason else dataclasses.replace(node, precision=INT8)


def _with_rounding(node: Node, has_own_ranges: bool) -> Node:
    """A node from before `vta-model-3`, which did not say what part of a bias is there to round
    the result, nor whether a clip at an end of int8 is the model's own."""
    if node.reason or node.precision != INT8:
        return node
    attrs = node.attrs
    if "bias" in attrs:
        shifts = np.asarray(attrs.get("shifts", 0), np.int64)
        shifts = shifts + (0 if attrs.get("leak") else attrs.get("shift", 0))
        node = node.changed(rounding=(1 << shifts) // 2)
    rescales = "low" in attrs or node.op == "QAveragePool"
    if rescales and (has_own_ranges or "Clip" in node.label):
        node = node.changed(limits=(-128, 127))
    return node


def _nothing_seen(graph: Graph) -> dict[str, Any]:
    """Where such a model holds is found as it runs. A single score's size is told by its range."""
    sizes = {
        node.output: float(node.attrs["scales"].max()) * _TYPICAL_STEPS
        for node in graph.nodes
        if node.op == "Dequantise" and math.prod(node.attrs["shape"]) == 1
    }
    return {"yardsticks": {name: (size, size) for name, size in sizes.items()}}
