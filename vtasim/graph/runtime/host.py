"""A stretch of the host's steps, as one loop with as little as can be between the nodes.

Each node is computed by the function that the reference uses, so its floats round alike.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from operator import itemgetter
from time import perf_counter
from typing import Any

import numpy as np

from vtasim.graph import ir
from vtasim.graph.ir import Array
from vtasim.graph.reference.interpreter import FAULTS, as_tuple, blamed, function_of, require_shape
from vtasim.graph.reference.onnx_runtime import run_into
from vtasim.graph.runtime.executable import Conversion, Executable, HostStep, Step

#: NumPy asks for huge pages from this size on, and onnxruntime never does.
_HUGE_BYTES = 1 << 22

#: It is given the host's tensors, and the seconds of each layer, which it adds to.
Stretch = Callable[[dict[str, Array], list[float]], None]


def _is_arithmetic(step: Step) -> bool:
    return isinstance(step, HostStep) and isinstance(function_of(step.node), np.ufunc)


def _makes_its_own(step: Step) -> bool:
    """Whether no result of it is a view of an input, or of another result."""
    if isinstance(step, HostStep) and ir.is_onnx(step.node):
        return not step.node.outputs[1:]
    return isinstance(step, Conversion) or _is_arithmetic(step)


class HostSteps:
    def __init__(self, executable: Executable, watched: Container[str]) -> None:
        slots = self._slots = executable.tensors
        self.places = {layer: place for place, layer in enumerate(executable.layers)}
        users = defaultdict[str, list[Step]](list)
        for step in executable.steps:
            for name in step.tensors:
                users[name] += [] if slots[name].layout else [step]
        #: The host's tensors that no later step needs.
        self.dead_after = defaultdict[Step, list[str]](list)
        for name in users.keys() - executable.outputs.values():
            if users[name] and name not in watched and name not in executable.constants:
                self.dead_after[users[name][-1]].append(name)
        #: Those that a run has made and nothing else has a view of.
        nodes = (step.node for step in executable.steps if isinstance(step, Conversion | HostStep))
        made = (name for node in nodes for name in node.outputs)
        self._unshared = {name for name in made if all(map(_makes_its_own, users[name]))}

    def stretch(self, steps: Sequence[HostStep | Conversion]) -> Stretch:
        prepared = []
        for step in steps:
            node, value = step.node, self._slots[step.node.output].value
            is_plain = value.fixed and value.shape and not node.outputs[1:]
            ends = node.output, value.shape if is_plain else None, self.dead_after[step]
            place = self.places[step.layer]
            prepared.append((node, self._function(step), _getter(node.inputs), *ends, place))

        def compute(live: dict[str, Array], seconds: list[float]) -> None:
            start = perf_counter()
            for node, function, inputs_in, output, shape, dead, place in prepared:
                try:
                    result = function(*inputs_in(live))
                except FAULTS as error:
                    raise blamed(node, error) from None
                first = result[0] if type(result) is tuple else result
                if type(first) is np.ndarray and first.shape == shape:
                    live[output] = first
                else:
                    self._keep(node, as_tuple(result), live)
                for name in dead:
                    del live[name]
                now = perf_counter()
                seconds[place] += now - start
                start = now

        return compute

    def _keep(self, node: ir.Node, results: Sequence[Array], live: dict[str, Array]) -> None:
        for name, result in zip(node.outputs, results, strict=True):
            require_shape(node, self._slots[name].value, result)
            live[name] = result

    def _function(self, step: HostStep | Conversion) -> Callable[..., Any]:
        node, function = step.node, function_of(step.node)
        value = self._slots[node.output].value
        are_fixed = all(self._slots[name].value.fixed for name in step.tensors)
        if not (are_fixed and value.shape and value.dtype == "float32"):
            return function
        if isinstance(function, np.ufunc):
            spare = self._unshared.intersection(self.dead_after[step])
            if all(self._slots[name].value.dtype == value.dtype for name in node.inputs):
                for at, name in enumerate(node.inputs):
                    if name in spare and self._slots[name].value.shape == value.shape:
                        return _in_place(function, at)
        is_huge = np.float32().itemsize * math.prod(value.shape) >= _HUGE_BYTES
        match node:
            case ir.Host(ir.Onnx(loops=False, salt=None) as onnx, outputs=[_]) if is_huge:
                return lambda *inputs: run_into(np.empty(value.shape, np.float32), onnx, *inputs)
        return function


def _getter(names: Sequence[str]) -> Callable[[dict[str, Array]], Sequence[Array]]:
    return itemgetter(*names) if names[1:] else lambda live: [live[name] for name in names]


def _in_place(operation: np.ufunc, at: int) -> Callable[..., Any]:
    """Only over an input in C's order, as a new result is: a later sum's order may follow it."""

    def compute(*inputs: Array) -> Any:
        spare = inputs[at]
        return operation(*inputs, spare) if spare.flags.carray else operation(*inputs)

    return compute
