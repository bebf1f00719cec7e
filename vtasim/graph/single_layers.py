"""A compiled model's layers on fsim, one at a time, to measure the error of each."""

import contextlib
from collections.abc import Sequence

from vtasim.compiler.operator import OUTPUT
from vtasim.fsim import Fsim
from vtasim.graph import ir
from vtasim.graph.ir import Array
from vtasim.graph.plan.operators import input_buffers
from vtasim.graph.reference import interpreter
from vtasim.graph.runtime.executable import Executable, Layer
from vtasim.isa import Loaded


class SingleLayers(contextlib.ExitStack):
    """`evaluate` gives what the interpreter's does, only sooner.

    NumPy still computes a node that has no program of its own, such as a pool that was fused.
    """

    def __init__(self, executable: Executable) -> None:
        super().__init__()
        self._executable = executable
        self._layers = {layer.node: layer for layer in executable.layers if layer.program}
        self._device = self.enter_context(Fsim(executable.config, timing=None))

    def evaluate(self, node: ir.Node, inputs: Sequence[Array]) -> Sequence[Array]:
        layer = self._layers.get(node)
        if layer and isinstance(node, ir.Product | ir.Pool) and not node.is_driven:
            return [self._int8(layer, inputs)]
        return interpreter.evaluate(node, inputs)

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
