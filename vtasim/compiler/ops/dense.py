"""Dense layers and matrix products."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import require_sizes, setting
from vtasim.compiler.ops.built_in import MAX_EXTENT
from vtasim.compiler.ops.filters import Shape
from vtasim.compiler.ops.weighted import Weighted
from vtasim.isa import Config


@dataclass(frozen=True, kw_only=True)
class Dense(Weighted):
    """`data @ kernel.T`. It runs as a convolution of one-pixel images, so `tile_b` tiles rows."""

    kind: ClassVar[str] = "dense"
    rows: int = setting(1, MAX_EXTENT, 1)
    in_features: int = setting(1, MAX_EXTENT)
    out_features: int = setting(1, MAX_EXTENT)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_sizes(data=self.data_shape, kernel=self.kernel_shape, output=self.output_shape)

    @property
    def data_shape(self) -> tuple[int, int]:
        return self.rows, self.in_features

    @property
    def kernel_shape(self) -> tuple[int, int]:
        return self.out_features, self.in_features

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.rows, self.out_features

    @property
    def operations(self) -> int:
        return 2 * self.rows * self.in_features * self.out_features

    def sums(self, data: NDArray[np.int8], kernel: NDArray[np.int8]) -> NDArray[np.int32]:
        exact = data.astype(np.float64) @ kernel.T.astype(np.float64)
        return exact.astype(np.int64).astype(np.int32)

    def _convolution(self, config: Config) -> Shape:
        pixel = {"height": 1, "width": 1, "hkernel": 1, "wkernel": 1}
        return Shape(
            batch=self.rows, in_filter=self.in_features, out_filter=self.out_features, **pixel
        )

    def _arrange_kernel(self, config: Config, kernel: NDArray[np.int8]) -> NDArray[np.int8]:
        return kernel[:, :, None, None]
