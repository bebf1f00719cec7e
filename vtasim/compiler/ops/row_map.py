"""A transformer's work between its products: norms, activations, sums, and scaling each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import AccTile, Span, Tracer, WorkloadError, setting
from vtasim.compiler.ops.built_in import MAX_EXTENT, ceil_div
from vtasim.compiler.ops.row_tensors import (
    BYTE,
    RowOperator,
    add_whole,
    factor_weights,
    for_each_row,
    peak_log,
    shared_records,
    store,
)
from vtasim.isa import Config
from vtasim.isa.rows import MOST_FACTOR, OCTAVE, SEGMENTS

#: A curve's segments are this wide, and its zero is in the middle of them.
SEGMENT_BITS = 14
MIDDLE = SEGMENTS // 2 << SEGMENT_BITS
#: A norm that is not scaled gives each row a length of two to this power.
LENGTH_BITS = 22
_FACTOR_BITS = MOST_FACTOR.bit_length()


def gain_bits(is_norm: bool) -> int:
    """The bits of a gain after the point. A norm's values have 23 bits, and so room to grow."""
    return 17 if is_norm else _FACTOR_BITS


def reciprocal(count: int) -> tuple[int, int]:
    """A factor and a shift that divide by `count`."""
    shift = _FACTOR_BITS - 2 + count.bit_length()
    return round((1 << shift) / count), shift


@dataclass(frozen=True, kw_only=True)
class RowMap(RowOperator):
    """From 16-bit `inputs`, in this order:

    1. their sum, each times a factor for each channel; or their `product`; or a `curve` of the one;
    2. with `norm`, each row divided by its length, after losing its mean if it `centres`;
    3. a gain for each channel, but for a `scaled` result that has no `gains`;
    4. either a bias for each channel, or if it is `scaled`, each row brought to the same peak.
    """

    kind: ClassVar[str] = "row_map"
    channels: int = setting(1, MAX_EXTENT)
    inputs: int = setting(1, 2, 1)
    product: int = setting(0, 1, 0)
    curve: int = setting(0, 1, 0)
    norm: int = setting(0, 1, 0)
    centres: int = setting(0, 1, 0)
    gains: int = setting(0, 1, 1)
    scaled: int = setting(0, 1, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.product and self.inputs != 2) or (self.curve and self.inputs != 1):
            raise WorkloadError("a product takes two inputs, and a curve one; change inputs")
        if self.centres > self.norm:
            raise WorkloadError("only a norm centres its rows; add norm=1")

    @property
    def sources(self) -> list[str]:
        return [f"data{index}" for index in range(self.inputs)]

    @property
    def _multiplies(self) -> int:
        return 0

    @property
    def operations(self) -> int:
        return self.samples * self.tokens * self.channels * self.inputs

    def parameters(
        self,
        config: Config,
        *,
        factors: NDArray[Any] | None,
        table: NDArray[np.int8] | None,
        epsilon: int,
        gains: NDArray[Any] | None,
        bias: NDArray[Any] | None,
        multiplier: float,
        log_bias: int,
    ) -> dict[str, NDArray[Any]]:
        """`factors` has a row for each input, and for a curve only one number."""
        found = {"records": shared_records(config, multiplier, log_bias)}
        if factors is not None:
            lanes = factors.repeat(config.block, 1) if self.curve else factors
            lanes = np.pad(lanes, [(0, 0), (0, -lanes.shape[1] % config.block)])
            found["factors"] = factor_weights(config, np.stack([lanes, lanes * BYTE], 1))
        if table is not None:
            found["curve"] = table[None]
        vectors = {"epsilon": [epsilon] if self.norm else None, "gains": gains, "bias": bias}
        return found | {n: for_each_row(config, x) for n, x in vectors.items() if x is not None}

    def define(self, k: Tracer) -> None:
        block, channels = k.config.block, self.channels
        blocks = ceil_div(channels, block)
        inputs = [self._input(k, name, 2, 1, channels) for name in self.sources]
        factors = table = epsilon = gains = bias = logs = None
        if not self.product:
            shape = self.inputs, 2, block if self.curve else blocks * block, block
            factors = k.weights("factors", shape, blocked=(2, 3))
        if self.curve:
            table = k.table("curve")
        if self.norm:
            epsilon = k.acc(k.per_channel("epsilon", 1, within=(0, (1 << 31) - 1))[0])
        if self.gains:
            gains = k.per_channel("gains", channels, within=(-MOST_FACTOR, MOST_FACTOR))
        records, output = k.records("records", 2 * block), self._output(k, 1, channels)
        for_values = k.requant(records[0])
        if self.scaled:
            logs, for_logs = self._logs_output(k, 1), k.requant(records[1])
        else:
            bias = k.per_channel("bias", channels)

        def combined(c: Span, s: Span, i: Span) -> AccTile:
            total = k.acc.zeros(c, s, i, buffers="acc_buffers")
            if factors is None:
                other = k.acc.zeros(c, s, i)
                for tile, data in zip((total, other), inputs, strict=True):
                    add_whole(k, tile, data, (0, c, s, i), buffers="load_buffers")
                total.along().multiply(other)
                return total
            for at, data in enumerate(inputs):
                for b in range(2):
                    by = k.wgt(factors[at, b, 0 if self.curve else c, 0], keep="keep_wgt")
                    total += k.inp(data[b, 0, c, s, i], buffers="load_buffers") * by
            return total

        reduces = self.norm or self.scaled
        rows = k.split(self.samples, "tile_h"), k.split(output.blocks[4], "tile_b")
        across = () if reduces else (k.split(blocks, "tile_co"),)
        for *some, s, i in k.loop(*across, *rows):
            c = some[0] if some else k.span(blocks, "c")
            total = combined(c, s, i)
            line = total.along(c, length=channels if reduces else None)
            if table is not None:
                line.curve(table, SEGMENT_BITS, SEGMENT_BITS, plus=MIDDLE)
            if self.centres:
                means = line.sum()
                means.along(s, i).multiply(*reciprocal(channels))
                line.subtract(means)
            if self.norm:
                lengths = line.log_length(start=epsilon)
            if self.norm and not self.scaled:
                line.shrink(lengths, plus=LENGTH_BITS * OCTAVE)
            if gains:
                by_channel = k.acc(gains[c], whole=True)
                total.along(s, i).multiply(by_channel, shift=gain_bits(bool(self.norm)))
            if bias:
                total.along(s, i).add(k.acc(bias[c], whole=True))
            if logs:
                peaks = line.log_peak()
                line.shrink(peaks, plus=peak_log(self.out_bytes))
                if self.norm:
                    peaks.along().subtract(lengths)
                store(logs, (0, 0, s, i), peaks, for_logs)
            store(output, (0, c, s, i), total, for_values)
