"""An ONNX model as it was exported: its inputs, its weights, and what onnxruntime makes of it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, helper, inliner, numpy_helper

from vtasim.caching import cached_property
from vtasim.errors import FileError
from vtasim.files import PathLike, note_input, read_bytes
from vtasim.graph.ends import ends_metadata
from vtasim.graph.errors import ModelError, require
from vtasim.graph.frontend import types
from vtasim.graph.frontend.importer import MALFORMED, Importer
from vtasim.graph.frontend.mixed_signs import make_weights_unsigned
from vtasim.graph.frontend.support import require_known_operators
from vtasim.graph.ir import Array, Graph, Integers, require_size
from vtasim.graph.runtime.onnx_runtime import OnnxRuntimeError, Runner
from vtasim.graph.shapes.sketch import stand_in_weights
from vtasim.graph.signature import Input

MAX_MODEL_BYTES = 1 << 31
OLDEST_OPSET = 7
#: What exporters write for any unknown size; two of these need not be equal.
_NAMELESS = ("", "?", "None", "-1")
#: onnxruntime is handed larger initialisers apart from the model, which cannot exceed 2 GiB.
_MAX_EMBEDDED_VALUES = 1 << 16


def _load(path: PathLike) -> onnx.ModelProto:
    data = read_bytes(path, MAX_MODEL_BYTES)
    try:
        model = onnx.load_model_from_string(data)
    except Exception:  # Each protobuf backend has errors of its own.
        model = onnx.ModelProto()
    if not model.graph.output:
        hint = "fetch it with `git lfs pull`" if data.startswith(b"version https:") else ""
        raise FileError(f"{path} is not an ONNX model; {hint or 'export it as ONNX again'}")
    return model


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for inner in types.subgraphs(node):
            yield from _tensors(inner)


def _weight_folders(model: Path) -> Iterator[Path]:
    """The model's own, the one that a link to it leads to, and those of its Hugging Face cache."""
    folder = Path(os.path.realpath(model.parent))
    yield from (folder, Path(os.path.realpath(model)).parent)
    for snapshots in folder.parents:
        repository = snapshots.parent
        if snapshots.name == "snapshots" and repository.name.startswith("models--"):
            for owner in (repository, repository.parent):  # Repositories share their large files.
                yield owner / "blobs"


def _load_external(tensor: onnx.TensorProto, model: Path) -> None:
    """The model chooses the file, so it may only be in one of a few folders."""
    entries = {entry.key: entry for entry in tensor.external_data}
    location = entries["location"].value
    target = Path(os.path.realpath(model.parent / location))
    is_its_own = any(map(target.is_relative_to, _weight_folders(model)))
    require(is_its_own, f"{location} leads out of its folder; copy it there if you trust it")
    require(target.is_file(), f"{location} is not a file")
    note_input(target)
    offset = int(entries["offset"].value) if "offset" in entries else 0
    left = target.stat().st_size - offset
    length = int(entries["length"].value) if "length" in entries else left
    require(offset >= 0 and 0 <= length <= left, f"{location} is cut short")
    with open(target, "rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _stood_in_for(tensor: onnx.TensorProto, model: Path) -> bool:
    """Gives noise to a tensor of floats whose file is missing. Whole numbers may be shapes."""
    location = {entry.key: entry.value for entry in tensor.external_data}["location"]
    dtype, shape = helper.tensor_dtype_to_np_dtype(tensor.data_type), tuple(tensor.dims)
    if dtype.kind != "f" or os.path.exists(model.parent / location):
        return False
    require_size(shape)
    noise = stand_in_weights(shape)
    noise = np.abs(noise) if len(shape) < 2 else noise  # A vector may hold variances.
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(noise, dtype), tensor.name))
    return True


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """PyTorch's exporter can wrap modules and operators in functions of the model's own."""
    try:
        return inliner.inline_local_functions(model)
    except (RuntimeError, *MALFORMED) as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(f"the model's functions cannot be inlined: {cause}") from None


class OnnxModel:
    """Reading one refuses every operator that nothing can run, before any other work.

    Unless it `needs_weights`, noise stands in for any whose file is missing, and `notes` says so.
    """

    def __init__(self, source: PathLike | onnx.ModelProto, needs_weights: bool = True) -> None:
        self.notes: list[str] = []
        if isinstance(source, onnx.ModelProto):
            model = onnx.ModelProto()
            model.CopyFrom(source)
        else:
            model = _load(source)
        self._model = model = _inlined(model) if model.functions else model
        for node in (inner for outer in model.graph.node for inner in types.nested(outer)):
            node.domain = _domain(node.domain)
        self._opsets = {_domain(one.domain): one.version for one in model.opset_import}
        if not OLDEST_OPSET <= (opset := self._opsets.get("", 0)) < 1 << 16:
            raise ModelError(
                f"the model has opset {opset}; convert it to {OLDEST_OPSET} or later "
                "with onnx.version_converter"
            )
        require_known_operators(model.graph)
        if not isinstance(source, onnx.ModelProto):
            self._load_weights(Path(source), needs_weights)
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        self.metadata |= ends_metadata(model.graph)
        self._weights = self._take_weights()
        self.inputs = [_input(one) for one in model.graph.input if one.name not in self._weights]

    def _load_weights(self, path: Path, needed: bool) -> None:
        try:
            for tensor in filter(
                external_data_helper.uses_external_data, _tensors(self._model.graph)
            ):
                if needed or not _stood_in_for(tensor, path):
                    _load_external(tensor, path)
                else:
                    self.notes = [f"{path} lacks the file of its weights, so noise stands in"]
        except (OSError, *MALFORMED) as error:
            raise FileError(f"{path} needs its weights in a file beside it: {error}") from None

    def _take_weights(self) -> dict[str, Array]:
        """As arrays. The model keeps only the small ones, so that memory holds the rest once."""
        weights, self._detached = {}, dict[str, Array]()
        for tensor in self._model.graph.initializer:
            try:
                array = weights[tensor.name] = types.array_of(tensor)
            except (OSError, *MALFORMED) as error:
                raise ModelError(f"initialiser {tensor.name!r} cannot be read: {error}") from None
            unchanged = array.dtype == helper.tensor_dtype_to_np_dtype(tensor.data_type)
            if array.size > _MAX_EMBEDDED_VALUES and unchanged and tensor.data_type in types.DTYPES:
                self._detached[tensor.name] = array
                tensor.CopyFrom(_placeholder(tensor))
        # Protobuf frees nothing until the whole message goes.
        self._model = onnx.load_model_from_string(self._model.SerializeToString())
        return weights

    def graph(self, inputs: Sequence[Input], integers: Integers = Integers.CHOSEN_AFRESH) -> Graph:
        """The float graph, for inputs whose dimensions are all bound."""
        importer = Importer(self._opsets, self._model.ir_version, integers)
        return importer.read(self._model.graph, self._weights, inputs)

    def tensors(self, inputs: Sequence[Input]) -> Graph:
        """What import finds out about each tensor, under the model's own names."""
        importer = Importer(self._opsets, self._model.ir_version, Integers.CHOSEN_AFRESH)
        importer.read(self._model.graph, self._weights, inputs)
        return importer.own_tensors()

    def in_float32(self) -> onnx.ModelProto:
        """A copy that holds all its weights, and has float32 in them and in its nodes."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        del model.graph.value_info[:]
        for node in model.graph.node:
            types.narrow_floats(node)
        for tensor in model.graph.initializer:
            if tensor.data_type in types.DTYPES:
                tensor.CopyFrom(numpy_helper.from_array(self._weights[tensor.name], tensor.name))
        return model

    @cached_property
    def _runner(self) -> Runner | None:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        make_weights_unsigned(model.graph)
        try:
            return Runner(model.SerializeToString(), self._detached)
        except OnnxRuntimeError:
            return None

    def run(self, feed: Mapping[str, Array]) -> dict[str, Array] | None:
        """onnxruntime's outputs for the model as it is, or None if it cannot run that."""
        if not self._runner:
            return None
        graph = self._model.graph
        codes = {one.name: one.type.tensor_type.elem_type for one in graph.input}
        typed = {
            n: np.asarray(x, helper.tensor_dtype_to_np_dtype(codes[n])) for n, x in feed.items()
        }
        loops = any(inner.op_type == "Loop" for node in graph.node for inner in types.nested(node))
        try:
            results = self._runner.run(typed, loops)
        except OnnxRuntimeError:
            return None
        return {
            name: result.astype(np.float32, copy=False) if result.dtype.kind == "f" else result
            for name, result in zip(self._runner.output_types, results, strict=True)
        }


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _placeholder(tensor: onnx.TensorProto) -> onnx.TensorProto:
    return onnx.TensorProto(
        name=tensor.name,
        dims=tensor.dims,
        data_type=tensor.data_type,
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key="location", value="in memory")],
    )


def _input(declared: onnx.ValueInfoProto) -> Input:
    name, tensor = declared.name, declared.type.tensor_type
    if not tensor.HasField("shape") or tensor.elem_type not in types.DTYPES:
        raise ModelError(f"input {name!r} is not a tensor of numbers with a known count of axes")
    sizes = (
        dim.dim_value
        if dim.dim_value > 0
        else (f"{name}.{axis}" if dim.dim_param in _NAMELESS else dim.dim_param)
        for axis, dim in enumerate(tensor.shape.dim)
    )
    return Input(name, tuple(sizes), types.DTYPES[tensor.elem_type])
