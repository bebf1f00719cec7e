"""Add, ReLU, clip and rescale."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import Tracer, setting
from vtasim.compiler.ops.built_in import MAX_EXTENT
from vtasim.compiler.ops.leak import MAX_LEAK, leaky, leaky_reference
from vtasim.compiler.ops.planewise import Planewise, tiles_of


@dataclass(frozen=True, kw_only=True)
class Elementwise(Planewise):
    """The sum of `data0`, `data1`, ..., each times its entry in `scales`. ReLU is `clip_min=0`.

    With `leak`, the sum goes through a leaky ReLU whose slope is that many 256ths.
    """

    kind: ClassVar[str] = "elementwise"
    channels: int = setting(1, MAX_EXTENT)
    scales: tuple[int, ...] = setting(-128, 127, (1,), many=True)
    leak: int = setting(0, MAX_LEAK, 0)

    @property
    def sources(self) -> dict[str, int]:
        return {f"data{index}": self.channels for index in range(len(self.scales))}

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.channels, self.height, self.width

    @property
    def operations(self) -> int:
        return math.prod(self.output_shape) * len(self.scales)

    def _values(self, *inputs: NDArray[np.int64]) -> NDArray[np.int64]:
        total = sum(s * array for s, array in zip(self.scales, inputs, strict=True))
        return np.asarray(leaky_reference(total, self.leak, not self.shift) if self.leak else total)

    def define(self, k: Tracer) -> None:
        inputs, output = self._tensors(k)
        for tile in tiles_of(k, output.blocks):
            total = k.acc.zeros(*tile, buffers="acc_buffers")
            for data, scale in zip(inputs, self.scales, strict=True):
                total += k.inp(data[tile], buffers="load_buffers") * scale
            total = leaky(total, self.leak, not self.shift) if self.leak else total
            output[tile] = self._finished(total, self.scales)
