"""From pixels to the numbers that a model means, and what an integer input says about that."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from vtasim.data.arrays import Array
from vtasim.errors import InputError

Numbers = tuple[float, ...]

WHITE = 255
#: A mean or a std beyond this is of pixels from 0 to 255.
_LARGEST_OF_UNIT_PIXELS = 4
#: An integer input is refused if pictures would reach fewer of its values than this.
_FEWEST_LEVELS = 32
#: One range stands for another if it has this share of it, or ends within this share of its ends.
_MOST, _NEAR = 0.75, 0.05


@dataclass(frozen=True)
class Scaling:
    """Pixels run from 0 to 1, and become `(pixel - mean) / std`.

    `mean` and `std` follow the order of `channels`, which is "RGB", "BGR" or "grey".
    `source` says in words where they came from.
    """

    mean: Numbers
    std: Numbers
    source: str = ""
    channels: str = "RGB"

    def __call__(self, pixels: Array) -> Array:
        return (pixels - self.mean) / self.std

    def span(self) -> tuple[float, float]:
        ends = self(np.array([[0.0], [1.0]]))
        return float(ends.min()), float(ends.max())

    def __str__(self) -> str:
        formula = f"(pixel / {WHITE} - {_listed(self.mean)}) / {_listed(self.std)}"
        return f"{self.channels}, scaled as {formula}, from {self.source}"


UNIT = Scaling((0.0,), (1.0,))
BYTES = Scaling((0.0,), (1 / WHITE,))
SIGNED = Scaling((0.5,), (0.5,))
IMAGENET = Scaling((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def _listed(numbers: Numbers) -> str:
    return ",".join(f"{number:.6g}" for number in numbers)


def usual_flags(channels: int) -> str:
    """The way out, wherever the scaling is in doubt."""
    choices = {"0 to 1": UNIT, "ImageNet's": IMAGENET, "-1 to 1": SIGNED, "0 to 255": BYTES}
    lines = (
        f"\n  {name:<10}  --mean {_listed(scaling.mean)} --std {_listed(scaling.std)}"
        for name, scaling in choices.items()
        if len(scaling.mean) <= channels
    )
    return f"give the --mean and --std that it was trained with, usually one of:{''.join(lines)}"


class Statement(NamedTuple):
    """What one source says, for pixels from 0 to 1. It may leave either half out."""

    mean: Numbers | None
    std: Numbers | None
    source: str
    #: The value of white on the scale in which the source wrote them.
    white: float = 1

    def agrees_with(self, other: Self) -> bool:
        return all(
            ours is None or theirs is None or are_alike(ours, theirs)
            for ours, theirs in ((self.mean, other.mean), (self.std, other.std))
        )

    def with_std_of(self, other: Self) -> Scaling:
        """Its own mean and the other's std, which must both be there, and on one scale."""
        assert self.mean and other.std
        source = " and ".join(dict.fromkeys((self.source, other.source)))
        if any(self.mean) and not are_alike((self.white,), (other.white,)):
            raise _mixed_scales(source)
        return Scaling(self.mean, other.std, source)


def are_alike(first: Numbers, second: Numbers, share: float = 5e-3) -> bool:
    """By default, to the three digits in which such numbers are usually written."""
    can_pair = len(first) == len(second) or 1 in (len(first), len(second))
    return can_pair and np.allclose(first, second, rtol=share, atol=1e-6)


def _mixed_scales(source: str) -> InputError:
    return InputError(
        f"it is not clear whether the numbers in {source} are of pixels from 0 to 1 or from "
        f"0 to {WHITE}; give --mean and --std, both on one of those scales"
    )


def stated(
    mean: Numbers | None, std: Numbers | None, source: str, white: float | None = None
) -> Statement:
    """From numbers for pixels that run up to `white`. Without that, their size tells which."""
    numbers = (*(mean or ()), *(std or ()))
    if not all(map(math.isfinite, numbers)) or 0 in (std or ()):
        raise InputError(f"mean and std must be finite, and std must not be zero, in {source}")
    are_large = max(map(abs, numbers), default=0) > _LARGEST_OF_UNIT_PIXELS
    white = white or (WHITE if are_large else 1)
    has_fractions = any(half and 0 < max(map(abs, half)) < 1 for half in (mean, std))
    if has_fractions if white > _LARGEST_OF_UNIT_PIXELS else are_large:
        raise _mixed_scales(source)
    mean, std = (half and tuple(number / white for number in half) for half in (mean, std))
    return Statement(mean, std, source, white)


@dataclass(frozen=True)
class InputGrid:
    """What the integers of an input stand for: `(integer - zero_point) * scale`."""

    scale: float
    zero_point: int
    dtype: str

    def span(self) -> tuple[float, float]:
        limits = np.iinfo(self.dtype)
        low, high = ((end - self.zero_point) * self.scale for end in (limits.min, limits.max))
        return low, high

    def made_for(self, channels: int) -> Scaling | None:
        """The usual scaling that has this range, if just one has."""
        usual = (one for one in (UNIT, BYTES, SIGNED, IMAGENET) if len(one.mean) <= channels)
        fitting = list(filter(self._has_range_of, usual))
        low, high = self.span()
        if not fitting and low <= 0 and 1 <= high <= low + 1 / _MOST:
            return UNIT
        return fitting[0] if len(fitting) == 1 else None

    def _has_range_of(self, scaling: Scaling) -> bool:
        (low, high), (darkest, lightest) = self.span(), scaling.span()
        if low < 0 and not self.zero_point:  # A symmetric grid shows only the larger end.
            darkest = -lightest
        return np.allclose((low, high), (darkest, lightest), rtol=0, atol=(high - low) * _NEAR)

    def suits(self, scaling: Scaling) -> bool:
        """Whether it holds most of what the scaling gives, in steps that are fine enough."""
        (low, high), (darkest, lightest) = self.span(), scaling.span()
        held = min(high, lightest) - max(low, darkest)
        return held >= _MOST * (lightest - darkest) and held >= _FEWEST_LEVELS * self.scale

    def integers(self, values: Array) -> Array:
        limits, steps = np.iinfo(self.dtype), np.rint(values / self.scale) + self.zero_point
        return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype)
