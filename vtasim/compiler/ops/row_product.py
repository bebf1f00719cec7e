"""A transformer's products with scaled rows: its dense layers, and attention's mix of values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import Tracer, WorkloadError, setting
from vtasim.compiler.ops.built_in import MAX_EXTENT, ceil_div
from vtasim.compiler.ops.row_tensors import (
    BYTE,
    USUAL_LOG,
    RowOperator,
    Sums,
    add_whole,
    factor_weights,
    store,
)
from vtasim.isa import Config, requant_records

#: A longer sum of two products of bytes could overflow 32 bits.
MAX_DEPTH = (1 << 16) - 1


def growth(is_wide: bool) -> int:
    """The logarithm of what sums grow by if their rows have no scales. Wide ones would otherwise be
    too coarse for a residual's low bytes."""
    return USUAL_LOG * is_wide


def byte_factors(high: NDArray[Any]) -> NDArray[Any]:
    """A residual's factors for its low bytes and its high ones, given the latter."""
    return np.stack([(high + BYTE // 2) // BYTE, high])


@dataclass(frozen=True, kw_only=True)
class RowProduct(RowOperator):
    """`data @ kernel.T`, times each row's scale if it is `scaled`, plus any residual, requantised.

    With `heads`, the kernel is another layer's result, which is not transposed: attention's values.
    """

    kind: ClassVar[str] = "row_product"
    depth: int = setting(1, MAX_DEPTH)
    columns: int = setting(1, MAX_EXTENT)
    heads: int = setting(0, MAX_EXTENT, 0)
    data_bytes: int = setting(1, 2, 1)
    kernel_bytes: int = setting(1, 2, 1)
    scaled: int = setting(0, 1, 0)
    residual: int = setting(0, 1, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.heads and self.residual:
            raise WorkloadError("a product with heads takes no residual; drop one of the two")

    @property
    def sources(self) -> list[str]:
        wanted = {"data": 1, "logs": self.scaled, "kernel": self.heads, "residual": self.residual}
        return [name for name, is_wanted in wanted.items() if is_wanted]

    @property
    def operations(self) -> int:
        sizes = self.samples, self.tokens, self.heads or 1, self.depth, self.columns
        return 2 * math.prod(sizes) * (self.data_bytes + self.kernel_bytes - 1)

    def parameters(
        self,
        config: Config,
        multipliers: NDArray[Any],
        bias: NDArray[Any],
        residual_factors: NDArray[Any] | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Each has a value for every lane of the result's blocks. The factors are for the
        residual's high bytes."""
        found = {"records": requant_records(multipliers, bias).view(np.int8)[None]}
        if residual_factors is not None:
            found["factors"] = factor_weights(config, byte_factors(residual_factors))
        return found

    def define(self, k: Tracer) -> None:
        heads, block = self.heads or 1, k.config.block
        blocks = ceil_div(self.columns, block)
        data = self._input(k, "data", self.data_bytes, heads, self.depth)
        logs = self._input(k, "logs", 2, heads, 1) if self.scaled else None
        if self.heads:
            kernel = self._weights(k, "kernel", self.kernel_bytes, heads, self.columns, self.depth)
        else:
            shape = self.kernel_bytes, self.columns, self.depth
            kernel = k.weights("kernel", shape, blocked=(1, 2))
        if self.residual:
            residual = self._input(k, "residual", 2, 1, self.columns)
            factors = k.weights("factors", (2, blocks * block, block), blocked=(1, 2))
        records = k.records("records", heads * blocks * block)
        output = self._output(k, heads, self.columns)
        of_data: dict[str, Any] = {"buffers": "load_buffers", "keep": "keep_inp"}
        of_kernel: dict[str, Any] = {"buffers": "load_buffers", "keep": "keep_wgt"}

        is_wide = self.data_bytes + self.kernel_bytes > 2
        rows = k.split(self.samples, "tile_h"), k.split(data.blocks[4], "tile_b")
        for h, s, i in k.loop(k.split(heads, 1), *rows):
            if logs:
                exponents = k.acc.zeros(s, i)
                add_whole(k, exponents, logs, (h, 0, s, i), buffers="acc_buffers")
            for j in k.loop(k.split(blocks, "tile_co")):
                sums = Sums(k, is_wide, j, s, i)
                for r in k.loop(k.split(data.blocks[2], "tile_ci")):
                    left = [k.inp(data[b, h, r, s, i], **of_data) for b in range(self.data_bytes)]
                    right = [
                        k.wgt(kernel[b, h, j, s, r], transposed=True, **of_kernel)
                        if self.heads
                        else k.wgt(kernel[b, j, r], **of_kernel)
                        for b in range(self.kernel_bytes)
                    ]
                    sums.add(left, right)
                total = sums.total()
                if logs:
                    total.along(j).grow(exponents)
                elif is_wide:
                    total.along(j).grow(plus=growth(is_wide))
                for b in range(2 * self.residual):
                    plane = k.inp(residual[b, 0, j, s, i], buffers="acc_buffers")
                    total += plane * k.wgt(factors[b, j, 0], buffers="acc_buffers")
                rescaling = k.requant(records[h * blocks + j], whole=True, buffers="acc_buffers")
                store(output, (h, j, s, i), total, rescaling)
