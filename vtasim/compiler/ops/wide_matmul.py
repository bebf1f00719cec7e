"""Matrix products whose sums are read out several bytes wide."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import Tracer, setting
from vtasim.compiler.ops.built_in import BuiltIn

_MAX_SIZE = 1 << 30
#: A longer sum of int8 products could overflow 32 bits.
_MAX_DEPTH = (1 << 17) - 1


@dataclass(frozen=True, kw_only=True)
class WideMatMul(BuiltIn):
    """For each matrix of a stack, the low `bytes` of `data @ kernel.T >> shift`, the lowest first.

    A store keeps the low byte of each accumulator, so the sums are stored once for each byte and
    shifted in between. Nothing is clipped. `tile_h` tiles the stack, and `tile_b` the rows.
    """

    kind: ClassVar[str] = "wide_matmul"
    stack: int = setting(1, _MAX_SIZE, 1)
    rows: int = setting(1, _MAX_SIZE, 1)
    depth: int = setting(1, _MAX_DEPTH)
    columns: int = setting(1, _MAX_SIZE)
    bytes: int = setting(1, 4, 4)
    shift: int = setting(0, 31, 0)

    @property
    def operations(self) -> int:
        return 2 * math.prod((self.stack, self.rows, self.depth, self.columns))

    def _reference(self, data: NDArray[Any], kernel: NDArray[Any]) -> NDArray[np.int8]:
        sums = (data.astype(float) @ kernel.swapaxes(1, 2).astype(float)).astype(np.int64)
        return np.stack([(sums >> self.shift + 8 * at).astype(np.int8) for at in range(self.bytes)])

    def define(self, k: Tracer) -> None:
        data = k.input("data", (self.stack, self.rows, self.depth), blocked=(1, 2))
        kernel = k.weights("kernel", (self.stack, self.columns, self.depth), blocked=(1, 2))
        output = k.output((self.bytes, self.stack, self.rows, self.columns), blocked=(2, 3))
        # With threads, one tile's shift can run while its neighbour's byte is being stored.
        rows = k.split(data.blocks[1], "tile_b", threads="h_nthread")
        columns = k.split(kernel.blocks[1], "tile_co", threads="oc_nthread")

        for matrix in k.loop(k.split(self.stack, "tile_h")):
            for i, j in k.loop(rows, columns, order="co_outer"):
                total = k.acc.zeros(matrix, i, j, buffers="acc_buffers")
                for r in k.loop(k.split(data.blocks[2], "tile_ci")):
                    x = k.inp(data[matrix, i, r], buffers="load_buffers", keep="keep_inp")
                    w = k.wgt(kernel[matrix, j, r], buffers="load_buffers", keep="keep_wgt")
                    total += x @ w.T
                for byte in range(self.bytes):
                    total >>= 8 if byte else self.shift
                    output[byte, matrix, i, j] = total
