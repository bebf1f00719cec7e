"""What the operators without learnt weights share: they do the same to every channel."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import (
    MAX_SHIFT,
    AccTile,
    Example,
    Schedule,
    Span,
    Tensor,
    Tracer,
    WorkloadError,
    require_sizes,
    setting,
)
from vtasim.compiler.ops.built_in import INT8_MAX, INT8_MIN, MAX_EXTENT, BuiltIn, random_int8
from vtasim.isa import Config


@dataclass(frozen=True, kw_only=True)
class Planewise(BuiltIn):
    """Every result ends as `clip((value + half) >> shift)`."""

    batch: int = setting(1, MAX_EXTENT, 1)
    height: int = setting(1, MAX_EXTENT)
    width: int = setting(1, MAX_EXTENT)
    shift: int = setting(0, 30, 0)
    clip_min: int = setting(-128, 127, -128)
    clip_max: int = setting(-128, 127, 127)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clip_min > self.clip_max:
            raise WorkloadError(f"clip_min {self.clip_min} is above clip_max {self.clip_max}")
        require_sizes(**self.input_shapes, output=self.output_shape)

    @property
    @abstractmethod
    def sources(self) -> dict[str, int]:
        """The channels of each input buffer."""

    @property
    @abstractmethod
    def output_shape(self) -> tuple[int, int, int, int]: ...

    @abstractmethod
    def _values(self, *inputs: NDArray[np.int64]) -> NDArray[np.int64]:
        """The result before the shift and the clip, by NumPy."""

    @property
    def input_shapes(self) -> dict[str, tuple[int, int, int, int]]:
        return {name: (self.batch, c, self.height, self.width) for name, c in self.sources.items()}

    @property
    def _multiplies(self) -> int:
        return 0

    @property
    def operations(self) -> int:
        return math.prod(self.output_shape)

    def reference(self, *inputs: NDArray[np.int8]) -> NDArray[np.int8]:
        """What NumPy makes of an array for each of `sources`."""
        values = self._values(*(array.astype(np.int64) for array in inputs))
        return np.asarray(self._rounded(values).clip(self.clip_min, self.clip_max), np.int8)

    def example(self, config: Config, seed: int = 0) -> Example:
        random = np.random.default_rng(seed)
        inputs = {name: random_int8(random, shape) for name, shape in self.input_shapes.items()}
        return Example(inputs, self.reference(*inputs.values()))

    def knob_values(self, config: Config, schedule: Schedule) -> Mapping[str, int]:
        """With no loads to share, threads count as that many buffers."""
        knobs = super().knob_values(config, schedule)
        threads = knobs["oc_nthread"] * knobs["h_nthread"]
        return {
            **knobs,
            **{name: knobs[name] * threads for name in ("load_buffers", "acc_buffers")},
        }

    def _rounded(self, value: Any) -> Any:
        return (value + (1 << self.shift) // 2) >> self.shift

    # The parts that their kernels share.

    def _tensors(self, k: Tracer) -> tuple[list[Tensor], Tensor]:
        inputs = [k.input(name, shape) for name, shape in self.input_shapes.items()]
        return inputs, k.output(self.output_shape)

    def _finished(self, total: AccTile, *sums: Sequence[int]) -> AccTile:
        """Rounds, shifts and clips. A bound that no value can cross costs nothing.

        Each lane of `total` is a sum of int8 values, times the scales in one of `sums`.
        """
        lowest = min(sum(min(INT8_MIN * s, INT8_MAX * s) for s in scales) for scales in sums)
        highest = max(sum(max(INT8_MIN * s, INT8_MAX * s) for s in scales) for scales in sums)
        # A large half does not fit an immediate; shifting part of the way first changes nothing.
        late = min(self.shift, MAX_SHIFT)
        rounded = ((total >> (self.shift - late)) + (1 << late) // 2) >> late
        return rounded.clip(
            self.clip_min if self._rounded(lowest) < self.clip_min else None,
            self.clip_max if self._rounded(highest) > self.clip_max else None,
        )


def tiles_of(k: Tracer, extents: Sequence[int]) -> Iterator[tuple[Span, ...]]:
    """A loop over the batch, the channels, the rows and the columns."""
    knobs = ("tile_b", "tile_co", "tile_h", "tile_w")
    return k.loop(*map(k.split, extents, knobs))
