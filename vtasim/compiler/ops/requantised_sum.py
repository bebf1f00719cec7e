"""Sums of tensors, or of a window's pixels, that keep a pre-quantised model's own rounding."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import Example, Tracer, WorkloadError, setting
from vtasim.compiler.ops.built_in import (
    INT8_MAX,
    INT8_MIN,
    MAX_EXTENT,
    BuiltIn,
    fits_accumulator,
    random_int8,
)
from vtasim.compiler.ops.planewise import tiles_of
from vtasim.compiler.ops.window import Window
from vtasim.isa import Config, requant_records

_FACTOR_LIMIT = 1 << 23


@dataclass(frozen=True, kw_only=True)
class RequantisedSum(BuiltIn):
    """Each window of `data0`, `data1`, ... times its entry in `scales`, summed and requantised.

    It needs the extensions `requantise` and, for a scale beyond int8, `scale`.
    """

    kind: ClassVar[str] = "requantised_sum"
    batch: int = setting(1, MAX_EXTENT, 1)
    channels: int = setting(1, MAX_EXTENT)
    height: int = setting(1, MAX_EXTENT)
    width: int = setting(1, MAX_EXTENT)
    scales: tuple[int, ...] = setting(-_FACTOR_LIMIT, _FACTOR_LIMIT - 1, (1,), many=True)
    hkernel: int = setting(1, MAX_EXTENT, 1)
    wkernel: int = setting(1, MAX_EXTENT, 1)
    hstride: int = setting(1, MAX_EXTENT, 1)
    wstride: int = setting(1, MAX_EXTENT, 1)
    hpad: int = setting(0, MAX_EXTENT, 0)
    wpad: int = setting(0, MAX_EXTENT, 0)
    hpad_end: int = setting(0, MAX_EXTENT, like="hpad")
    wpad_end: int = setting(0, MAX_EXTENT, like="wpad")
    pad_value: int = setting(-128, 127, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        for window, axis in zip(self._windows, ("height", "width"), strict=True):
            window.require_outputs(axis)

    @property
    def _windows(self) -> tuple[Window, Window]:
        return (
            Window(self.height, self.hkernel, self.hstride, 1, self.hpad, self.hpad_end),
            Window(self.width, self.wkernel, self.wstride, 1, self.wpad, self.wpad_end),
        )

    @property
    def sources(self) -> list[str]:
        return [f"data{index}" for index in range(len(self.scales))]

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.channels, self.height, self.width

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        rows, columns = self._windows
        return self.batch, self.channels, rows.outputs, columns.outputs

    @property
    def _multiplies(self) -> int:
        return 0

    @property
    def operations(self) -> int:
        return math.prod(self.output_shape) * self.hkernel * self.wkernel * len(self.scales)

    def parameters(self, multiplier: float, **record: int) -> dict[str, NDArray[Any]]:
        """`record` holds the other arguments of `isa.requant_records`, for all channels alike."""
        records = requant_records(np.full(self.channels, multiplier), **record)
        ends = np.sort(np.outer(self.scales, (INT8_MIN, INT8_MAX))).sum(0).tolist()
        biases = int(records["bias"].min()), int(records["bias"].max())
        taps = self.hkernel * self.wkernel
        if not fits_accumulator(*(end * taps + bias for end in ends for bias in biases)):
            raise WorkloadError(
                "with these scales and this bias, some data would overflow the 32-bit "
                "accumulator; scale them down, and the multiplier up"
            )
        return {"records": records.view(np.int8)[None]}

    def example(self, config: Config, seed: int = 0) -> Example:
        random, (rows, columns) = np.random.default_rng(seed), self._windows
        inputs = {name: random_int8(random, self.input_shape) for name in self.sources}
        pads = ((0, 0), (0, 0), (rows.before, rows.after), (columns.before, columns.after))
        padded = (np.pad(x, pads, constant_values=self.pad_value) for x in inputs.values())
        total = sum(scale * x.astype(float) for scale, x in zip(self.scales, padded, strict=True))
        size = rows.kernel, columns.kernel
        windows = np.lib.stride_tricks.sliding_window_view(total, size, axis=(2, 3))
        sums = windows[:, :, :: rows.stride, :: columns.stride].sum((4, 5))
        multiplier = float(np.float32(100 / max(1, np.abs(sums).max())))
        expected = np.rint(sums * multiplier).astype(np.int8)
        return Example({**inputs, **self.parameters(multiplier)}, expected)

    def define(self, k: Tracer) -> None:
        inputs = [k.input(name, self.input_shape) for name in self.sources]
        records, output = k.records("records", self.channels), k.output(self.output_shape)
        (rows, columns), kw = self._windows, k.span(self.wkernel, "kw")
        for b, c, h, w in tiles_of(k, output.blocks):
            total = k.acc.zeros(c, b, h, w, buffers="acc_buffers")
            for kh in k.loop(k.split(self.hkernel, "tile_ci")):
                for data, scale in zip(inputs, self.scales, strict=True):
                    window = data[b, c, rows.position(h, kh), columns.position(w, kw)]
                    total += k.inp(window, buffers="load_buffers", pad=self.pad_value) * scale
            rescaling = k.requant(records[c], whole=True, buffers="acc_buffers")
            output[b, c, h, w] = total.requantise(rescaling)
