"""Reading an ONNX file. This is the only module that knows the `onnx` package."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, inliner, numpy_helper

from vtasim.errors import FileError
from vtasim.files import PathLike, note_input, read_bytes
from vtasim.graph.ends import ends_metadata
from vtasim.graph.errors import InputError, ModelError
from vtasim.graph.frontend import layout_ops, math_ops, window_ops
from vtasim.graph.frontend.builder import Builder, Converter, require_size
from vtasim.graph.frontend.lstm_op import convert_lstm
from vtasim.graph.frontend.shapes import require
from vtasim.graph.ir import Array, Graph, Value
from vtasim.graph.numeric import interpreter
from vtasim.graph.signature import Input, fitted

CONVERTERS: dict[str, Converter] = {
    **layout_ops.CONVERTERS,
    **math_ops.CONVERTERS,
    **window_ops.CONVERTERS,
    "LSTM": convert_lstm,
}
MAX_MODEL_BYTES = 1 << 31
OLDEST_OPSET = 7
_STANDARD_DOMAINS = ("", "ai.onnx")
#: What exporters write for any unknown size; two of these need not be equal.
_NAMELESS = ("", "?", "None", "-1")
_FLOATS = ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE")
_OTHERS = ("BOOL", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)))
_DTYPES = {
    getattr(onnx.TensorProto, name): "float32" if name in _FLOATS else name.lower()
    for name in _FLOATS + _OTHERS
}
#: What converters and NumPy raise when a node's attributes or inputs make no sense.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, onnx.checker.ValidationError)


def _dtype(code: int) -> str:
    require(code in _DTYPES, f"ONNX type {code} is not supported; use floats or whole integers")
    return _DTYPES[code]


def _array(tensor: onnx.TensorProto) -> Array:
    return numpy_helper.to_array(tensor).astype(_dtype(tensor.data_type), copy=False)


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.name in ("to", "output_dtype"):
        return _dtype(value or onnx.TensorProto.UINT8)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode() for text in value]
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value


def _name(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def _load(path: PathLike) -> onnx.ModelProto:
    data = read_bytes(path, MAX_MODEL_BYTES)
    try:
        model = onnx.load_model_from_string(data)
    except Exception:  # Each protobuf backend has errors of its own.
        model = onnx.ModelProto()
    if not model.graph.output:
        hint = "fetch it with `git lfs pull`" if data.startswith(b"version https:") else ""
        raise FileError(f"{path} is not an ONNX model; {hint or 'export it as ONNX again'}")
    folder = os.path.dirname(path) or "."
    for tensor in external_data_helper._get_all_tensors(model):
        for entry in tensor.external_data:
            if entry.key == "location":
                note_input(os.path.join(folder, entry.value))
    try:
        external_data_helper.load_external_data_for_model(model, folder)
    except (OSError, *_MALFORMED) as error:
        raise FileError(f"{path} needs its weights in a file beside it: {error}") from None
    return model


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """PyTorch's exporter can wrap modules and operators in functions of the model's own."""
    try:
        return inliner.inline_local_functions(model)
    except (RuntimeError, *_MALFORMED) as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(f"the model's functions cannot be inlined: {cause}") from None


class OnnxModel:
    """Reading one refuses every operator that nothing can run, before any other work."""

    def __init__(self, source: PathLike | onnx.ModelProto) -> None:
        model = source if isinstance(source, onnx.ModelProto) else _load(source)
        model = _inlined(model) if model.functions else model
        self._graph = model.graph
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version = min(model.ir_version, onnx.IR_VERSION)
        versions = [one.version for one in model.opset_import if one.domain in _STANDARD_DOMAINS]
        self._opset = max(versions, default=0)
        if not OLDEST_OPSET <= self._opset < 1 << 16:
            raise ModelError(
                f"the model has opset {self._opset}; convert it to {OLDEST_OPSET} or later "
                "with onnx.version_converter"
            )
        self._context.opset_imports = dict.fromkeys(_STANDARD_DOMAINS, self._opset)
        self._refuse_unsupported()
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        self.metadata |= ends_metadata(model.graph)
        weights = {tensor.name for tensor in self._graph.initializer}
        self.inputs = [_input(one) for one in self._graph.input if one.name not in weights]

    def _refuse_unsupported(self) -> None:
        first: dict[str, str] = {}
        for node in self._graph.node:
            op = node.op_type
            op = op if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{op}"
            if op not in CONVERTERS:
                first.setdefault(op, _name(node))
        if first:
            listed = ", ".join(f"{op!r} (node {name!r})" for op, name in first.items())
            raise ModelError(
                f"neither VTA nor the host can run {listed}; "
                "export the model with the operators that docs/networks.md lists"
            )

    def run(self, feed: dict[str, Array]) -> dict[str, Array] | None:
        """The float model's outputs."""
        return interpreter.run(self.graph(fitted(self.inputs, feed)), feed)

    def graph(self, inputs: Sequence[Input]) -> Graph:
        """The float graph, for inputs whose dimensions are all bound."""
        graph = Graph(tuple(one.name for one in inputs))
        for one in inputs:
            graph.values[one.name] = Value(one.fixed_shape(), one.dtype)
            try:
                require_size(one.fixed_shape())
            except ValueError as error:
                raise InputError(f"input {one.name!r}: {error}") from None
        for tensor in self._graph.initializer:
            try:
                array = graph.constants[tensor.name] = _array(tensor)
            except (OSError, *_MALFORMED) as error:
                raise ModelError(f"initialiser {tensor.name!r} cannot be read: {error}") from None
            graph.values[tensor.name] = Value(array.shape, array.dtype.name)

        tensors = {"": "", **{name: name for name in graph.values}}
        used = {name for node in self._graph.node for name in node.input}
        used |= {output.name for output in self._graph.output}
        for node in self._graph.node:
            results = self._convert(graph, node, tensors)
            for name in filter(used.__contains__, filter(None, node.output[len(results) :])):
                raise ModelError(
                    f"node {_name(node)!r} ({node.op_type}): its output {name!r} is not "
                    "supported; export the model without it"
                )
            tensors |= {name: to for name, to in zip(node.output, results, strict=False) if name}
        for output in self._graph.output:
            if not tensors.get(output.name):
                raise ModelError(f"no node gives the output {output.name!r}; export it again")
            graph.outputs[output.name] = tensors[output.name]
        return graph.pruned()

    def _convert(self, graph: Graph, node: onnx.NodeProto, tensors: dict[str, str]) -> list[str]:
        described = f"node {_name(node)!r} ({node.op_type})"
        for name in node.input:
            if name not in tensors:
                raise ModelError(f"{described} reads {name!r}, which no earlier node gives")
        inputs = [tensors[name] for name in node.input]
        try:
            onnx.checker.check_node(node, self._context)
            self._check_types(node, [graph.values[name].dtype if name else "" for name in inputs])
            attrs = {attribute.name: _attribute(attribute) for attribute in node.attribute}
            builder = Builder(
                graph, _name(node), node.op_type, inputs, len(node.output), attrs, self._opset
            )
            with np.errstate(all="ignore"):
                results = CONVERTERS[node.op_type](builder)
        except _MALFORMED as error:
            shapes = " and ".join(str(graph.shape(name)) for name in inputs if name)
            cause = f"{error} is not supported" if isinstance(error, KeyError) else str(error)
            where = f"{described}, on inputs of {shapes}" if shapes else described
            raise ModelError(f"{where}: {cause.partition(chr(10))[0]}") from None
        return [results] if isinstance(results, str) else list(results)

    def _check_types(self, node: onnx.NodeProto, dtypes: list[str]) -> None:
        schema, seen = onnx.defs.get_schema(node.op_type, self._opset), dict[str, str]()
        for at, dtype in enumerate(dtypes):
            formal = schema.inputs[min(at, len(schema.inputs) - 1)]
            if dtype:
                allowed = f"tensor({dtype.replace('float32', 'float')})" in formal.types
                require(allowed, f"its input {formal.name} cannot be {dtype}; add a Cast")
                other = seen.setdefault(formal.type_str, dtype)
                require(other == dtype, f"it mixes {other} with {dtype}; add a Cast")


def _input(declared: onnx.ValueInfoProto) -> Input:
    name, tensor = declared.name, declared.type.tensor_type
    if not tensor.HasField("shape") or tensor.elem_type not in _DTYPES:
        raise ModelError(f"input {name!r} is not a tensor of numbers with a known count of axes")
    sizes = (
        dim.dim_value
        if dim.dim_value > 0
        else (f"{name}.{axis}" if dim.dim_param in _NAMELESS else dim.dim_param)
        for axis, dim in enumerate(tensor.shape.dim)
    )
    return Input(name, tuple(sizes), _DTYPES[tensor.elem_type])
