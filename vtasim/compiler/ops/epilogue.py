"""What turns a tile of int32 sums into int8 outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import (
    MAX_SHIFT,
    WorkloadError,
    check_settings,
    setting,
)
from vtasim.compiler.ops.built_in import INT8_MAX, INT8_MIN
from vtasim.compiler.ops.leak import MAX_LEAK, leaky_peak, leaky_reference

_INT32 = np.iinfo(np.int32)
_MAX_IMMEDIATE = (1 << 15) - 1
_LARGEST_INPUT = 128
_LARGEST_PRODUCT = 128 * 128
#: A store keeps eight bits, so it drops any multiple of this.
_BYTE_VALUES = 256
_MAX_LIFT = _MAX_IMMEDIATE // _BYTE_VALUES


@dataclass(frozen=True)
class Epilogue:
    """`clip((sum >> shift) + bias)`, or with `rounding`, `clip((sum + bias + half) >> shift)`.

    The default clip is a ReLU; `clip_min=-128` keeps negative outputs.
    `per_channel` is `clip(((sum + bias) >> shifts) >> shift)`, with a shift for each channel.
    `residual` adds `scales * residual`, both int8, just before `>> shift`.
    `leak` makes the last shift `(maximum(x, x * leak / 256) + half) >> shift`: a leaky ReLU.
    Its division rounds down, or if `shift` is 0, to the nearest.
    `lift` changes no result: see `lifted`.
    `requantise` and `lookup` need those extensions. The first is `clip(round((sum + bias + scales *
    residual) * multipliers) + zero_point)`, and the second sends the result through a table.
    An operator's `parameters` refuses constants with which some input would overflow 32 bits.
    """

    shift: int = setting(0, 31, 0)
    rounding: int = setting(0, 1, 0)
    clip_min: int = setting(-128, 127, 0)
    clip_max: int = setting(-128, 127, 127)
    per_channel: int = setting(0, 1, 0)
    residual: int = setting(0, 1, 0)
    leak: int = setting(0, MAX_LEAK, 0)
    lift: int = setting(0, _MAX_LIFT, 0)
    requantise: int = setting(0, 1, 0)
    lookup: int = setting(0, 1, 0)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.clip_min > self.clip_max:
            raise WorkloadError(f"clip_min {self.clip_min} is above clip_max {self.clip_max}")
        if self.rounding and self.per_channel:
            raise WorkloadError("per_channel cannot round; add each channel's half to its bias")
        if (self.leak or self.lift) and not self.per_channel:
            raise WorkloadError("leak and lift are for a shift by channel; add per_channel=1")
        if self.requantise and (self.shift or self.rounding or self.per_channel):
            raise WorkloadError(
                "requantise does its own scaling; drop shift, rounding, per_channel"
            )
        if self.leak and self.lift:
            raise WorkloadError("a leak needs its sums unlifted; drop lift")

    def lifted(
        self, kernel: NDArray[np.int8], bias: NDArray[np.int32], shifts: NDArray[np.int32]
    ) -> Epilogue:
        """The same epilogue, one ALU pass shorter if these constants allow it.

        `lift` raises every output by that many times 256, which a store drops. If that puts each
        channel's bias above any output, a tile can start from its bias with no reset.
        `kernel` has the output channels on its first axis.
        """
        if self.leak or not self.per_channel:
            return self
        wide, room = bias.astype(np.int64), (1 << (shifts.astype(np.int64) + self.shift)) - 1
        lacking = np.maximum(INT8_MAX - wide, 0)
        if (lacking[room == 0] > 0).any():
            return self
        lift = max(1, int(np.ceil((lacking / np.maximum(room, 1)).max() / _BYTE_VALUES)))
        spare = _INT32.max - wide - lift * _BYTE_VALUES * (room + 1)
        spare -= self.residual * _LARGEST_PRODUCT
        if spare.min() < kernel[0].size * _LARGEST_PRODUCT:  # Only then do the weights matter.
            weights = np.abs(kernel.reshape(len(kernel), -1), dtype=np.int16).sum(1, np.int64)
            if (weights * _LARGEST_INPUT > spare).any():
                return self
        return dataclasses.replace(self, lift=lift) if lift <= _MAX_LIFT else self

    @property
    def half(self) -> int:
        return (1 << self.shift) // 2 if self.rounding else 0

    @property
    def vectors(self) -> tuple[str, ...]:
        """The buffers that hold an int32 for each channel."""
        return () if self.requantise else ("bias", "shifts") if self.per_channel else ("bias",)

    def reference(
        self,
        sums: NDArray[np.int32],
        bias: NDArray[np.int32],
        shifts: Any = 0,
        scales: Any = 0,
        residual: Any = 0,
        multipliers: Any = 0,
        zero_point: int = 0,
        table: Any = None,
    ) -> NDArray[np.int8]:
        """`sums` and `residual` have channels on axis 1; the others have a value per channel."""

        def by_channel(vector: Any) -> NDArray[np.int64]:
            return np.asarray(vector, np.int64).reshape(-1, *[1] * (sums.ndim - 2))

        added, shortcut = by_channel(bias), by_channel(scales) * residual
        if self.requantise:
            ratios = np.reshape(multipliers, (-1, *[1] * (sums.ndim - 2)))
            scaled = np.rint((sums + added + shortcut) * ratios.astype(float)) + zero_point
        elif self.leak:
            inner = ((sums + added) >> by_channel(shifts)) + shortcut
            scaled = (
                leaky_reference(inner, self.leak, not self.shift) + (1 << self.shift) // 2
            ) >> self.shift
        elif self.rounding or self.per_channel:
            scaled = (((sums + added + self.half) >> by_channel(shifts)) + shortcut) >> self.shift
        else:
            scaled = ((sums + shortcut) >> self.shift) + added
        clipped = np.asarray(scaled.clip(self.clip_min, self.clip_max), np.int8)
        return clipped if table is None else np.asarray(table, np.int8)[clipped]

    def typical_constants(
        self, random: np.random.Generator, channels: int, natural_shift: int
    ) -> tuple[NDArray[np.int32], dict[str, Any]]:
        """A random bias and other constants with which few outputs are clipped.

        `natural_shift` is the shift that brings the sums to a modest share of int8's range.
        """
        constants: dict[str, Any] = {}
        bias_shift: Any = self.shift if self.rounding or self.per_channel else 0
        largest_scale = min(INT8_MAX, 1 + (1 << self.shift) // 4)
        if self.per_channel:
            wanted = natural_shift - self.shift + random.integers(0, 2, channels)
            constants["shifts"] = wanted.clip(0, MAX_SHIFT)
            bias_shift = bias_shift + constants["shifts"]
        if self.requantise:
            ratios = random.uniform(0.5, 1, channels) / 2**natural_shift
            constants |= {"multipliers": ratios.astype(np.float32), "zero_point": 3}
            bias_shift, largest_scale = natural_shift, 1 + (1 << natural_shift) // 4
        if self.residual:
            constants["scales"] = random.integers(1, largest_scale + 1, channels)
        if self.lookup:
            constants["table"] = np.roll(np.sort(random.integers(-128, 128, 256)), 128)
        middle = (self.clip_min + self.clip_max) // 2
        centres = random.uniform(middle - 16, middle + 16, channels)
        return (centres * 2.0 ** np.minimum(bias_shift, 23)).astype(np.int32), constants


class BiasPlan:
    """How the bias reaches the accumulator, for sums of `products` int8 products.

    Where no value can overflow, a tile *starts* from its bias, scaled up by the shift and raised
    by `offset` outputs. That is above anything a finished tile leaves behind, which lets the
    compiler use one ALU pass in place of a reset and an add. A store drops the offset again.
    """

    def __init__(self, epilogue: Epilogue, products: int) -> None:
        self.epilogue, shift = epilogue, epilogue.shift
        largest_sum = (products + epilogue.residual) * _LARGEST_PRODUCT
        #: With a bias of this many outputs, either way, every result is clipped.
        self.reach = (largest_sum >> shift) + _BYTE_VALUES
        least_offset = self.reach + (_MAX_IMMEDIATE >> shift)
        offset = (least_offset // _BYTE_VALUES + 1) * _BYTE_VALUES
        worst_case = ((offset + self.reach + 1) << shift) + largest_sum
        self.starts_tile = (
            worst_case <= _INT32.max
            and offset + INT8_MAX <= _MAX_IMMEDIATE
            and not epilogue.per_channel
        )
        self.offset = offset if self.starts_tile else epilogue.lift * _BYTE_VALUES
        self.starts_tile |= epilogue.lift > 0
        self.before_shift = bool(self.starts_tile or epilogue.rounding or epilogue.per_channel)
        #: Whether adding it after the shift could wrap, so that the sums must be clipped first.
        shifted_sum = min(largest_sum, -_INT32.min) >> shift
        self.could_wrap = (
            not self.before_shift and shifted_sum + min(self.reach, _INT32.max) > _INT32.max
        )

    @property
    def form(self) -> str:
        """It names all that `vectors` does to a bias."""
        e = self.epilogue
        how = "by channel" if e.per_channel else f"half {e.half} reach {self.reach}"
        return f"shift {e.shift} offset {self.offset} {how}"

    @property
    def within(self) -> tuple[int, int] | None:
        """The range of what `vectors` makes of any bias."""
        if not self.starts_tile:
            return None
        if self.epilogue.lift:
            return self.offset + INT8_MAX, _INT32.max
        shift = self.epilogue.shift
        return (self.offset - self.reach) << shift, (self.offset + self.reach + 1) << shift

    def vectors(
        self, bias: NDArray[np.int32], shifts: NDArray[np.int32]
    ) -> dict[str, NDArray[Any]]:
        """What the program's buffers must hold for this bias, before it is cut to 32 bits."""
        epilogue, shift, wide = self.epilogue, self.epilogue.shift, bias.astype(np.int64)
        if epilogue.per_channel:
            wide += self.offset << (shifts.astype(np.int64) + shift)
            return {"bias": wide, "shifts": shifts}
        if epilogue.rounding:
            wide = wide.clip(-self.reach << shift, self.reach << shift)
        else:
            wide = wide.clip(-self.reach, self.reach) << (shift if self.starts_tile else 0)
        vectors = {"bias": wide + epilogue.half + (self.offset << shift)}
        if self.could_wrap:
            for name, bound in (("floors", epilogue.clip_min), ("ceilings", epilogue.clip_max)):
                vectors[name] = (bound - wide).clip(_INT32.min, _INT32.max).astype(np.int32)
        return vectors

    def stages(
        self,
        sums: NDArray[np.int64],
        bias: NDArray[Any],
        shifts: NDArray[Any],
        scales: NDArray[Any],
    ) -> Iterator[NDArray[np.int64]]:
        """From each channel's least and greatest sum, the same for each later value that counts."""
        epilogue = self.epilogue
        shortcut = np.sort(np.outer((INT8_MIN, INT8_MAX), scales.astype(np.int64)), axis=0)
        yield sums
        if epilogue.requantise:
            yield sums + bias + shortcut
            return
        total = sums + self.vectors(bias, shifts)["bias"] * self.before_shift
        yield total
        yield (total := (total >> shifts) + shortcut)
        if epilogue.leak:
            yield leaky_peak(total, epilogue.leak)
            yield total + (1 << epilogue.shift) // 2
