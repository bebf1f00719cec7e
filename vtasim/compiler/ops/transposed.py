"""Transposed convolution, without multiplying inserted zeros.

With a stride of s, the outputs whose positions agree modulo s use the same taps: they are one
*phase*. All phases run as the output channels of one stride-1 convolution with a kernel s times
smaller, and the stores interleave them.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import (
    Index,
    Span,
    Tracer,
    WorkloadError,
    arranged,
    require_sizes,
    setting,
)
from vtasim.compiler.ops.built_in import MAX_EXTENT, ceil_div
from vtasim.compiler.ops.conv2d_kernel import convolution
from vtasim.compiler.ops.filters import Filters, Shape
from vtasim.compiler.ops.weighted import Weighted
from vtasim.compiler.ops.window import Window
from vtasim.isa import Config

#: The form of the kernel, which may have the very shape of the plain one.
_PHASES = "by phase"


class _Phases(NamedTuple):
    """One axis. Output `q` of phase `p` of the convolution is output `q * stride + p - crop`."""

    outputs: int
    stride: int
    taps: int
    before: int
    after: int
    crop: int


def _phases(window: Window, extra: int) -> _Phases:
    size, stride = window.size, window.stride
    outputs = (size - 1) * stride + window.span - window.before - window.after + extra
    taps = ceil_div(window.span, stride)
    first, last = min(window.before // stride, taps - 1), (outputs - 1 + window.before) // stride
    after = max(0, last - size + 1, first + 1 - size)
    return _Phases(outputs, stride, taps, taps - 1 - first, after, window.before - first * stride)


@dataclass(frozen=True, kw_only=True)
class Conv2DTranspose(Filters, Weighted):
    """As in ONNX: the kernel is IOHW, and pads crop the output, which `*output_pad` extends."""

    kind: ClassVar[str] = "conv2d_transpose"
    houtput_pad: int = setting(0, MAX_EXTENT, 0)
    woutput_pad: int = setting(0, MAX_EXTENT, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.output_shape) < 1:
            raise WorkloadError("the pads crop away the whole output; use smaller ones")
        if self.pad_value:
            raise WorkloadError("a transposed convolution's pads only crop; drop pad_value")
        if self.epilogue and self.epilogue.residual:
            raise WorkloadError("a transposed convolution cannot fuse a residual; add it after")
        require_sizes(data=self.data_shape, kernel=self.kernel_shape, output=self.output_shape)

    @property
    def _axes(self) -> tuple[_Phases, _Phases]:
        return _phases(self.rows, self.houtput_pad), _phases(self.columns, self.woutput_pad)

    @property
    def kernel_shape(self) -> tuple[int, int, int, int]:
        return self.in_filter, self.out_filter // self.groups, self.hkernel, self.wkernel

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        h, w = self._axes
        return self.batch, self.out_filter, h.outputs, w.outputs

    @property
    def operations(self) -> int:
        return 2 * math.prod(self.data_shape) * math.prod(self.kernel_shape[1:])

    def sums(self, data: NDArray[np.int8], kernel: NDArray[np.int8]) -> NDArray[np.int32]:
        batch, channels, height, width = self.output_shape
        rows, columns = self.hpad + height + self.hpad_end, self.wpad + width + self.wpad_end
        whole = np.zeros((batch, channels, rows, columns), np.int64)
        pixels = data.reshape(batch, self.groups, -1, self.height * self.width).astype(np.float64)
        for row, column in itertools.product(range(self.hkernel), range(self.wkernel)):
            weights = kernel[:, :, row, column].reshape(self.groups, pixels.shape[2], -1)
            product = (weights.swapaxes(1, 2) @ pixels).astype(np.int64)
            spread = whole[:, :, row * self.hdilation :: self.hstride]
            spread = spread[:, :, : self.height, column * self.wdilation :: self.wstride]
            spread[..., : self.width] += product.reshape(batch, channels, self.height, self.width)
        cropped = whole[:, :, self.hpad : self.hpad + height, self.wpad : self.wpad + width]
        return cropped.astype(np.int32)

    def _padded_channels(self, config: Config) -> int:
        return ceil_div(self.out_filter, config.block) * config.block

    def _convolution(self, config: Config) -> Shape:
        h, w = self._axes
        return Shape(
            batch=self.batch,
            height=self.height,
            width=self.width,
            in_filter=self.in_filter,
            out_filter=h.stride * w.stride * self._padded_channels(config),
            hkernel=h.taps,
            wkernel=w.taps,
            hpad=h.before,
            wpad=w.before,
            hpad_end=h.after,
            wpad_end=w.after,
        )

    def _arrange_kernel(self, config: Config, kernel: NDArray[np.int8]) -> NDArray[np.int8]:
        (h, w), channels = self._axes, self._padded_channels(config)
        whole = np.zeros((self.in_filter, channels, h.taps * h.stride, w.taps * w.stride), np.int8)
        taps = whole[:, :, : self.rows.span : self.hdilation, : self.columns.span : self.wdilation]
        inputs, outputs = self.in_filter // self.groups, self.out_filter // self.groups
        for group in range(self.groups):
            mine = slice(group * inputs, (group + 1) * inputs)
            taps[mine, group * outputs : (group + 1) * outputs] = kernel[mine]
        split = whole.reshape(self.in_filter, channels, h.taps, h.stride, w.taps, w.stride)
        flipped = split[:, :, ::-1, :, ::-1].transpose(3, 5, 1, 0, 2, 4)
        return arranged(flipped.reshape(-1, self.in_filter, h.taps, w.taps), _PHASES)

    def _by_output(self, kernel: NDArray[np.int8]) -> NDArray[np.int8]:
        grouped = kernel.reshape(self.groups, -1, *kernel.shape[1:])
        return grouped.swapaxes(1, 2).reshape(self.out_filter, -1)

    def _arrange_channels(self, config: Config, vector: NDArray[Any]) -> NDArray[Any]:
        # Copies of a real channel keep the padding within the range that the program takes.
        padded = np.pad(vector, (0, self._padded_channels(config) - len(vector)), "edge")
        return np.tile(padded, self.hstride * self.wstride)

    def define(self, k: Tracer) -> None:
        down, across = self._axes

        def interleaved(b: Span, channel: Index, h: Span, w: Span) -> tuple[Index, ...]:
            phase, block = divmod(channel, ceil_div(self.out_filter, k.config.block))
            row_phase, column_phase = divmod(phase, across.stride)
            row = h * down.stride + row_phase - down.crop
            return b, block, row, w * across.stride + column_phase - across.crop

        shape = self._convolution(k.config)
        convolution(
            k, shape, self._epilogue, self.data_shape, self.output_shape, interleaved, _PHASES
        )
