"""Users' own kernels, registered for ONNX operators.

A saved model holds a kernel's program and its name, and never code. Its source, where the user has
imported that, lets it be compiled for other designs and schedules.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vtasim.compiler import WorkloadError
from vtasim.compiler.lang import Kernel
from vtasim.compiler.lang.fingerprint import fingerprint
from vtasim.compiler.operator import OUTPUT
from vtasim.compiler.registry import OPERATORS, parse_operator
from vtasim.errors import ModelError, VtaError
from vtasim.fsim import Fsim
from vtasim.graph.ir import Array, Call, Graph, KernelUse, Shape
from vtasim.graph.reference.onnx_runtime import run_node
from vtasim.isa import Config, Program, execute
from vtasim.isa.extensions import RECORD
from vtasim.isa.terms import arranged, unlabelled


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


def called(kind: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except VtaError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ModelError(f"the function registered for {kind} failed: {cause}") from error


def has_floats(node: Call) -> bool:
    return bool(node.onnx or (node.operator in REGISTERED and REGISTERED[node.operator].floats))


def in_floats(node: Call, *inputs: Array) -> Array:
    if node.onnx:
        return np.asarray(run_node(node.onnx, *inputs)[0])
    if not (floats := REGISTERED[node.operator].floats if has_floats(node) else None):
        way_out = "name its module with --kernels"
        raise ModelError(f"the model needs the operator {node.operator}; {way_out}")
    return np.asarray(called(node.operator, floats, *inputs, **dict(node.attributes)), np.float32)


def use_of(kernel: Kernel, config: Config, *rest: Any) -> KernelUse:
    """With its default schedule. The `rest` are the fields from `constants` on."""
    schedule = kernel.default_schedule(config)
    names = kernel.kind, str(kernel), type(kernel).__module__, fingerprint(kernel, config)
    program = kernel.compile(config, schedule)
    return KernelUse(*names, program, str(schedule), 2 * kernel._multiplies, *rest)


def imported(kind: str, settings: str) -> Kernel | None:
    with contextlib.suppress(WorkloadError):  # An edit may have renamed a setting.
        kernel = parse_operator(kind, settings) if kind in OPERATORS else None
        return kernel if isinstance(kernel, Kernel) else None
    return None


def source_of(use: KernelUse) -> Kernel | None:
    """The kernel, if it has been imported and is as it was."""
    kernel = imported(use.kind, use.settings)
    return kernel if kernel and fingerprint(kernel, use.program.config) == use.fingerprint else None


def sources_in(graph: Graph) -> list[tuple[str, Kernel | None]]:
    """The kind of each kernel that it calls, and its source."""
    uses = (node.kernel for node in graph.nodes if isinstance(node, Call))
    return [(use.kind, source_of(use)) for use in uses if use]


def missing_source(kind: str, module: str) -> str:
    if kind in OPERATORS:
        return (
            f"the kernel {kind!r} has been edited since the model was saved; "
            "bring back that version, or compile the ONNX file again"
        )
    return (
        f"the model needs the kernel {kind!r} of the module {module!r}; "
        "import that, or name it with --kernels"
    )


def for_buffers(program: Program, arrays: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    """With a vector of a value for each channel repeated for the rows of the batch."""
    ready = {}
    for name, array in arrays:
        buffer = program.buffer(name)
        assert buffer.tensor and buffer.terms
        values = np.ascontiguousarray(array).view(np.int8) if array.dtype == RECORD else array
        values = np.broadcast_to(unlabelled(values), buffer.tensor.shape)
        ready[name] = arranged(values, buffer.terms.form)
    return ready


def run_kernel(use: KernelUse, *inputs: Array) -> Array:
    """By the language's interpreter, or without the source, by its program alone on fsim."""
    config, given = use.program.config, for_buffers(use.program, use.constants)
    for name, x in zip(use.buffers, inputs, strict=False):
        tensor = use.program.buffer(name).tensor
        assert tensor
        given[name] = x.reshape(tensor.shape)
    if kernel := source_of(use):
        return kernel.interpret(given, config)
    with Fsim(config, timing=None) as device:
        return execute(device, use.program, given)[0][OUTPUT]
