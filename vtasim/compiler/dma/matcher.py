"""From a copy's loop nest to LOAD or STORE instructions.

The matcher works on what a nest does and not on how it is written. It lists the cells that the
nest moves, which a scratchpad's size bounds, and covers them with rectangles. So no order or
split of loops, and no place for a guard or a pad, is a special case. `cells.h` and
`rectangles.h` have those loops.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from vtasim._native import matcher as native
from vtasim.compiler.dma.affine import Affine
from vtasim.compiler.dma.copy import Copy, LanePadding
from vtasim.compiler.errors import CopyError
from vtasim.isa import Config, Memory
from vtasim.isa.fields import layout

MAX_POINTS = 1 << 22
#: Loading this many bytes twice costs about as much as one more instruction.
_BRIDGE_BYTES = 1024
_LARGEST = (1 << 63) - 1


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


class Rules(NamedTuple):
    """What one instruction can move: its most `rows`, `size`, `stride` and `pad`.

    A fill with the pad value runs on over as many as `bridge` elements of data.
    """

    rows: int
    size: int
    stride: int
    pad: int
    bridge: int
    depth: int
    lanes: int
    stores: bool


class _Fault(enum.IntEnum):
    """As in `cells.h`."""

    PAST_SCRATCHPAD, BEFORE_SCRATCHPAD, BEFORE_BUFFER, WRITTEN_TWICE = range(1, 5)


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
    nest = Nest(copy, config, outer or {})
    nest.check_form(portable)
    values = nest.outer_values()
    nest.check_reach(values)
    rules = rules_for(copy.memory, copy.pad_value, config, portable)
    transfers, cells, fault = native.match(copy, values, rules)
    nest.check_points(*fault)
    partial = tuple(
        PartialElement(sram, dram, tuple(not first <= lane < end for lane in range(config.block)))
        for sram, dram, first, end in cells
    )
    lane_padding = nest.lane_padding() if partial else None
    return Plan(tuple(map(Transfer._make, transfers)), lane_padding, partial)


@functools.lru_cache(maxsize=256)
def rules_for(memory: Memory, pad_value: int, config: Config, portable: bool) -> Rules:
    pads = pad_value == 0 and memory.row.pads and not portable
    pads |= memory == Memory.INP and (pad_value == 0 or "pad" in config.extensions)
    fields, one_row = layout(config)["memory"], portable and memory == Memory.UOP
    return Rules(
        rows=1 if one_row else fields["y_size"].maximum,
        size=fields["x_size"].maximum,
        stride=fields["x_stride"].maximum,
        pad=fields["x_pad_0"].maximum if pads else 0,
        bridge=0 if one_row else _BRIDGE_BYTES // config.element_bytes(memory),
        depth=config.depth(memory),
        lanes=config.block,
        stores=memory == Memory.OUT,
    )


class Nest:
    """The faults that a copy can have."""

    def __init__(self, copy: Copy, config: Config, outer: Mapping[str, object]) -> None:
        self.copy, self.config, self.outer = copy, config, outer
        self.sram, self.dram = Affine.of(copy.sram), Affine.of(copy.dram)
        self.shape = tuple(copy.loops.values())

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

    def check_form(self, portable: bool) -> None:
        copy = self.copy
        for name, extent in copy.loops.items():
            if extent < 0 or name == "lane" or name in self.outer:
                self.fail(name, "is not a valid loop", "give it its own name and an extent >= 0")
        if math.prod(self.shape) > MAX_POINTS:
            longest = max(copy.loops, key=copy.loops.__getitem__)
            self.fail(longest, f"takes the nest past {MAX_POINTS:,} points", "tile it")
        pad_margins = [condition.margin for condition in copy.pad_if]
        of_elements = [self.sram, self.dram, *(guard.margin for guard in copy.guards)]
        if any(index.coefficient("lane") for index in of_elements):
            self.fail("lane", "splits an element", "use it in pad conditions only")
        for index in of_elements + pad_margins:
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

    def outer_values(self) -> dict[str, int]:
        """Those that the copy uses, as Python's integers."""
        used = {name for index in self._indices() for name, _ in index.terms}
        return {name: self._whole(name, self.outer[name]) for name in self.outer if name in used}

    def check_reach(self, values: Mapping[str, int]) -> None:
        """The native loops would wrap round."""
        ends = {name: (value, value) for name, value in values.items()}
        for name, extent in self.copy.loops.items():
            if not hasattr(extent, "__index__") or extent > _LARGEST:
                self.fail(name, "is not a valid loop", "give it a whole extent of up to 64 bits")
            ends[name] = 0, int(extent) - 1
        ends["lane"] = -1, self.config.block  # A pad's edge is sought one lane beyond each end.
        for index in self._indices():
            parts = [sorted(factor * end for end in ends[name]) for name, factor in index.terms]
            extremes = map(sum, zip((index.constant, index.constant), *parts, strict=True))
            numbers = index.constant, *(factor for _, factor in index.terms), *extremes
            if max(map(abs, numbers)) > _LARGEST:
                self.fail(None, f"{index} takes more than 64 bits", "use smaller numbers")

    def _indices(self) -> list[Affine]:
        return [self.sram, self.dram, *(c.margin for c in (*self.copy.guards, *self.copy.pad_if))]

    def _whole(self, name: str, value: Any) -> int:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if value == int(value) and abs(int(value)) <= _LARGEST:
                return int(value)
        self.fail(None, f"{name} is given {value!r}", "give a whole number of up to 64 bits")

    def check_points(self, fault: int, element: int, *points: int) -> None:
        """`points` are the two that write `element`, if that is the fault."""
        name, depth = self.copy.memory.name, self.config.depth(self.copy.memory)
        if fault == _Fault.PAST_SCRATCHPAD:
            cause = f"reaches element {element} of {name}, which holds {depth}"
            self.fail(self._widest(self.sram, 1), cause, "copy a smaller tile")
        if fault == _Fault.WRITTEN_TWICE:
            coordinates = np.unravel_index(points, self.shape)
            loop = next(n for n, (a, b) in zip(self.copy.loops, coordinates, strict=True) if a != b)
            cause = f"writes element {element} twice, with different values"
            self.fail(loop, cause, "give it a destination stride that clears the loops inside it")
        if fault:
            in_dram = fault == _Fault.BEFORE_BUFFER
            index, what = (self.dram, "its buffer") if in_dram else (self.sram, name)
            culprit = self._widest(index, -1) or self._widest(index)
            remedy = "guard or pad the points before the start"
            self.fail(culprit, f"reaches element {element} of {what}", remedy)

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
