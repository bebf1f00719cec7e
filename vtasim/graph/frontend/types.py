"""ONNX's types as ours. Half and double precision are computed as float32."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from vtasim.graph.errors import require
from vtasim.graph.ir import Array, Value

_FLOATS = ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE")
_OTHERS = ("BOOL", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)))
DTYPES: dict[int, str] = {
    getattr(TensorProto, name): "float32" if name in _FLOATS else name.lower()
    for name in _FLOATS + _OTHERS
}
_CODES = {name.lower(): getattr(TensorProto, name) for name in _OTHERS}
_CODES["float32"] = TensorProto.FLOAT
#: The attributes whose integer is a type.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
#: The type of a sequence of tensors is this, and then the type of those.
SEQUENCE = "sequence of "


def array_of(tensor: TensorProto) -> Array:
    """A type that we do not compute in, such as int4, is kept for onnxruntime to convert."""
    require(not onnx.external_data_helper.uses_external_data(tensor), "its data is not loaded")
    array = numpy_helper.to_array(tensor)
    return array.astype(DTYPES.get(tensor.data_type, array.dtype), copy=False)


def is_computable(dtype: str) -> bool:
    return dtype.removeprefix(SEQUENCE) in _CODES


def dtype_named(text: str) -> str:
    """From onnxruntime's name for a type, such as "tensor(float)"."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "seq":
        return SEQUENCE + dtype_named(inner)
    return {"float": "float32"}.get(inner, inner) if kind == "tensor" else text


def declared(name: str, value: Value, sizes: bool) -> onnx.ValueInfoProto:
    """With or without the sizes of its axes."""
    code = _CODES[value.dtype.removeprefix(SEQUENCE)]
    if value.dtype.startswith(SEQUENCE):
        return helper.make_tensor_sequence_value_info(name, code, None)
    shape = value.shape if sizes else [None] * len(value.shape)
    return helper.make_tensor_value_info(name, code, shape if value.fixed else None)


def attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode() for text in value]
    if isinstance(value, TensorProto):
        return array_of(value)
    return value.decode() if isinstance(value, bytes) else value


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, and those of its branches and bodies."""
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from nested(inner)


def _narrowed(code: int) -> int:
    return TensorProto.FLOAT if DTYPES.get(code) == "float32" else code


def _narrow_tensor(tensor: TensorProto) -> None:
    if _narrowed(tensor.data_type) != tensor.data_type:
        tensor.CopyFrom(numpy_helper.from_array(array_of(tensor), tensor.name))


def narrow_floats(node: onnx.NodeProto) -> None:
    """Make every float type that the node mentions float32."""
    for inner in nested(node):
        for attribute in inner.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.type == AttributeProto.INT:
                attribute.i = _narrowed(attribute.i)
            elif attribute.HasField("t"):
                _narrow_tensor(attribute.t)
        for graph in subgraphs(inner):
            del graph.value_info[:]
            for tensor in graph.initializer:
                _narrow_tensor(tensor)
            for end in (*graph.input, *graph.output):
                if end.type.HasField("tensor_type"):
                    end.type.tensor_type.elem_type = _narrowed(end.type.tensor_type.elem_type)
