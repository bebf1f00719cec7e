"""Covering a set of scratchpad cells with few of the rectangles that one instruction moves."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Limits(NamedTuple):
    rows: int
    size: int
    stride: int
    pad: int


class Transfer(NamedTuple):
    """One LOAD or STORE, by its fields.

    `dram_base` counts from the start of the copy's buffer. With `from_pad_value`, the source is
    instead one element that holds the pad value in every lane.
    """

    sram_base: int
    dram_base: int
    y_size: int
    x_size: int
    x_stride: int
    y_pad_0: int = 0
    y_pad_1: int = 0
    x_pad_0: int = 0
    x_pad_1: int = 0
    from_pad_value: bool = False

    @property
    def reads_buffer(self) -> bool:
        return self.y_size > 0 and not self.from_pad_value

    @property
    def dram_end(self) -> int:
        return self.dram_base + (self.y_size - 1) * self.x_stride + self.x_size

    @property
    def sram_end(self) -> int:
        height = self.y_pad_0 + self.y_size + self.y_pad_1
        return self.sram_base + height * (self.x_pad_0 + self.x_size + self.x_pad_1)


class _Run(NamedTuple):
    """Data that is contiguous on both sides, and the number of pad cells that touch each end."""

    sram: int
    dram: int
    length: int
    before: int
    after: int


def cover(sram: Ints, dram: Ints, pad: Flags, limits: Limits) -> list[Transfer]:
    """Rectangles that move every data cell, taking in what pad cells they can.

    `sram` must rise strictly. No rectangle touches a cell that is not listed.
    """
    runs = _data_runs(sram, dram, pad, limits.size)
    transfers: list[Transfer] = []
    first = 0
    while first < len(runs):
        run = runs[first]
        lead = min(run.before, run.sram - transfers[-1].sram_end) if transfers else run.before
        rows = _regular_rows(runs, first, limits)
        # Without its last row, a rectangle has the gap before that row to use as its right pad.
        for count in (rows, rows - 1):
            found = count > 1 and _rectangle(runs[first : first + count], lead, limits)
            if found:
                break
        else:
            count, found = 1, _single_run(run, lead, limits)
        transfers.append(found)
        first += count
    return transfers


def _data_runs(sram: Ints, dram: Ints, pad: Flags, longest: int) -> list[_Run]:
    if not len(sram):
        return []
    joined = (sram[1:] - sram[:-1] == 1) & (pad[1:] == pad[:-1])
    joined &= pad[1:] | (dram[1:] - dram[:-1] == 1)
    edges = np.concatenate(([True], ~joined, [True])).nonzero()[0]
    starts = edges[:-1]
    spans = np.array((sram[starts], dram[starts], edges[1:] - starts, pad[starts])).T.tolist()
    pad_from = {at: length for at, _, length, is_pad in spans if is_pad}
    pad_until = {at + length: length for at, length in pad_from.items()}
    runs = []
    for at, source, length, is_pad in spans:
        while length and not is_pad:
            piece = length if length <= longest else (longest + 1) // 2
            runs.append(_Run(at, source, piece, pad_until.get(at, 0), pad_from.get(at + piece, 0)))
            at, source, length = at + piece, source + piece, length - piece
    return runs


def _regular_rows(runs: list[_Run], first: int, limits: Limits) -> int:
    """How many runs from `first` have one length, one DRAM stride and one all-pad gap."""
    if first + 1 == len(runs):
        return 1
    head = runs[first]
    gap, stride = head.after, runs[first + 1].dram - head.dram
    if gap > 2 * limits.pad or not 0 <= stride <= limits.stride:
        return 1
    last, stop = first, min(len(runs), first + limits.rows) - 1
    while last < stop:
        row, following = runs[last], runs[last + 1]
        expected = (row.sram + head.length + gap, row.dram + stride, head.length, gap)
        if (*following[:3], row.after) != expected:
            break
        last += 1
    return last - first + 1


def _rectangle(rows: list[_Run], lead: int, limits: Limits) -> Transfer | None:
    gap, trail = rows[0].after, rows[-1].after
    lefts = range(max(0, gap - min(trail, limits.pad)), min(gap, lead, limits.pad) + 1)
    stride = rows[1].dram - rows[0].dram
    options = [_padded(rows[0], len(rows), stride, x, gap - x, lead, trail, limits) for x in lefts]
    return min(options, key=_reach, default=None)


def _single_run(run: _Run, lead: int, limits: Limits) -> Transfer:
    trail = run.after
    if max(lead, trail) <= limits.pad:
        return _padded(run, 1, run.length, lead, trail, lead, trail, limits)
    # Rows with no pad between them look like one run: find a width that whole pad rows share.
    width = math.gcd(run.length, lead, trail)
    if max(lead, trail) <= width * limits.pad:
        narrow = run._replace(length=width)
        return _padded(narrow, run.length // width, width, 0, 0, lead, trail, limits)
    options = (
        _padded(run, 1, run.length, left, right, lead, trail, limits)
        for left in range(min(lead, limits.pad) + 1)
        for right in range(min(trail, limits.pad) + 1)
    )
    return min(options, key=_reach)


def _padded(
    row: _Run, rows: int, stride: int, left: int, right: int, lead: int, trail: int, limits: Limits
) -> Transfer:
    """The rectangle with these side pads and as many pad rows as `lead` and `trail` allow."""
    width = left + row.length + right
    top = min((lead - left) // width, limits.pad)
    bottom = min((trail - right) // width, limits.pad)
    base = row.sram - left - top * width
    return Transfer(base, row.dram, rows, row.length, stride, top, bottom, left, right)


def _reach(transfer: Transfer) -> tuple[int, int]:
    """Leading pads come first: those left behind need a fill, while the next may take the rest."""
    return transfer.sram_base, -transfer.sram_end


def holes(
    sram: Ints, pad: Flags, transfers: list[Transfer], bridge: int, longest: int
) -> list[range]:
    """Ranges to fill, before the transfers run, so that every pad cell is written.

    A range runs on over as many as `bridge` cells that a transfer will write anyway.
    """
    if not pad.any():
        return []
    pads = np.flatnonzero(pad)
    owner = np.searchsorted([t.sram_base for t in transfers], sram[pads], side="right") - 1
    missed = pads[sram[pads] >= np.array([t.sram_end for t in transfers] + [sram[0]])[owner]]
    if not len(missed):
        return []
    distance = np.diff(sram[missed])
    apart = (distance != np.diff(missed)) | (distance > bridge + 1)
    return [
        range(start, min(start + longest, int(group[-1]) + 1))
        for group in np.split(sram[missed], np.flatnonzero(apart) + 1)
        for start in range(group[0], group[-1] + 1, longest)
    ]
