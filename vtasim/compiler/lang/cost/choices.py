"""The values of each knob that are worth trying, and their combinations."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from vtasim.compiler.emitter import Ints
from vtasim.compiler.lang.ir import Role, Trace
from vtasim.compiler.space import capacities, ceil_div

Columns = dict[str, Ints]
_MOST_TILE_SIZES = 12
_MOST_TILINGS = 1 << 16
_MOST_STYLES = 1 << 10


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


def tilings(trace: Trace) -> Columns:
    """Every combination of tile sizes. A kernel with many such knobs gets fewer sizes of each."""
    largest = max(capacities(trace.config).values())
    extents = {name: knob.largest for name, knob in trace.knobs.items() if knob.role == Role.TILE}
    for most in range(_MOST_TILE_SIZES, 1, -1):
        sizes = {name: tile_sizes(extent, largest, most) for name, extent in extents.items()}
        if math.prod(map(len, sizes.values())) <= _MOST_TILINGS:
            break
    return _combinations(sizes, _MOST_TILINGS)


def styles(trace: Trace) -> Columns:
    """Every combination of the other knobs, those with fewer buffers first."""
    values = {
        name: knob.values if knob.role == Role.ORDER else knob.values[:2]
        for name, knob in sorted(trace.knobs.items(), key=lambda k: k[1].role != Role.BUFFERS)
        if knob.role != Role.TILE
    }
    return _combinations(values, _MOST_STYLES)


def typical_styles(trace: Trace, every: Columns) -> Columns:
    """Enough styles to tell whether a tiling has promise.

    They have at most one keep or thread switched on, and double either all buffers or none.
    """

    def switched_on(*roles: Role) -> Ints:
        knobs = {name: knob for name, knob in trace.knobs.items() if knob.role in roles}
        on = (every[name] != knob.default for name, knob in knobs.items())
        return sum(on, np.zeros(rows_of(every), np.int64))

    buffers, keeps, threads = map(switched_on, (Role.BUFFERS, Role.KEEP, Role.THREADS))
    doubled = (buffers == buffers.max()) & (keeps <= 1) & (threads == 0)
    single = (buffers == 0) & (keeps == 0) & (threads <= 1)
    return take(every, np.flatnonzero(doubled | single))


def leanest_style(trace: Trace) -> dict[str, int]:
    """The style that takes the least room."""
    others = {name: knob for name, knob in trace.knobs.items() if knob.role != Role.TILE}
    return {name: 1 if k.role == Role.GATHER else k.default for name, k in others.items()}


def rows_of(columns: Columns) -> int:
    return next(map(len, columns.values()), 1)


def take(columns: Columns, rows: Ints) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def _combinations(values: Mapping[str, Sequence[int]], most: int) -> Columns:
    """All of them, or the first and a seeded sample of the others."""
    counts = [len(choices) for choices in values.values()]
    if math.prod(counts) <= most:
        picks = np.indices(counts).reshape(len(counts), math.prod(counts))
    else:
        picks = np.random.default_rng(0).integers(counts, size=(most, len(counts))).T
        picks[:, 0] = 0
    pairs = zip(values.items(), picks, strict=True)
    return {name: np.array(choices)[pick] for (name, choices), pick in pairs}
