"""A compiled model's layers on fsim, one at a time, to measure the error of each."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vtasim.caching import cached_property
from vtasim.compiler.operator import OUTPUT
from vtasim.fsim import Fsim
from vtasim.graph import ir
from vtasim.graph.accuracy.validity import Sighting
from vtasim.graph.ir import Array
from vtasim.graph.plan.operators import input_buffers
from vtasim.graph.reference import interpreter
from vtasim.graph.runtime.actions import Run, bound
from vtasim.graph.runtime.executable import Executable, Launch, Layer, Step, flattened
from vtasim.graph.runtime.report import Account, Ledger
from vtasim.graph.runtime.residence import Residence
from vtasim.isa import Loaded
from vtasim.timing import RtlTiming


class SingleLayers(contextlib.ExitStack):
    """`evaluate` gives what the interpreter's does, only sooner.

    NumPy still computes a node that has no program of its own, such as a pool that was fused.
    """

    def __init__(self, executable: Executable) -> None:
        super().__init__()
        self._executable = executable
        self._layers = {layer.node: layer for layer in executable.layers if layer.program}
        self._device = self.enter_context(Fsim(executable.config, timing=None))
        self._steps = defaultdict[Layer, list[Step]](list)
        for step in executable.steps:
            first, _ = next(flattened([step]))
            self._steps[first.layers[0] if isinstance(first, Launch) else first.layer].append(step)

    def evaluate(self, node: ir.Node, inputs: Sequence[Array]) -> Sequence[Array]:
        layer = self._layers.get(node)
        if layer and isinstance(node, ir.Product | ir.Pool) and not node.is_driven:
            return [self._int8(layer, inputs)]
        if layer and isinstance(node, ir.Product | ir.Scan):
            return self._driven(layer, inputs)
        return interpreter.evaluate(node, inputs)

    @cached_property
    def _residence(self) -> Residence:
        return Residence(self._executable, self._device, self)

    def _driven(self, layer: Layer, inputs: Sequence[Array]) -> Sequence[Array]:
        """It starts and ends on the host, so its own steps stand alone."""
        node, steps = layer.node, tuple(self._steps[layer])
        outputs = {name: name for name in node.outputs}
        part = replace(self._executable, outputs=outputs, layers=(layer,), steps=steps)
        live = dict(zip(node.inputs, inputs, strict=True))
        with np.errstate(all="ignore"):
            run = Run(live, {}, Account(Ledger(part, RtlTiming())), Sighting({}, {}))
            bound(part, self._residence, None)(run)
        return [live[name] for name in node.outputs]

    def _int8(self, layer: Layer, inputs: Sequence[Array]) -> Array:
        assert layer.program
        node, device, slots = layer.node, self._device, self._executable.tensors
        *given, result = (slots[name].layout for name in (*node.inputs, node.output))
        with Loaded(device, layer.program) as loaded:
            for buffer, layout, x in zip(input_buffers(layer.task), given, inputs, strict=False):
                assert layout
                device.write(loaded.region(buffer), layout.pack(x))
            loaded.run()
            assert result
            return result.unpack(device.read(loaded.region(OUTPUT)))
