"""Noise for the weights that a workload leaves out. Its cycles hardly depend on their values."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vtasim.graph.frontend import types
from vtasim.graph.frontend.shapes.sketch import stand_in_weights
from vtasim.graph.ir import require_size
from vtasim.graph.reference import walk

_QUANTISED = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4)
#: Every quantised type holds the whole numbers below this.
_LEVELS = 8
#: These take 32-bit integers as a bias. Elsewhere they may be sizes or indices.
_TAKE_WHOLE_BIASES = ("DequantizeLinear", "QGemm", "QLinearConv")
#: From this input on, their floats decide a shape.
_FIRST_SETTING = {"Range": 0, "Resize": 1, "Upsample": 1}


class StandIns:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._biases, self._settings = set[str](), set[str]()
        for node in walk.all_nodes(graph):
            if node.op_type in _TAKE_WHOLE_BIASES:
                self._biases.update(node.input)
            elif node.op_type in _FIRST_SETTING:
                self._settings.update(node.input[_FIRST_SETTING[node.op_type] :])

    def fill(self, name: str, tensor: TensorProto) -> bool:
        """False for a tensor whose values may decide a shape."""
        code, shape = tensor.data_type, tuple(tensor.dims)
        require_size(shape)
        if types.DTYPES.get(code) in types.FLOATS and name not in self._settings:
            noise = stand_in_weights(shape)
            noise = np.abs(noise) if len(shape) < 2 else noise  # A vector may hold variances.
        elif code in _QUANTISED and len(shape) > 1:
            noise = np.random.default_rng(0).integers(_LEVELS, size=shape, dtype=np.int8)
        elif code in _QUANTISED or (code == TensorProto.INT32 and name in self._biases):
            noise = np.zeros(shape, np.int8)
        else:
            return False
        values = np.asarray(noise).astype(helper.tensor_dtype_to_np_dtype(code))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        return True
