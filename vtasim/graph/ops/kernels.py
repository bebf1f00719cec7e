"""Users' own kernels, registered for ONNX operators.

A saved model names a kernel by its kind and settings. The user imports the module that defines it:
no code comes from a model.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vtasim.compiler import WorkloadError
from vtasim.compiler.lang import Kernel, arranged
from vtasim.compiler.lang.fingerprint import fingerprint
from vtasim.compiler.lang.tracer import trace
from vtasim.compiler.operator import OUTPUT
from vtasim.compiler.registry import OPERATORS, parse_operator
from vtasim.errors import VtaError
from vtasim.graph.errors import ModelError, require
from vtasim.graph.ir import INT8, Array, Graph, Node, Shape, Value
from vtasim.graph.numeric.integer import require_finite, to_int8
from vtasim.graph.ops.op import Converter, Launch, Lowered, Op, Role, driven
from vtasim.graph.runtime.onnx_runtime import run_node
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.graph.frontend.builder import Builder
    from vtasim.graph.quantise.quantiser import Quantiser


#: An input is lost if rounding and clipping take this share of it.
_LOST_INPUT = 0.2


@dataclass(frozen=True)
class KernelNode:
    """An ONNX node, as the function given to `register_operator` sees it.

    `shapes` and `scales` are those of the computed inputs, in order, and `constants` holds the
    other inputs. A scale is the value of one int8 step, as calibration has chosen it.
    """

    name: str
    attributes: Mapping[str, Any]
    shapes: Sequence[Shape]
    scales: Sequence[float]
    constants: Sequence[Array]
    output_shape: Shape
    output_scale: float
    config: Config


@dataclass(frozen=True)
class KernelCall:
    """How a kernel computes a node.

    `inputs` names its int8 tensor for each computed input, and `constants` holds the arrays of its
    other tensors. `output_scale` is the value of one step of its output, if that is not the node's.
    Each tensor may have any shape with the same values in the same order.
    """

    kernel: Kernel
    inputs: Sequence[str]
    constants: Mapping[str, ArrayLike] = field(default_factory=dict)
    output_scale: float | None = None


class _Registration(NamedTuple):
    lower: Callable[[KernelNode], KernelCall | None]
    floats: Callable[..., ArrayLike] | None


REGISTERED: dict[str, _Registration] = {}


def register_operator(
    op_type: str,
    lower: Callable[[KernelNode], KernelCall | None],
    *,
    domain: str = "",
    floats: Callable[..., ArrayLike] | None = None,
) -> None:
    """From now on, run this ONNX operator by a kernel. Its node must have one float output.

    `lower` gives the call for a node, or None to leave that node on the host.
    `floats(*inputs, **attributes)` is its result in NumPy, for an operator that onnxruntime lacks.
    """
    kind = f"{domain}.{op_type}" if domain not in ("", "ai.onnx") else op_type
    REGISTERED[kind] = _Registration(lower, floats)


def _called(kind: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except VtaError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ModelError(f"the function registered for {kind} failed: {cause}") from error


def _in_floats(*inputs: Array, kind: str, attributes: Any, **attrs: Any) -> Any:
    if "model" in attrs:
        return run_node(*inputs, **attrs)
    floats = REGISTERED[kind].floats if kind in REGISTERED else None
    if not floats:
        raise ModelError(f"the model needs the operator {kind}; name its module with --kernels")
    return np.asarray(_called(kind, floats, *inputs, **dict(attributes)), np.float32)


def convert(b: Builder, kind: str) -> str:
    require(len(b.proto.output) == 1, "a registered operator must have one output")
    names = [name for name in b.inputs if name]
    require(all(b.graph.values[name].fixed for name in names), "its shapes must be fixed")
    attrs = {"kind": kind, "attributes": tuple(b.attrs.items())}
    if not REGISTERED[kind].floats:
        (result,) = b.on_host()
        constants = tuple(b.graph.constants[name] for name in names if name in b.graph.constants)
        return b.recognise(result, "Registered", **attrs, constants=constants)
    stand_ins = [b.graph.constants.get(n, np.ones(*b.graph.values[n][:2])) for n in names]
    trial = _in_floats(*stand_ins, kind=kind, attributes=attrs["attributes"])
    if all(name in b.graph.constants for name in names):
        return b.constant(trial)
    node = Node(b.name, "Registered", tuple(names), (), attrs, b.label)
    return b.importer.append(node, [Value(trial.shape, "float32")])[0]


def _obstacle(node: Node, graph: Graph) -> str:
    values = [graph.values[n] for n in (*node.inputs, node.output) if n not in graph.constants]
    floats = all(value.dtype == "float32" and value.fixed for value in values)
    return "" if floats else "a registered kernel takes and gives floats of fixed shapes"


def _quantise(q: Quantiser, node: Node) -> None:
    graph, kind = q.graph, node.attrs["kind"]
    computed = tuple(name for name in node.inputs if name not in graph.constants)
    constants = [graph.constants[name] for name in node.inputs if name in graph.constants]
    seen = KernelNode(
        node.name,
        dict(node.attrs["attributes"]),
        [graph.shape(name) for name in computed],
        [q.scale(name) for name in computed],
        list(node.attrs.get("constants", constants)),
        graph.shape(node.output),
        q.scale(node.output),
        q.config,
    )
    call = _called(kind, REGISTERED[kind].lower, seen)
    if call is None:
        q.add_on_floats(node.on_host("its registered function leaves it to the host"))
        return
    try:
        shapes = _checked_shapes(call, seen)
    except (ValueError, WorkloadError) as error:
        raise ModelError(f"{node}: the function registered for {kind} is wrong: {error}") from None
    q.drive(
        dataclasses.replace(node, inputs=computed),
        "Kernel",
        INT8,
        kernel=(call.kernel.kind, str(call.kernel), type(call.kernel).__module__),
        design=q.config.name,
        floats=tuple(node.attrs.items()),
        arguments=tuple(map(graph.constants.get, node.inputs)),
        fingerprint=fingerprint(call.kernel, q.config),
        sources=tuple(zip(call.inputs, shapes, seen.scales, strict=True)),
        constants=tuple((name, np.asarray(array)) for name, array in call.constants.items()),
        scale=float(seen.output_scale if call.output_scale is None else call.output_scale),
        shape=seen.output_shape,
    )


def _checked_shapes(call: KernelCall, node: KernelNode) -> list[Shape]:
    """Those of the kernel's tensors for the node's inputs."""
    require(isinstance(call, KernelCall), f"it gave {type(call).__name__}, not a KernelCall")
    require(isinstance(call.kernel, Kernel), "call the kernel with its settings")
    count = len(node.shapes)
    require(len(call.inputs) == count, f"name a tensor for each of the {count} computed inputs")
    tensors = {buffer.name: buffer.tensor for buffer in call.kernel.compile(node.config).buffers}
    shapes = []
    for name, shape in zip((*call.inputs, OUTPUT), (*node.shapes, node.output_shape), strict=True):
        tensor = tensors.get(name)
        if not tensor or tensor.dtype != "int8" or math.prod(tensor.shape) != math.prod(shape):
            raise ValueError(f"the kernel needs an int8 tensor {name!r} as large as {shape}")
        shapes.append(tensor.shape)
    zeros = {
        name: np.zeros(shape, np.int8) for name, shape in zip(call.inputs, shapes, strict=False)
    }
    call.kernel.interpret({**zeros, **call.constants}, node.config)  # It checks the constants.
    return shapes[:-1]


def _kernel(attrs: Mapping[str, Any]) -> Kernel:
    kind, settings, module = attrs["kernel"]
    if kind not in OPERATORS:
        raise ModelError(
            f"the model needs the kernel {kind!r} of the module {module!r}; "
            "import that, or name it with --kernels"
        )
    kernel = parse_operator(kind, settings)
    assert isinstance(kernel, Kernel)
    return kernel


def _constants(attrs: Mapping[str, Any]) -> dict[str, Array]:
    """Files from before `vta-model-3` have neither a fingerprint nor labels on arranged arrays."""
    constants = dict(attrs["constants"])
    if "fingerprint" not in attrs:
        for name, array in trace(_kernel(attrs), Config.from_name(attrs["design"])).arrays.items():
            if array.form and name in constants:
                constants[name] = arranged(constants[name], array.form)
    return constants


def kernels_of(graph: Graph) -> list[Kernel]:
    return [_kernel(node.attrs) for node in graph.nodes if node.op == "Kernel"]


def _drive(launch: Launch, *inputs: Array, **attrs: Any) -> Array:
    buffers = {}
    for x, (name, shape, scale) in zip(inputs, attrs["sources"], strict=True):
        require_finite(x)
        buffers[name] = to_int8(x.reshape(shape), scale)
    return np.asarray(launch(buffers).reshape(attrs["shape"]) * np.float32(attrs["scale"]))


def _emulate(attrs: Mapping[str, Any], buffers: Mapping[str, Array]) -> Array:
    design = Config.from_name(attrs["design"])
    return _kernel(attrs).interpret({**buffers, **_constants(attrs)}, design)


def _unrounded(*inputs: Array, **attrs: Any) -> Any:
    if "floats" in attrs:
        computed = iter(inputs)
        arguments = (next(computed) if x is None else x for x in attrs["arguments"])
        return _in_floats(*arguments, **dict(attrs["floats"]))
    # A file from before `vta-model-3` has only the kernel, and whether its inputs survive.
    result = _drive(functools.partial(_emulate, attrs), *inputs, **attrs)
    for x, (_, _, scale) in zip(inputs, attrs["sources"], strict=True):
        if np.linalg.norm(x - to_int8(x, scale) * scale) > _LOST_INPUT * np.linalg.norm(x):
            return np.full_like(result, np.nan)
    return result


def _lower(node: Node, graph: Graph, config: Config) -> Lowered:
    kernel, saved = _kernel(node.attrs), node.attrs.get("fingerprint")
    if saved and saved != fingerprint(kernel, Config.from_name(node.attrs["design"])):
        raise ModelError(
            f"the kernel {kernel.kind!r} has been edited since the model was saved; "
            "bring back that version, or compile the ONNX file again"
        )
    return Lowered(kernel, kernel, constants=lambda: _constants(node.attrs))


OPS = {
    "Registered": Op(_in_floats, role=Role.DRIVEN, obstacle=_obstacle, quantise=_quantise),
    "Kernel": dataclasses.replace(
        driven(_drive, _emulate, _lower, "the host packs a registered kernel's tensors"),
        unrounded=_unrounded,
    ),
}
IMPORTS: dict[str, Converter] = {}
