"""From a copy's loop nest to LOAD or STORE instructions.

The matcher works on what a nest does and not on how it is written. It lists the cells that the
nest moves, which a scratchpad's size bounds, and covers them with rectangles. So no order or
split of loops, and no place for a guard or a pad, is a special case.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from vtasim.compiler.classes import classes
from vtasim.compiler.dma.affine import Affine
from vtasim.compiler.dma.copy import Copy, LanePadding
from vtasim.compiler.dma.rectangles import Flags, Ints, Limits, Transfer, cover, holes
from vtasim.compiler.errors import CopyError
from vtasim.isa import Config, Memory
from vtasim.isa.fields import layout

MAX_POINTS = 1 << 22
#: Loading this many bytes twice costs about as much as one more instruction.
_BRIDGE_BYTES = 1024


class PartialElement(NamedTuple):
    """An element of which only the lanes marked in `is_pad` are padding."""

    sram: int
    dram: int
    is_pad: tuple[bool, ...]


@dataclass(frozen=True)
class Plan:
    """Instructions to run in order. `lane_padding` says what must be done about `partial`."""

    transfers: tuple[Transfer, ...]
    lane_padding: LanePadding | None = None
    partial: tuple[PartialElement, ...] = ()


def match(
    copy: Copy, config: Config, outer: Mapping[str, int] | None = None, *, portable: bool = True
) -> Plan:
    """Plan a copy for one value of its outer variables.

    A portable plan also runs on the published bitstream, where only INP loads pad. With the
    extension `pad`, the plan's pad fields stand for the copy's pad value.
    """
    nest = _Nest(copy, config, outer or {}, portable)
    sram, dram, pad, partial = nest.cells()
    pads = copy.pad_value == 0 and copy.memory.row.pads and not portable
    pads |= copy.memory == Memory.INP and (copy.pad_value == 0 or "pad" in config.extensions)
    fields = layout(config)["memory"]
    limits = Limits(
        rows=1 if portable and copy.memory == Memory.UOP else fields["y_size"].maximum,
        size=fields["x_size"].maximum,
        stride=fields["x_stride"].maximum,
        pad=fields["x_pad_0"].maximum if pads else 0,
    )
    if copy.memory == Memory.OUT:
        return Plan(tuple(_stores(sram, dram, limits)))

    moves = cover(sram, dram, pad, limits)
    if pads:
        gaps = holes(sram, pad, moves, len(sram), limits.size)
        fills = [Transfer(gap.start, 0, 0, len(gap), 0, y_pad_0=1) for gap in gaps]
    else:
        bridge = _BRIDGE_BYTES // config.element_bytes(copy.memory)
        gaps = holes(sram, pad, moves, bridge if limits.rows > 1 else 0, limits.rows)
        fills = [Transfer(gap.start, 0, len(gap), 1, 0, from_pad_value=True) for gap in gaps]
    return Plan((*fills, *moves), nest.lane_padding() if partial else None, partial)


def _stores(sram: Ints, dram: Ints, limits: Limits) -> list[Transfer]:
    """A store may send one accumulator to several places: each repeat is covered on its own."""
    repeat = np.arange(len(sram)) - np.searchsorted(sram, sram)
    transfers = []
    for _, chosen in classes(repeat):
        cells = sram[chosen]
        transfers += cover(cells, dram[chosen], np.zeros(len(cells), bool), limits)
    return transfers


class _Nest:
    """The points of a copy, and the faults that they can have."""

    def __init__(
        self, copy: Copy, config: Config, outer: Mapping[str, int], portable: bool
    ) -> None:
        self.copy, self.config, self.outer = copy, config, outer
        self.sram, self.dram = Affine.of(copy.sram), Affine.of(copy.dram)
        self.shape = tuple(copy.loops.values())
        self._check_form(portable)
        self.values: dict[str, Any] = dict(outer)
        for axis, (name, extent) in enumerate(copy.loops.items()):
            self.values[name] = np.arange(extent).reshape(-1, *[1] * (len(self.shape) - axis - 1))

    def fail(self, loop: str | None, cause: str, remedy: str) -> NoReturn:
        where = ", ".join(f"{name}={value}" for name, value in self.outer.items())
        lines = [
            f"cannot match this copy: {f'loop {loop} ' if loop else ''}{cause}; {remedy}",
            self.copy.format(blame=loop),
            *([f"with {where}"] if where else []),
        ]
        raise CopyError("\n".join(lines), loop)

    def _widest(self, index: Affine, sign: int = 0) -> str | None:
        """The loop that moves an index furthest: up, down, or (with sign 0) either way."""

        def travel(name: str) -> int:
            step = index.coefficient(name)
            return (step * sign if sign else abs(step)) * (self.copy.loops[name] - 1)

        return max((name for name in self.copy.loops if travel(name) > 0), key=travel, default=None)

    def _check_form(self, portable: bool) -> None:
        copy = self.copy
        for name, extent in copy.loops.items():
            if extent < 0 or name == "lane" or name in self.outer:
                self.fail(name, "is not a valid loop", "give it its own name and an extent >= 0")
        if math.prod(self.shape) > MAX_POINTS:
            longest = max(copy.loops, key=copy.loops.__getitem__)
            self.fail(longest, f"takes the nest past {MAX_POINTS:,} points", "tile it")
        pad_margins = [condition.margin for condition in copy.pad_if]
        for index in (self.sram, self.dram, *(guard.margin for guard in copy.guards)):
            if index.coefficient("lane"):
                self.fail("lane", "splits an element", "use it in pad conditions only")
        for index in (self.sram, self.dram, *(g.margin for g in copy.guards), *pad_margins):
            for name, _ in index.terms:
                if name not in copy.loops and name not in self.outer and name != "lane":
                    self.fail(name, "is not in the nest", "add it, or give it as an outer variable")
        if copy.memory == Memory.OUT and pad_margins:
            self.fail(self._widest(pad_margins[0]), "pads a STORE, which cannot pad", "use a guard")
        if copy.memory == Memory.ACC_8BIT and (portable or self.config.hw_ver == "0.0.1"):
            self.fail(None, "the bitstream has no ACC_8BIT", "use portable=False and HW_VER 0.0.2")
        if copy.pad_value:
            limits = np.iinfo(pad_dtype(copy.memory))
            if not limits.min <= copy.pad_value <= limits.max:
                self.fail(None, f"its pad value is not an {limits.dtype}", "use one that fits")

    def _everywhere(self, index: Affine) -> Ints:
        values = np.empty(self.shape, np.int64)
        values[...] = index.at(self.values)
        return values.reshape(-1)

    def cells(self) -> tuple[Ints, Ints, Flags, tuple[PartialElement, ...]]:
        """What the copy moves, once each and in scratchpad order."""
        sram, dram = self._everywhere(self.sram), self._everywhere(self.dram)
        lanes = self._pad_lanes(len(sram))
        points = np.arange(len(sram))
        for guard in self.copy.guards:
            points = points[self._everywhere(guard.margin)[points] >= 0]
        if self.copy.guards:
            sram, dram, lanes = sram[points], dram[points], lanes[points]
        pad = np.asarray(lanes.all(axis=1))
        self._check_bounds(sram, dram[~pad])
        if (sram[1:] <= sram[:-1]).any() or self.copy.memory == Memory.OUT:
            order = self._distinct(points, sram, np.where(pad, -1, dram), lanes)
            sram, dram, lanes, pad = sram[order], dram[order], lanes[order], pad[order]
        partial = tuple(
            PartialElement(int(sram[at]), int(dram[at]), tuple(lanes[at].tolist()))
            for at in (np.flatnonzero(lanes.any(axis=1) & ~pad) if lanes.shape[1] > 1 else ())
        )
        return sram, dram, pad, partial

    def _pad_lanes(self, points: int) -> Flags:
        """`[point, lane]`, with a single column unless some condition looks at lanes."""
        margins = [condition.margin for condition in self.copy.pad_if]
        by_lane = any(margin.coefficient("lane") for margin in margins)
        lane = np.arange(self.config.block if by_lane else 1)
        padded = np.zeros((points, len(lane)), bool)
        for margin in margins:
            padded |= self._everywhere(margin)[:, None] >= -margin.coefficient("lane") * lane
        return padded

    def _check_bounds(self, sram: Ints, dram: Ints) -> None:
        name, depth = self.copy.memory.name, self.config.depth(self.copy.memory)
        if sram.max(initial=0) >= depth:
            cause = f"reaches element {sram.max()} of {name}, which holds {depth}"
            self.fail(self._widest(self.sram, 1), cause, "copy a smaller tile")
        for index, values, what in ((self.sram, sram, name), (self.dram, dram, "its buffer")):
            if values.min(initial=0) < 0:
                cause = f"reaches element {values.min()} of {what}"
                loop = self._widest(index, -1) or self._widest(index)
                self.fail(loop, cause, "guard or pad the points before the start")

    def _distinct(self, points: Ints, sram: Ints, dram: Ints, lanes: Flags) -> Ints:
        """Positions in scratchpad order, without points that repeat an earlier one."""
        stores = self.copy.memory == Memory.OUT
        target, source = (dram, sram) if stores else (sram, dram)
        order = np.argsort(target, kind="stable")
        repeats = np.flatnonzero(target[order[1:]] == target[order[:-1]])
        earlier, later = order[repeats], order[repeats + 1]
        clash = (source[earlier] != source[later]) | (lanes[earlier] != lanes[later]).any(axis=1)
        if clash.any():
            pair = [earlier[clash][0], later[clash][0]]
            coordinates = np.unravel_index(points[pair], self.shape)
            loop = next(n for n, (a, b) in zip(self.copy.loops, coordinates, strict=True) if a != b)
            cause = f"writes element {target[pair[0]]} twice, with different values"
            self.fail(loop, cause, "give it a destination stride that clears the loops inside it")
        order = np.delete(order, repeats + 1)
        return order[np.argsort(sram[order], kind="stable")] if stores else order

    def lane_padding(self) -> LanePadding:
        copy = self.copy
        possible = {
            LanePadding.ZEROED_WEIGHTS: copy.memory == Memory.INP and copy.pad_value == 0,
            LanePadding.MASKING: copy.memory in (Memory.ACC, Memory.ACC_8BIT),
            LanePadding.HOST_PACKING: True,
        }
        for way in copy.lane_padding:
            if possible[way]:
                return way
        ways = " or ".join(way.value for way, works in possible.items() if works)
        self.fail("lane", "pads part of an element, and DMA moves whole ones", f"allow {ways}")


def pad_dtype(memory: Memory) -> str:
    """The type of one lane of this memory, in DRAM."""
    return {Memory.ACC: "int32", Memory.UOP: "uint32"}.get(memory, "int8")
