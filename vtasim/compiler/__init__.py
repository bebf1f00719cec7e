"""Operators, their schedules, and the passes that turn them into programs."""

from vtasim.compiler.call import conv2d
from vtasim.compiler.errors import KernelError, ScheduleError, WorkloadError
from vtasim.compiler.operator import Operator
from vtasim.compiler.ops.concat import Concat
from vtasim.compiler.ops.conv2d import Conv2D
from vtasim.compiler.ops.dense import Dense
from vtasim.compiler.ops.elementwise import Elementwise
from vtasim.compiler.ops.epilogue import Epilogue
from vtasim.compiler.ops.pool import Pool2D
from vtasim.compiler.ops.pooled import PooledConv2D
from vtasim.compiler.ops.requantised_sum import RequantisedSum
from vtasim.compiler.ops.resnet18 import resnet18_layer
from vtasim.compiler.ops.row_map import RowMap as RowMap
from vtasim.compiler.ops.row_product import RowProduct as RowProduct
from vtasim.compiler.ops.row_softmax import RowSoftmax as RowSoftmax
from vtasim.compiler.ops.transposed import Conv2DTranspose
from vtasim.compiler.ops.upsample import Upsample
from vtasim.compiler.ops.wide_matmul import WideMatMul
from vtasim.compiler.schedule import Schedule
from vtasim.compiler.space import Space
from vtasim.compiler.tokens import insert_tokens

__all__ = [
    "Concat",
    "Conv2D",
    "Conv2DTranspose",
    "Dense",
    "Elementwise",
    "Epilogue",
    "KernelError",
    "Operator",
    "Pool2D",
    "PooledConv2D",
    "RequantisedSum",
    "Schedule",
    "ScheduleError",
    "Space",
    "Upsample",
    "WideMatMul",
    "WorkloadError",
    "conv2d",
    "insert_tokens",
    "resnet18_layer",
]
