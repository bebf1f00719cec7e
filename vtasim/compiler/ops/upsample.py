"""Nearest-neighbour upsampling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import Tracer, setting
from vtasim.compiler.ops.built_in import MAX_EXTENT
from vtasim.compiler.ops.planewise import Planewise, tiles_of


@dataclass(frozen=True, kw_only=True)
class Upsample(Planewise):
    """Each pixel becomes `hfactor` by `wfactor` pixels. Tiles count input pixels."""

    kind: ClassVar[str] = "upsample"
    channels: int = setting(1, MAX_EXTENT)
    hfactor: int = setting(1, MAX_EXTENT, 2)
    wfactor: int = setting(1, MAX_EXTENT, like="hfactor")

    @property
    def sources(self) -> dict[str, int]:
        return {"data": self.channels}

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.channels, self.height * self.hfactor, self.width * self.wfactor

    def _values(self, *inputs: NDArray[np.int64]) -> NDArray[np.int64]:
        return inputs[0].repeat(self.hfactor, axis=2).repeat(self.wfactor, axis=3)

    def define(self, k: Tracer) -> None:
        (data,), output = self._tensors(k)
        down, across = k.span(self.hfactor, "down"), k.span(self.wfactor, "across")
        for b, c, h, w in tiles_of(k, data.blocks):
            total = k.acc.zeros(b, c, h, down, w, across, buffers="acc_buffers")
            total += k.inp(data[b, c, h, w], buffers="load_buffers") * 1
            row, column = h * self.hfactor + down, w * self.wfactor + across
            output[b, c, row, column] = self._finished(total, [1])
