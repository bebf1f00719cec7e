"""The NumPy arrays that go into a kernel and come out of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vtasim.compiler.errors import KernelError, WorkloadError
from vtasim.compiler.lang.ir import INT32_MAX, INT32_MIN, Array, Trace
from vtasim.compiler.operator import OUTPUT
from vtasim.errors import ProgramError
from vtasim.isa import Memory, requant_records
from vtasim.isa.extensions import RECORD
from vtasim.isa.tensor import exact_cast
from vtasim.isa.terms import Terms, arranged, unlabelled

#: What a reference gives: the main output, or outputs by name.
Answer = ArrayLike | Mapping[str, ArrayLike]
#: The range of random int32 inputs that promise none. The whole range would clip every output.
_TYPICAL_INT32 = (-1000, 1000)
#: Those of random records, which suit sums of a few hundred products.
_TYPICAL_SCALES = (2**-13, 2**-11)


def inputs_of(trace: Trace) -> dict[str, Array]:
    return {n: a for n, a in trace.arrays.items() if a.memory != Memory.OUT and a.data is None}


def for_buffers(trace: Trace, given: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
    """The inputs, checked, with each per-channel vector repeated for the rows of an element."""
    wanted, ready = inputs_of(trace), {}
    if set(given) != set(wanted):
        raise WorkloadError(
            f"give the inputs {', '.join(wanted)}, not {', '.join(given) or 'none'}"
        )
    for name, array in wanted.items():
        shape, (low, high) = array.tensor.shape, array.within
        try:
            values = Terms(form=array.form).admit(given[name])
        except ProgramError as error:
            raise WorkloadError(f"{name}: {error}") from None
        values = np.ascontiguousarray(values).view(np.int8) if values.dtype == RECORD else values
        if values.shape not in (shape, shape[array.per_channel :]):
            raise WorkloadError(
                f"{name} must have the shape {shape[array.per_channel :]}, not {values.shape}"
            )
        values = exact_cast(values, array.tensor.dtype)
        if values.min() < low or values.max() > high:
            raise WorkloadError(f"the values of {name} must be from {low:,} to {high:,}")
        ready[name] = arranged(np.broadcast_to(values, shape), array.form)
    return ready


def random_inputs(trace: Trace, random: np.random.Generator) -> dict[str, NDArray[Any]]:
    inputs = {}
    for name, array in inputs_of(trace).items():
        low, high = _TYPICAL_INT32 if array.within == (INT32_MIN, INT32_MAX) else array.within
        shape, dtype = array.tensor.shape[array.per_channel :], np.dtype(array.tensor.dtype)
        if array.memory == Memory.REQUANT:
            scales = random.uniform(*_TYPICAL_SCALES, shape[0] // RECORD.itemsize)
            inputs[name] = requant_records(scales, random.integers(*_TYPICAL_INT32, len(scales)))
        else:
            values = random.integers(low, high, shape, dtype, endpoint=True)
            inputs[name] = arranged(values, array.form)
    return inputs


def widened(inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """For a reference, whose arithmetic must not wrap."""
    return {
        name: x if x.dtype == RECORD else unlabelled(x).astype(np.int64)
        for name, x in inputs.items()
    }


def as_outputs(trace: Trace, expected: Answer) -> dict[str, NDArray[np.int8]]:
    """What stores keep of a reference's values: their low eight bits."""
    named = expected if isinstance(expected, Mapping) else {OUTPUT: expected}
    if not named or not set(named) <= set(trace.outputs):
        raise KernelError(
            f"the reference gives {', '.join(map(str, named)) or 'nothing'}; "
            f"the kernel's outputs are {', '.join(trace.outputs)}"
        )
    return {name: _as_output(trace.arrays[name], values) for name, values in named.items()}


def _as_output(array: Array, expected: ArrayLike) -> NDArray[np.int8]:
    values, shape = np.asarray(expected), array.tensor.shape
    if values.shape != shape or values.dtype.kind not in "iub":
        raise KernelError(
            f"the reference gives {values.dtype}{list(values.shape)}; "
            f"it must give whole numbers in the {array.name}'s shape, {list(shape)}"
        )
    return values.astype(np.int8)
