"""Convolution as an `Operator`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import Tracer
from vtasim.compiler.ops.conv2d_kernel import convolution
from vtasim.compiler.ops.conv2d_reference import convolve
from vtasim.compiler.ops.depthwise_kernel import depthwise_convolution, depthwise_kernel
from vtasim.compiler.ops.epilogue import Epilogue
from vtasim.compiler.ops.filters import Shape, blocks_of, takes_three_taps
from vtasim.compiler.ops.weighted import Weighted
from vtasim.isa import Config

#: The settings of TVM's workloads, which the text always shows.
_TVM_SETTINGS = (
    *("batch", "height", "width", "in_filter", "out_filter"),
    *("hkernel", "wkernel", "hpad", "wpad", "hstride", "wstride"),
)


@dataclass(frozen=True, kw_only=True)
class Conv2D(Shape, Weighted):
    """Convolution of NCHW data with an OIHW kernel. Depthwise is `groups == in_filter`."""

    kind: ClassVar[str] = "conv2d"

    def _shown_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _TVM_SETTINGS} | super()._shown_settings()

    @property
    def operations(self) -> int:
        return 2 * math.prod(self.output_shape) * self.products

    def sums(self, data: NDArray[np.int8], kernel: NDArray[np.int8]) -> NDArray[np.int32]:
        return convolve(self, data, kernel)

    def define(self, k: Tracer) -> None:
        self._define_with(k, self._epilogue)

    def _define_with(self, k: Tracer, epilogue: Epilogue | None) -> None:
        if takes_three_taps(self, k.config):
            depthwise_convolution(k, self, epilogue)
        else:
            convolution(k, self, epilogue, self.data_shape, self.output_shape)

    def _convolution(self, config: Config) -> Shape:
        return self

    def _arrange_kernel(self, config: Config, kernel: NDArray[np.int8]) -> NDArray[np.int8]:
        if takes_three_taps(self, config):
            return depthwise_kernel(kernel, config.block)
        together = blocks_of(self, config).groups_in_bundle
        if together == 1:
            return kernel
        channel = np.arange(self.out_filter)
        spread = np.zeros((self.out_filter, together, *self.kernel_shape[1:]), np.int8)
        spread[channel, channel // (self.out_filter // self.groups) % together] = kernel
        return spread.reshape(self.out_filter, -1, self.hkernel, self.wkernel)
