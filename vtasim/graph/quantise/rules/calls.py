"""A user's kernel. Where its tensors lie as the layers' do, it stays in device memory with them."""

import math
from dataclasses import replace

import numpy as np

from vtasim.compiler import WorkloadError
from vtasim.compiler.lang import Kernel
from vtasim.compiler.lang.pointwise import is_pointwise
from vtasim.compiler.lang.sharing import stores_all_its_output
from vtasim.compiler.lang.tracer import trace
from vtasim.compiler.operator import OUTPUT
from vtasim.errors import ModelError
from vtasim.graph import ir
from vtasim.graph.errors import require
from vtasim.graph.ir import Shape
from vtasim.graph.quantise.rules.quantiser import Quantiser
from vtasim.graph.reference import kernels
from vtasim.graph.reference.kernels import KernelCall, KernelNode
from vtasim.isa import Buffer, Config


def call(q: Quantiser, node: ir.Call) -> None:
    graph, arguments = q.graph, tuple(map(q.graph.constants.get, node.inputs))
    names = tuple(name for name in node.inputs if name not in graph.constants)
    # A kernel takes one scale for each input, and no zero point.
    ready = [x if (x := q.stored.get(n)) and x.uniform and not x.zero else None for n in names]
    scales = [float(x.scales[0]) if x else q.scale(n) for n, x in zip(names, ready, strict=True)]
    shapes, result = [graph.shape(name) for name in names], graph.shape(node.output)
    constants = list(node.constants) or [x for x in arguments if x is not None]
    given = dict(node.attributes), shapes, scales, constants
    seen = KernelNode(node.name, *given, result, q.scale(node.output), q.config)
    wanted = kernels.called(node.operator, kernels.REGISTERED[node.operator].lower, seen)
    if wanted is None:
        return q.add_on_floats(node.on_host("its registered function leaves it to the host"))
    try:
        use = _checked(wanted, seen)._replace(arguments=arguments)
    except (ValueError, WorkloadError) as error:
        what = f"the function registered for {node.operator}"
        raise ModelError(f"{node}: {what} is wrong: {error}") from None
    node = replace(node, inputs=names, constants=())
    # What the host is yet to send can be sent as a dense layer or a convolution will want it.
    unsent = [ir.as_image(shape) if len(shape) in (2, 4) else () for shape in shapes]
    lying = [x.shape if x else shape for x, shape in zip(ready, unsent, strict=True)]
    pointwise = _pointwise_image(wanted.kernel, use, lying)
    images = [
        pointwise or _image(use.program.buffer(buffer), shape or logical, q.config)
        for buffer, shape, logical in zip(use.buffers, [*lying, ()], use.shapes, strict=True)
    ]
    # Layers take a larger integer to mean a larger value, which a negative scale would undo.
    if not all(images) or use.scales[-1] < 0 or not stores_all_its_output(use.program):
        return q.add_on_floats(replace(node, kernel=use))
    inputs = [
        x if x and x.shape == image else q.sent(name, image, scale=scale)
        for name, x, image, scale in zip(names, ready, images, scales, strict=False)
    ]
    out = q.store(node.output, images[-1], np.full(images[-1][1], use.scales[-1]), uniform=True)
    use = use._replace(image=out.shape, is_pointwise=bool(pointwise))
    return q.emit(replace(node, kernel=use), inputs, out)


def _checked(wanted: KernelCall, node: KernelNode) -> ir.KernelUse:
    require(isinstance(wanted, KernelCall), f"it gave {type(wanted).__name__}, not a KernelCall")
    require(isinstance(wanted.kernel, Kernel), "call the kernel with its settings")
    outputs = ", ".join(trace(wanted.kernel, node.config).outputs)
    require(outputs == OUTPUT, f"its kernel has the outputs {outputs}; give it only the main one")
    count = len(node.shapes)
    require(len(wanted.inputs) == count, f"name a tensor for each of the {count} computed inputs")
    scale = float(node.output_scale if wanted.output_scale is None else wanted.output_scale)
    require(0 < abs(scale) < math.inf, f"its output_scale is {scale}; give the value of one step")
    constants = tuple((name, np.asarray(array)) for name, array in wanted.constants.items())
    shapes, scales = (*node.shapes, node.output_shape), (*node.scales, scale)
    buffers = *wanted.inputs, OUTPUT
    use = kernels.use_of(wanted.kernel, node.config, constants, buffers, shapes, scales)
    tensors, zeros = {buffer.name: buffer.tensor for buffer in use.program.buffers}, {}
    for name, shape in zip(use.buffers, shapes, strict=True):
        tensor = tensors.get(name)
        if not tensor or tensor.dtype != "int8" or math.prod(tensor.shape) != math.prod(shape):
            raise ValueError(f"the kernel needs an int8 tensor {name!r} as large as {shape}")
        zeros[name] = np.zeros(tensor.shape, np.int8)
    del zeros[OUTPUT]
    wanted.kernel.interpret({**zeros, **wanted.constants}, node.config)  # It checks the constants.
    return use


def _image(buffer: Buffer, preferred: Shape, config: Config) -> Shape:
    """The NCHW tensor that has the buffer's very bytes. Empty if there is none, or if only the
    host can check what goes in."""
    tensor, terms = buffer.tensor, buffer.terms
    if not tensor or [*tensor.cuts().items()] != [(0, config.batch), (1, config.block)]:
        return ()
    if terms and (terms.within or terms.form):
        return ()
    if 2 <= len(preferred) <= 4 and preferred[:2] == tensor.shape[:2]:
        return ir.as_image(preferred)
    return (*tensor.shape[:2], 1, math.prod(tensor.shape[2:]))


def _pointwise_image(kernel: Kernel, use: ir.KernelUse, lying: list[Shape]) -> Shape:
    """A kernel that treats every value alike can take its inputs' bytes as they lie."""
    buffers, shape, config = [*map(use.program.buffer, use.buffers)], lying[0], use.program.config
    if not shape or set(lying) != {shape} or len(set(use.shapes)) > 1:
        return ()
    fits = all(_image(one, (), config) for one in buffers)
    is_within = buffers[-1].nbytes <= ir.layout_of(shape, config).nbytes
    return shape if fits and is_within and is_pointwise(trace(kernel, config), use.buffers) else ()
