"""Leaving a node to onnxruntime: making it a model of its own, and finding its results' shapes."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from vtasim.graph.errors import require
from vtasim.graph.frontend import types
from vtasim.graph.frontend.draft import Draft
from vtasim.graph.frontend.quirks import corrected, runnable_version, spell_out_pads
from vtasim.graph.frontend.support import draws_noise
from vtasim.graph.ir import NOISE_SEED, Array, Host, Onnx, Shape, Value, require_size
from vtasim.graph.reference import walk
from vtasim.graph.reference.onnx_runtime import OnnxRuntimeError, node_runner, run_node

#: A version that every onnxruntime that we support can read.
_IR_VERSION = 10
#: A constant that decides a shape is no larger than this.
_MAX_SETTING_VALUES = 1024
_MAX_EMBEDDED_VALUES = 16
#: Even float inputs can decide the shapes of these operators' results.
_SHAPED_BY_VALUES = {
    *("Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "OneHot"),
    *("Range", "Resize", "Unique", "Upsample"),
}
_NO_OPERATOR = "VTA has no such operator"


def _static_shape(declared: onnx.TypeProto | None) -> Shape | None:
    if declared is None or not declared.tensor_type.HasField("shape"):
        return None
    dims = declared.tensor_type.shape.dim
    known = all(dim.HasField("dim_value") for dim in dims)
    return tuple(dim.dim_value for dim in dims) if known else None


def _result_types(work: Onnx) -> list[str]:
    dtypes = [*map(types.dtype_named, node_runner(work.model).output_types.values())]
    for dtype in dtypes:
        require(types.is_computable(dtype), f"results of the type {dtype} are not supported")
    return dtypes


def _by_reference(model: bytes, arrays: Sequence[Array]) -> list[Array]:
    """By ONNX's own implementation, which is slow to import."""
    from onnx.reference import ReferenceEvaluator

    try:
        evaluator = ReferenceEvaluator(model)
        feed = dict(zip(evaluator.input_names, arrays, strict=True))
        return [*map(np.asarray, evaluator.run(None, feed))]
    except (RuntimeError, AssertionError) as error:
        raise ValueError(str(error)) from None


class HostNodes:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._graph = draft, draft.graph
        #: For each sequence whose shapes are fixed, tensors of those shapes.
        self._sequences: dict[str, list[Any]] = {}

    def add(
        self, original: onnx.NodeProto, title: str, given: Sequence[str], opset: int, reason: str
    ) -> list[str]:
        """The node's outputs, which are constants if its inputs are.

        With a `reason`, a converter has found fault with it, so it must prove that it can run.
        """
        graph, proto = self._graph, onnx.NodeProto()
        proto.CopyFrom(original)
        proto.name = proto.doc_string = ""
        del proto.metadata_props[:]
        if any(given[:1]) and graph.values[given[0]].fixed:
            spell_out_pads(proto, graph.shape(given[0]))
        # Names that say nothing let equal nodes share a session.
        proto.input[:] = [name and f"vtasim.input{at}" for at, name in enumerate(given)]
        proto.output[:] = [name and f"vtasim.output{at}" for at, name in enumerate(proto.output)]
        sources = {inner: name for inner, name in zip(proto.input, given, strict=True) if name}
        sources |= {name: self._draft.tensor(name) for name in walk.outer_names(proto)}

        embedded = {inner for inner, name in sources.items() if self._is_embedded(name, given)}
        inputs = tuple(name for inner, name in sources.items() if inner not in embedded)
        loops = any(inner.op_type == "Loop" for inner in walk.nested(proto))
        work = Onnx(self._model(proto, sources, embedded, opset), loops)
        constant = all(name in graph.constants for name in inputs)
        if draws_noise(walk.nested(proto)):
            inputs, constant = (*inputs, NOISE_SEED), False
            work = work._replace(salt=next(self._draft.salts))
        inferred = self._inferred_shapes(proto, sources, opset)
        for shape in inferred:
            require_size(shape or ())
        node = Host(work, name=title, label=proto.op_type, inputs=inputs)
        node = node.on_host(reason or _NO_OPERATOR)
        if constant and (results := self._folded(work, inputs, proto, sources)):
            names = [self._draft.constant(title, result) for result in results]
        else:
            names = self._append(node, work, proto, inferred, must_run=bool(reason))
        made = iter(names)
        return [name and next(made) for name in proto.output]

    def _folded(
        self, work: Onnx, inputs: Sequence[str], proto: onnx.NodeProto, sources: Mapping[str, str]
    ) -> Sequence[Array]:
        """The results of a node whose inputs are all constant, unless one is a sequence."""
        graph = self._graph
        arrays = [graph.constants[name] for name in inputs]
        try:
            dtypes = _result_types(work)
        except ValueError:
            # onnxruntime has few kernels for types such as int4, and cannot hand them over.
            codes = [one.i for one in proto.attribute if one.name in types.TYPE_ATTRIBUTES]
            given = [graph.values[name].dtype for name in sources.values()]
            if set(codes) <= types.DTYPES.keys() and all(map(types.is_computable, given)):
                raise
            return _by_reference(work.model, arrays)
        if any(dtype.startswith(types.SEQUENCE) for dtype in dtypes):
            return ()
        return run_node(work, *arrays)

    def _least_opsets(self, node: onnx.NodeProto, opset: int) -> list[onnx.OperatorSetIdProto]:
        """The oldest that give the node its meaning: onnxruntime may not know the model's yet."""
        known, nodes = self._draft.opsets, [*walk.nested(node)]
        standard = (runnable_version(one.op_type, opset) for one in nodes if not one.domain)
        versions = {"": max(standard, default=min(opset, known[""]))}
        versions |= {one.domain: known.get(one.domain, 1) for one in nodes if one.domain}
        return [helper.make_opsetid(*entry) for entry in versions.items()]

    def _is_embedded(self, name: str, given: Sequence[str]) -> bool:
        """Whether onnxruntime must find a constant in the model, as a setting or for its type."""
        value = self._graph.values[name]
        is_setting = value.dtype == "int64" and math.prod(value.shape) <= _MAX_EMBEDDED_VALUES
        is_setting |= 0 in value.shape  # Exporters give an empty tensor for one that is left out.
        if is_setting and name in self._graph.constants and name not in given[:1]:
            return True
        return not types.is_computable(value.dtype)

    def _model(
        self, proto: onnx.NodeProto, sources: Mapping[str, str], embedded: set[str], opset: int
    ) -> bytes:
        inputs, constants = [], []
        values = {inner: self._graph.values[name] for inner, name in sources.items()}
        # ONNX's rule for a resize takes sizes of an unknown length for none. So it is told the
        # length, or else no shape at all.
        resizes = (one for one in walk.nested(proto) if one.op_type == "Resize")
        sized = {name for one in resizes for name in one.input[1:]} & values.keys()
        if not all(values[name].fixed for name in sized):
            values = {inner: value._replace(fixed=False) for inner, value in values.items()}
        for inner, name in sources.items():
            if inner in embedded:
                constants.append(numpy_helper.from_array(self._graph.constants[name], inner))
            else:
                inputs.append(types.declared(inner, values[inner], sizes=inner in sized))
        outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
        dtypes = [self._graph.values[sources[name]].dtype if name else "" for name in proto.input]
        graph = helper.make_graph(corrected(proto, dtypes), "node", inputs, outputs, constants)
        opsets = self._least_opsets(proto, opset)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _inferred_shapes(
        self, proto: onnx.NodeProto, sources: Mapping[str, str], opset: int
    ) -> list[Shape | None]:
        """What ONNX's rules can tell with no values but the constants'."""
        declared, settings, found = {}, {}, {}
        for inner, name in sources.items():
            value, constant = self._graph.values[name], self._graph.constants.get(name)
            if types.is_computable(value.dtype):
                declared[inner] = types.declared(inner, value, sizes=True).type
            if constant is not None and constant.size <= _MAX_SETTING_VALUES:
                settings[inner] = numpy_helper.from_array(constant, inner)
        opsets = self._least_opsets(proto, opset)
        unknown = (
            onnx.defs.SchemaError,
            shape_inference.InferenceError,
            onnx.checker.ValidationError,
        )
        with contextlib.suppress(*unknown, KeyError, RuntimeError, ValueError):
            schema = onnx.defs.get_schema(proto.op_type, opset, proto.domain)
            found = shape_inference.infer_node_outputs(
                schema, proto, declared, settings, opset_imports=opsets
            )
        return [_static_shape(found.get(name)) for name in proto.output if name]

    def _append(
        self,
        node: Host,
        work: Onnx,
        proto: onnx.NodeProto,
        inferred: list[Shape | None],
        must_run: bool,
    ) -> list[str]:
        """A trial has the last word on shapes, since ONNX's rules and onnxruntime can differ."""
        graph, trial, dtypes = self._graph, None, _result_types(work)
        computed = [graph.values[name] for name in node.inputs if name not in graph.constants]
        floats_only = all(value.dtype.endswith(types.FLOATS) for value in computed)
        # Computed integers may be sizes or axes, except to onnxruntime's own operators.
        ordinary = (floats_only or bool(proto.domain)) and proto.op_type not in _SHAPED_BY_VALUES
        fixed = None not in inferred or ordinary
        if fixed and all(value.fixed for value in computed):
            try:
                trial = run_node(work, *map(self._stand_in, node.inputs))
            except OnnxRuntimeError:
                if (
                    floats_only and ordinary
                ) or must_run:  # So our made-up values are not to blame.
                    raise
        shapes = inferred
        if trial:
            shapes = [result.shape if isinstance(result, np.ndarray) else () for result in trial]
        values = [
            Value(shape or (), dtype, fixed=shape is not None)
            for shape, dtype in zip(shapes, dtypes, strict=True)
        ]
        names = self._draft.append(node, values)
        for name, result in zip(names, trial or (), strict=False):
            if isinstance(result, list):
                self._sequences[name] = result
        return names

    def _stand_in(self, name: str) -> Any:
        if name in self._graph.constants:
            return self._graph.constants[name]
        if name in self._sequences:
            return self._sequences[name]
        return np.ones(*self._graph.values[name][:2])
