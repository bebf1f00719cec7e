"""Concatenation along channels, for inputs that cannot simply be placed side by side."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import Tracer, WorkloadError, setting
from vtasim.compiler.ops.built_in import MAX_EXTENT, ceil_div
from vtasim.compiler.ops.planewise import Planewise, tiles_of


class _Part(NamedTuple):
    """Output block `c` takes these `lanes` from block `c - block_offset` of an input."""

    source: int
    block_offset: int
    lanes: range
    lane_offset: int
    scale: int

    def matrix(self, block: int) -> NDArray[np.int8]:
        matrix, lanes = np.zeros((block, block), np.int8), np.array(self.lanes)
        matrix[lanes, lanes - self.lane_offset] = self.scale
        return matrix


@dataclass(frozen=True, kw_only=True)
class Concat(Planewise):
    """`data0`, `data1`, ... with these `channels`, each times its entry in `scales`.

    One entry in `scales` serves for all. Shifted identity weights move channels between lanes.
    """

    kind: ClassVar[str] = "concat"
    channels: tuple[int, ...] = setting(1, MAX_EXTENT, many=True)
    scales: tuple[int, ...] = setting(-128, 127, (1,), many=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.scales) not in (1, len(self.channels)):
            raise WorkloadError(f"give one scale, or {len(self.channels)}: one for each input")

    @property
    def sources(self) -> dict[str, int]:
        return {f"data{index}": channels for index, channels in enumerate(self.channels)}

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        return self.batch, sum(self.channels), self.height, self.width

    def _values(self, *inputs: NDArray[np.int64]) -> NDArray[np.int64]:
        scaled = [array * scale for array, scale in zip(inputs, itertools.cycle(self.scales))]
        return np.concatenate(scaled, axis=1)

    def define(self, k: Tracer) -> None:
        (inputs, output), block, first = self._tensors(k), k.config.block, 0
        batches, _, rows, columns = output.blocks
        # Neighbouring blocks that are made in the same way share a loop.
        for parts, run in itertools.groupby(self._parts_of_blocks(block)):
            blocks = len(list(run))
            for b, c, h, w in tiles_of(k, (batches, blocks, rows, columns)):
                total = k.acc.zeros(b, c, h, w, buffers="acc_buffers")
                for part in parts:
                    data = inputs[part.source][b, c + first - part.block_offset, h, w]
                    total += k.inp(data, buffers="load_buffers") @ k.wgt(part.matrix(block)).T
                output[b, c + first, h, w] = self._finished(total, *([p.scale] for p in parts))
            first += blocks

    def _parts_of_blocks(self, block: int) -> list[list[_Part]]:
        parts: list[list[_Part]] = [[] for _ in range(ceil_div(sum(self.channels), block))]
        start, scales = 0, itertools.cycle(self.scales)
        for source, (channels, scale) in enumerate(zip(self.channels, scales, strict=False)):
            for own in range(ceil_div(channels, block)):
                low = start + own * block
                high = min(low + block, start + channels)
                for target in range(low // block, ceil_div(high, block)):
                    base = target * block
                    lanes = range(max(low - base, 0), min(high - base, block))
                    parts[target].append(_Part(source, target - own, lanes, low - base, scale))
            start += channels
        return parts
