"""From ONNX's nodes to the float graph: each by its converter, or else by onnxruntime."""

import contextlib
import importlib
import pkgutil
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx

from vtasim.data.signature import Input
from vtasim.errors import InputError, ModelError
from vtasim.graph.errors import require
from vtasim.graph.frontend import operators, types
from vtasim.graph.frontend.builder import CONVERTERS, STANDARD_OPSET, Builder
from vtasim.graph.frontend.doubles import Doubles, cast
from vtasim.graph.frontend.draft import Draft, Integers
from vtasim.graph.frontend.host_nodes import HostNodes
from vtasim.graph.frontend.operators import blocked, registered
from vtasim.graph.frontend.refusals import refusal
from vtasim.graph.frontend.support import full_type, node_name
from vtasim.graph.ir import NOISE_SEED, Array, Graph, Value, require_size
from vtasim.graph.reference import kernels, walk
from vtasim.graph.reference.onnx_runtime import OnnxRuntimeError

for _family in pkgutil.iter_modules(operators.__path__):
    importlib.import_module(f"{operators.__name__}.{_family.name}")

#: What converters and NumPy raise when a node's attributes or inputs make no sense.
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, onnx.checker.ValidationError)
#: Exporters give an empty tensor for a setting that they leave out.
_TAKE_EMPTY_INPUTS = ("Concat", "Reshape", "Resize", "Shape", "Size")
#: Exporters name a mask or indices that nothing reads.
_OPTIONAL_SECOND_OUTPUT = ("Dropout", "MaxPool")


def _names_read(graph: onnx.GraphProto) -> set[str]:
    names = {output.name for output in graph.output}
    for node in graph.node:
        names.update(node.input, *map(_names_read, walk.subgraphs(node)))
    return names


def _require_more_than_noise(graph: Graph) -> None:
    drawing = [node for node in graph.nodes if NOISE_SEED in node.inputs]
    work = {node.label for node in graph.nodes if node not in drawing} - {"Cast"}
    if drawing and work.isdisjoint(name.rpartition(".")[2] for name in CONVERTERS):
        raise ModelError(
            f"{drawing[0]} draws random numbers, and the model has no layer or arithmetic to use "
            "them in, so there is nothing to compile or to check; run it in onnxruntime"
        )


class Importer(Draft):
    """Builds a graph from ONNX nodes, one after another."""

    def __init__(self, opsets: Mapping[str, int], ir_version: int, integers: Integers) -> None:
        super().__init__(opsets, integers)
        self._host, self._doubles, self._used = HostNodes(self), Doubles(), set[str]()
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version = min(ir_version, onnx.IR_VERSION)
        self._context.opset_imports = self.opsets

    def read(
        self, source: onnx.GraphProto, weights: Mapping[str, Array], inputs: Sequence[Input]
    ) -> Graph:
        graph = self.graph
        self.constant(NOISE_SEED, np.zeros((), np.int64))
        graph.inputs = tuple(one.name for one in inputs)
        for one in inputs:
            graph.values[one.name] = Value(one.fixed_shape(), one.dtype)
            self.scope[one.name] = one.name
            try:
                require_size(one.fixed_shape())
            except OverflowError as error:
                raise InputError(f"input {one.name!r}: {error}") from None
        self._used = _names_read(source)
        self._add_all(source.node, weights)
        for output in source.output:
            if not (name := self.scope.get(output.name)):
                raise ModelError(f"no node gives the output {output.name!r}; export it again")
            dtype = graph.values[name].dtype
            if dtype.startswith(types.SEQUENCE) or not types.is_computable(dtype):
                raise ModelError(
                    f"output {output.name!r} has the type {dtype}; give it a tensor of numbers"
                )
            graph.outputs[output.name] = self._as_declared(name, output)
        graph = graph.pruned()
        _require_more_than_noise(graph)
        return graph

    def _as_declared(self, name: str, output: onnx.ValueInfoProto) -> str:
        """Half precision is computed as float32, and rounded only here."""
        if output.type.tensor_type.elem_type != onnx.TensorProto.FLOAT16:
            return name
        b = Builder(self, self._host, onnx.NodeProto(), output.name, "", [], {}, STANDARD_OPSET)
        return cast(b, name, "float16")

    def own_tensors(self) -> Graph:
        """After `read`: the values and constants under the model's own names, with no nodes."""
        graph, names = self.graph, {own: name for own, name in self.scope.items() if name}
        return Graph(
            graph.inputs,
            values={own: graph.values[name] for own, name in names.items()},
            constants={own: graph.constants[n] for own, n in names.items() if n in graph.constants},
        )

    def _add_all(self, nodes: Iterable[onnx.NodeProto], weights: Mapping[str, Array]) -> None:
        for name, array in weights.items():
            self.scope[name] = self.constant(name, array)
        for node in nodes:
            try:
                results = self._add(node)
            except MALFORMED as error:
                raise ModelError(self._complaint(node, error)) from None
            self.scope.update(
                (name, to) for name, to in zip(node.output, results, strict=False) if name
            )

    def _complaint(self, node: onnx.NodeProto, error: Exception) -> str:
        values = [self.graph.values[self.scope[n]] for n in node.input if self.scope.get(n)]
        shapes = " and ".join(str(value.shape) for value in values if value.fixed)
        where = f"node {node_name(node)!r} ({node.op_type})"
        cause = f"{error} is not supported" if isinstance(error, KeyError) else str(error)
        cause = cause.partition("\n")[0]
        return f"{where}, on inputs of {shapes}: {cause}" if shapes else f"{where}: {cause}"

    def _add(self, node: onnx.NodeProto) -> Sequence[str]:
        b = self._builder(node)
        if full_type(node) == "If" and b.x in self.graph.constants:
            taken = "then_branch" if self.graph.constants[b.x].item() else "else_branch"
            return self._add_branch(b.attrs[taken])
        read = {own: self.tensor(own) for own in (*node.input, *walk.outer_names(node)) if own}
        if plain := blocked.plain_inputs(b, read):
            with self._inner_scope(plain):
                return [blocked.in_blocks(b, name) for name in self._add(node)]
        doubles = {own: name for own, name in read.items() if b.dtype(name) == "float64"}
        if not doubles:
            return self._place(b, node)
        if not self._doubles.suits_float32(b, doubles.values()):
            with contextlib.suppress(ValueError):  # onnxruntime lacks many kernels for doubles.
                return self._place(b, node)
        narrowed = {own: self._doubles.narrowed(b, name) for own, name in doubles.items()}
        with self._inner_scope(narrowed):
            types.to_float32(b.proto, [onnx.TensorProto.DOUBLE])
            results = self._place(self._builder(b.proto), node)
        return [self._doubles.widened(b, name) for name in results]

    @contextlib.contextmanager
    def _inner_scope(self, names: dict[str, str]) -> Iterator[None]:
        self.scope = self.scope.new_child(names)
        try:
            yield
        finally:
            self.scope = self.scope.parents

    def _builder(self, node: onnx.NodeProto) -> Builder:
        inputs = [self.tensor(name) for name in node.input]
        proto = onnx.NodeProto()
        proto.CopyFrom(node)
        types.to_float32(proto)
        if node.op_type in _OPTIONAL_SECOND_OUTPUT and self._used.isdisjoint(node.output[1:]):
            del proto.output[1:]
        attrs = types.attributes(proto)
        return Builder(
            self, self._host, proto, node_name(node), node.op_type, inputs, attrs, self.opsets[""]
        )

    def _place(self, b: Builder, node: onnx.NodeProto) -> Sequence[str]:
        kind = full_type(node)
        if kind in kernels.REGISTERED:
            return [registered.convert(b, kind)]
        if why := refusal(b):
            raise ValueError(why)
        if kind not in CONVERTERS:
            return b.on_host()
        if not node.domain:
            onnx.checker.check_node(node, self._context)
            self._check_types(b)
        return self._convert(b, kind)

    def _convert(self, b: Builder, kind: str) -> Sequence[str]:
        values = [self.graph.values[name] for name in b.inputs if name]
        if not all(value.fixed for value in values):
            return b.on_host("its shape depends on the inputs' values")
        if any(0 in value.shape for value in values) and kind not in _TAKE_EMPTY_INPUTS:
            return b.on_host("an input is empty")
        if not all(types.is_computable(value.dtype) for value in values):
            return b.on_host()
        try:
            with np.errstate(all="ignore"):
                results = b.convert()
            require(not any(b.proto.output[len(results) :]), "VTA gives only its first output")
            return results
        except OnnxRuntimeError:
            return b.on_host()
        except (ValueError, TypeError, LookupError) as error:
            try:
                return b.on_host(str(error))
            except OnnxRuntimeError as failure:
                raise ValueError(f"{error}; and onnxruntime says: {failure}") from None

    def _add_branch(self, branch: onnx.GraphProto) -> list[str]:
        weights = {one.name: types.array_of(one) for one in branch.initializer}
        with self._inner_scope({}):
            self._add_all(branch.node, weights)
            return [self.tensor(output.name) for output in branch.output]

    def _check_types(self, b: Builder) -> None:
        schema, seen = onnx.defs.get_schema(b.op_type, b.opset), dict[str, str]()
        for at, name in enumerate(b.inputs):
            formal = schema.inputs[min(at, len(schema.inputs) - 1)]
            if name and types.is_computable(dtype := b.dtype(name)):
                spelt = f"tensor({dtype.replace('float32', 'float').replace('float64', 'double')})"
                allowed = spelt in formal.types or dtype.startswith(types.SEQUENCE)
                require(allowed, f"its input {formal.name} cannot be {dtype}; add a Cast")
                other = seen.setdefault(formal.type_str, dtype)
                require(other == dtype, f"it mixes {other} with {dtype}; add a Cast")
