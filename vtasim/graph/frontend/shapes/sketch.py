"""Writing an ONNX model a layer at a time, with weights that only stand in for trained ones."""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from vtasim.graph.frontend.types import declared, model_of
from vtasim.graph.ir import Array, Shape, Value

#: The name of the input's first dimension.
BATCH = "batch"
_OPSET = 20


class Tensor(NamedTuple):
    name: str
    channels: int


def stand_in_weights(shape: Shape, seed: int = 0) -> Array:
    """Noise that keeps a layer's output about as large as its input. Outputs are the first axis."""
    noise = np.random.default_rng(seed).random(shape, np.float32) - np.float32(0.5)
    return noise * np.float32(math.sqrt(12 / max(1, math.prod(shape[1:]))))


class Sketch:
    """A model of one square RGB `image`. Each node and its output take the name that is given."""

    def __init__(self, side: int) -> None:
        self.image, self._side = Tensor("image", 3), side
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def constant(self, values: ArrayLike, dtype: str = "float32") -> str:
        name = f"constant.{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weights(self, *shape: int) -> str:
        return self.constant(stand_in_weights(shape, seed=len(self._constants)))

    def bias(self, size: int) -> str:
        return self.constant(stand_in_weights((1, size), seed=len(self._constants))[0])

    def node(self, name: str, op: str, x: Tensor, *others: str, **attrs: Any) -> Tensor:
        self._nodes.append(helper.make_node(op, [x.name, *others], [name], name, **attrs))
        return Tensor(name, x.channels)

    def conv(
        self, name: str, x: Tensor, channels: int, size: int = 1, stride: int = 1, **attrs: Any
    ) -> Tensor:
        kernel = self.weights(channels, x.channels // attrs.get("group", 1), size, size)
        attrs = {"pads": [size // 2] * 4, "strides": [stride] * 2, **attrs}
        self.node(name, "Conv", x, kernel, self.bias(channels), **attrs)
        return Tensor(name, channels)

    def dense(self, name: str, x: Tensor, channels: int) -> Tensor:
        """Along the last axis."""
        matrix = stand_in_weights((channels, x.channels), seed=len(self._constants)).T
        product = self.node(name, "MatMul", x, self.constant(matrix))
        return self.node(f"{name}.bias", "Add", Tensor(product.name, channels), self.bias(channels))

    def max_pool(self, name: str, x: Tensor, size: int, stride: int, pads: Shape) -> Tensor:
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": pads}
        return self.node(name, "MaxPool", x, **window)

    def reshape(self, name: str, x: Tensor, *shape: int) -> Tensor:
        """`shape` leaves out the batch."""
        return self.node(name, "Reshape", x, self.constant([0, *shape], "int64"))

    def model(self, *outputs: Tensor) -> onnx.ModelProto:
        shape: list[str | int] = [BATCH, self.image.channels, self._side, self._side]
        image = helper.make_tensor_value_info(self.image.name, onnx.TensorProto.FLOAT, shape)
        ends = [declared(x.name, Value((), "float32", fixed=False), sizes=False) for x in outputs]
        graph = helper.make_graph(self._nodes, "sketch", [image], ends, self._constants)
        return model_of(graph, {"": _OPSET})
