"""The arithmetic of the extension `rows` in NumPy, and the data that it reads.

docs/rows.md says the same in words. Values are int64 arrays that hold 32 bits, and a reduction
takes their last axis.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    Ints = NDArray[np.int64]

#: A logarithm counts 1,024 steps to each doubling.
LOG_BITS = 10
OCTAVE = 1 << LOG_BITS
#: MULTIPLY's factor and LENGTH's values are clamped to this size.
MOST_FACTOR = (1 << 23) - 1
POWER_BITS = 16
#: GROW's exponent is clamped to these, at which its product is shifted by 63 and by nothing.
LEAST_EXPONENT, MOST_EXPONENT = (POWER_BITS - 63) * OCTAVE, (POWER_BITS + 1) * OCTAVE - 1
#: The two tables that the hardware has in ROM.
LOGARITHMS = np.rint(OCTAVE * np.log2(1 + np.arange(OCTAVE) / OCTAVE)).astype(np.int64)
POWERS = np.rint(np.exp2(POWER_BITS + np.arange(OCTAVE) / OCTAVE)).astype(np.int64)
#: CURVE reads TABLE as this many segments.
SEGMENTS = 64
SEGMENT = np.dtype([("value", "<i2"), ("slope", "<i2")])
#: A wide STORE's value is 256 times one int8 plus another, and lies between these.
LEAST_WIDE, MOST_WIDE = -128 * 256, 127 * 256 + 127
_INT32 = np.iinfo(np.int32)


def wrapped(values: Any) -> Ints:
    return np.asarray(values, np.int64).astype(np.int32).astype(np.int64)


def _scaled(values: Ints, factors: Any, shift: Any) -> Ints:
    """The exact product over `2 ** shift`, to the nearest with halves up, and saturated."""
    halves = (values * factors << 1) >> shift
    return np.asarray(((halves + 1) >> 1).clip(_INT32.min, _INT32.max))


def multiply(values: Ints, operands: Any, shift: int) -> Ints:
    return _scaled(values, np.clip(operands, -MOST_FACTOR, MOST_FACTOR), shift)


def grow(values: Ints, exponents: Any) -> Ints:
    """Times `2 ** (exponents / OCTAVE)`."""
    exponents = np.clip(exponents, LEAST_EXPONENT, MOST_EXPONENT)
    return _scaled(values, POWERS[exponents % OCTAVE], POWER_BITS - (exponents >> LOG_BITS))


def curve(places: Ints, table: NDArray[Any], segment_bits: int, shift: int) -> Ints:
    """`table` has TABLE's bytes. Its first and last segments go on without end."""
    segments = np.ascontiguousarray(table).reshape(-1).view(SEGMENT)
    at = (places >> segment_bits).clip(0, SEGMENTS - 1)
    rise = _scaled(places - (at << segment_bits), segments["slope"][at], shift)
    return wrapped(segments["value"][at] + rise)


def logarithm(numbers: ArrayLike) -> Ints:
    """`OCTAVE * log2` of unsigned 64-bit numbers, from their first 11 bits. That of 0 is 0."""
    whole = np.maximum(np.asarray(numbers).astype(np.uint64), np.uint64(1))
    powers_of_two = np.uint64(1) << np.arange(64, dtype=np.uint64)
    octaves = np.searchsorted(powers_of_two, whole, side="right") - 1
    leading = whole << (63 - octaves).astype(np.uint64) >> np.uint64(63 - LOG_BITS)
    return np.asarray(octaves * OCTAVE + LOGARITHMS[leading.astype(np.int64) - OCTAVE])


def _unsigned(start: Any) -> NDArray[np.uint64]:
    return np.asarray(np.asarray(start, np.int64) & 0xFFFFFFFF).astype(np.uint64)


def log_peak(values: Ints, start: Any = 0) -> Ints:
    return logarithm(np.maximum(np.abs(values).max(-1).astype(np.uint64), _unsigned(start)))


def log_length(values: Ints, start: Any = 0) -> Ints:
    """The logarithm of the root of `start` plus the squares, whose sum wraps at 64 bits."""
    squares = np.square(values.clip(-MOST_FACTOR, MOST_FACTOR)).astype(np.uint64)
    return logarithm(np.add(squares.sum(-1), _unsigned(start))) >> 1


def split_bytes(values: ArrayLike) -> NDArray[np.int8]:
    """What the two wide STOREs write for these values: a new first axis, low byte first."""
    wide = np.clip(values, LEAST_WIDE, MOST_WIDE).astype(np.int32)
    return np.stack([wide, (wide + 128) >> 8]).astype(np.int8)


def join_bytes(planes: NDArray[Any]) -> NDArray[np.int32]:
    """The reverse of `split_bytes`."""
    return np.asarray(planes[1].astype(np.int32) * 256 + planes[0])
