"""The values of each knob that are worth trying, and their combinations.

Combinations are tables with a line for each knob, and must not be changed: kernels share them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vtasim.compiler.emitter import Ints
from vtasim.compiler.lang.ir import Knob, Role
from vtasim.compiler.space import ceil_div

_MOST_TILE_SIZES = 12
_MOST_TILINGS = 1 << 16
_MOST_STYLES = 1 << 10


class Styles(NamedTuple):
    """Combinations of the `knobs` that are no tile's size.

    `every` has those with fewer buffers first, `typical` enough to tell whether a tiling has
    promise, and `leanest` the one that takes the least room.
    """

    knobs: list[str]
    every: Ints
    typical: Ints
    leanest: Ints


def tile_sizes(extent: int, largest: int, most: int = _MOST_TILE_SIZES) -> list[int]:
    """The divisors of an extent, and if they are few, the ragged tiles that halving it gives."""
    sizes = {size for size in range(1, min(extent, largest) + 1) if extent % size == 0}
    halvings = {ceil_div(extent, 1 << times) for times in range(extent.bit_length())}
    for size in sorted(halvings):
        if size <= largest and not any(size / 2 < s <= size for s in sizes if s > 1 or size < 8):
            sizes.add(size)
    ordered = sorted(sizes)
    if len(ordered) <= most:
        return ordered
    return [ordered[round(place * (len(ordered) - 1) / (most - 1))] for place in range(most)]


@functools.lru_cache(maxsize=32)
def tilings(extents: tuple[int, ...], largest: int) -> Ints:
    """Every combination of tile sizes. A kernel with many such knobs gets fewer sizes of each."""
    for most in range(_MOST_TILE_SIZES, 1, -1):
        sizes = [tile_sizes(extent, largest, most) for extent in extents]
        if math.prod(map(len, sizes)) <= _MOST_TILINGS:
            break
    return _combinations(sizes, _MOST_TILINGS)


def styles(knobs: Mapping[str, Knob]) -> Styles:
    ordered = sorted(knobs.items(), key=lambda named: named[1].role != Role.BUFFERS)
    others = {name: knob for name, knob in ordered if knob.role != Role.TILE}
    return Styles(list(others), *_styles(tuple(others.values())))


@functools.lru_cache(maxsize=32)
def _styles(knobs: tuple[Knob, ...]) -> tuple[Ints, Ints, Ints]:
    """Typical ones have at most one keep or thread switched on, and double all buffers or none."""
    values = [knob.values if knob.role == Role.ORDER else knob.values[:2] for knob in knobs]
    every = _combinations(values, _MOST_STYLES)

    def switched_on(role: Role) -> Ints:
        on = (line != k.default for k, line in zip(knobs, every, strict=True) if k.role == role)
        return sum(on, np.zeros(every.shape[1], np.int64))

    buffers, keeps, threads = map(switched_on, (Role.BUFFERS, Role.KEEP, Role.THREADS))
    doubled = (buffers == buffers.max()) & (keeps <= 1) & (threads == 0)
    single = (buffers == 0) & (keeps == 0) & (threads <= 1)
    leanest = [1 if knob.role == Role.GATHER else knob.default for knob in knobs]
    return every, every.compress(doubled | single, axis=1), np.array(leanest, np.int64)[:, None]


def _combinations(values: Sequence[Sequence[int]], most: int) -> Ints:
    """All of them, or the first and a seeded sample of the others."""
    counts = [len(choices) for choices in values]
    if math.prod(counts) <= most:
        picks = np.indices(counts, np.int64).reshape(len(counts), math.prod(counts))
    else:
        picks = np.random.default_rng(0).integers(counts, size=(most, len(counts))).T.copy()
        picks[:, 0] = 0
    for choices, line in zip(values, picks, strict=True):
        line[:] = np.array(choices)[line]
    return picks
