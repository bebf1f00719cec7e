"""From the runs of each statement to instructions, through the matcher and folding.

A statement is emitted once for each size that its tiles take: only ragged tiles differ.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from vtasim.compiler.classes import classes
from vtasim.compiler.dma import Affine, Condition, Copy, variables
from vtasim.compiler.emitter import Emitter, Ints
from vtasim.compiler.folding import Axis, partial_sums
from vtasim.compiler.lang.indices import Amount, Cover, Digit, Index, Span
from vtasim.compiler.lang.ir import (
    Alu,
    Clear,
    Load,
    Pad,
    Product,
    Ref,
    Slice,
    Store,
    SumPartials,
    Tile,
)
from vtasim.compiler.lang.passes.allocate import Allocation, Ring, dim_length
from vtasim.compiler.lang.passes.expand import Expansion, Run, Table
from vtasim.isa import AluOp, Buffer, Memory, Program

(_SLOT, _ORIGIN) = variables("slot origin")


class Places:
    """Some rows of a table in which every span has the same size."""

    def __init__(
        self, allocation: Allocation, table: Table, rows: Any, when: Ints, sizes: dict[Span, int]
    ) -> None:
        self.allocation, self.table, self.rows, self.when = allocation, table, rows, when
        self._sizes = sizes

    def pick(self, column: Amount) -> Amount:
        return column[self.rows] if isinstance(column, np.ndarray) else column

    def start(self, index: Index) -> Amount:
        return self.pick(index.start(self.table.start))

    def size(self, span: Span) -> int:
        if isinstance(span, Cover):
            return int(span.index.length(self.size))
        return self._sizes.get(span, span.extent)

    def elements(self, ref: Ref) -> int:
        return math.prod(map(self.size, ref.spans))

    def address(self, ref: Ref) -> Amount:
        return self.pick(self.table.address(self.allocation, ref.tile))

    def gathered(self, ref: Ref) -> list[bool]:
        is_loaded = ref.tile.source is not None
        return self.allocation.gathered[ref.tile] if is_loaded else [False] * len(ref.indices)

    def pitches(self, ref: Ref) -> list[int]:
        """The elements from one position to the next on each dim. A ragged tile is dense too."""
        if ref.tile.source and self.allocation.ring_of[ref.tile].resident:
            return ref.tile.source.array.strides
        pitches = [1]
        for index, gathered in zip(ref.indices[::-1], self.gathered(ref)[::-1], strict=True):
            pitches.append(pitches[-1] * dim_length(index, gathered, self.size))
        return pitches[-2::-1]

    def strides(self, ref: Ref) -> dict[Span, int]:
        """The elements from one position to the next of each span."""
        strides = dict.fromkeys(ref.spans, 0)
        resident = self.allocation.ring_of[ref.tile].resident
        for index, gathered, pitch in zip(
            ref.indices, self.gathered(ref), self.pitches(ref), strict=True
        ):
            for span, factor in reversed(index.terms):
                if gathered and not resident:
                    strides[span] += pitch
                    pitch *= self.size(span)
                else:
                    strides[span] += pitch * factor
        return strides

    def axes(self, *refs: Ref) -> list[Axis]:
        """The nest of steps whose destination, source and weights are these."""
        strides = [self.strides(ref) for ref in refs]
        spans = dict.fromkeys(span for ref in refs for span in ref.spans)
        return [Axis(self.size(span), *(s.get(span, 0) for s in strides)) for span in spans]


def emit(expansion: Expansion) -> Program:
    """The program, still without its tokens."""
    return _Emission(expansion).program()


class _Emission:
    def __init__(self, expansion: Expansion) -> None:
        self.runs, self.allocation = expansion.runs, expansion.allocation
        trace = self.allocation.trace
        self.emitter = Emitter(trace.config)
        self.buffers: dict[str, Buffer] = {
            name: self.emitter.buffer(name, array.tensor, array.data)
            for name, array in trace.arrays.items()
        }

    def program(self) -> Program:
        for run in self.runs:
            ring = self.allocation.ring_of[run.statement.target.tile]
            if isinstance(run.statement, Clear):
                self.clear(run)
            elif isinstance(run.statement, Load) and ring.resident:
                self.load_whole(run.statement.source, ring, run.when)
            else:
                for places in self._by_size(run):
                    self.statement(run, places)
        return self.emitter.without_tokens()

    def _by_size(self, run: Run) -> Iterator[Places]:
        statement, table, when = run.statement, run.table, run.when
        used = [span for ref in statement.refs for span in ref.spans]
        used += statement.destination.spans if isinstance(statement, Store) else []
        moving = {s for span in used for s in span.loop_spans}
        sizes = {span: size for span, size in table.sizes.items() if span in moving}
        ragged = [span for span, size in sizes.items() if isinstance(size, np.ndarray)]
        if not ragged:
            yield Places(self.allocation, table, run.rows, when, sizes)
            return
        numbers = np.arange(len(table.time))[run.rows]
        for values, rows in classes(*(sizes[span][run.rows] for span in ragged)):
            fixed = sizes | dict(zip(ragged, values, strict=True))
            yield Places(self.allocation, table, numbers[rows], when[rows], fixed)

    def statement(self, run: Run, at: Places) -> None:
        emitter, target, when = self.emitter, run.statement.target, at.when
        match run.statement:
            case Load(source=source):
                self.load(source, target, at)
            case Store(destination=destination):
                self.store(destination, target, at)
            case Product(inp=inp, wgt=wgt):
                spare = at.elements(target) if run.statement in target.tile.spread else None
                dst, src, matrix = map(at.address, (target, inp, wgt))
                emitter.gemm(at.axes(target, inp, wgt), when, dst, src, matrix, spare)
            case Alu(op=op, operand=Ref() as source):
                emitter.alu(op, at.axes(target, source), when, *map(at.address, (target, source)))
            case Alu(op=op, operand=int(number)):
                emitter.alu(
                    op, [Axis(at.elements(target), 1)], when, at.address(target), imm=number
                )
            case SumPartials():
                size, address = at.elements(target), at.address(target)
                for copy in range(1, self._copies(target.tile, size)):
                    emitter.alu(AluOp.ADD, [Axis(size, 1, 1)], when, address, address + copy * size)
            case Pad():
                self.pad(run.statement, at)

    def _copies(self, tile: Tile, size: int) -> int:
        return partial_sums(size) if self.allocation.spreads(tile) else 1

    def clear(self, run: Run) -> None:
        target = run.statement.target
        groups = [(at, at.elements(target)) for at in self._by_size(run)]
        if target.tile.inherits and all(self._copies(target.tile, n) == 1 for _, n in groups):
            # Once is enough: after that, a slot holds only finished tiles and zeros.
            addresses = np.broadcast_to(
                run.table.address(self.allocation, target.tile), len(run.when)
            )
            slots, first = np.unique(addresses, return_index=True)
            self.emitter.reset([Axis(max(n for _, n in groups), 1)], run.when[first], slots)
            return
        for at, size in groups:
            nest = [Axis(size * self._copies(target.tile, size), 1)]
            self.emitter.reset(nest, at.when, at.address(target))

    def pad(self, pad: Pad, at: Places) -> None:
        size, stride = at.size(pad.span), at.strides(pad.target)[pad.span]
        others = [
            Axis(at.size(span), step)
            for span, step in at.strides(pad.target).items()
            if span is not pad.span
        ]
        start, address = (
            np.broadcast_to(c, len(at.when)) for c in (at.start(pad.span), at.address(pad.target))
        )
        before, inside_end = (-start).clip(0, size), (pad.extent - start).clip(0, size)
        for first, stop in ((0 * before, before), (inside_end, 0 * before + size)):
            for (low, high), rows in classes(first, stop):
                nest, origin = [*others, Axis(high - low, stride)], address[rows] + low * stride
                self.emitter.reset(nest, at.when[rows], origin)
                if isinstance(pad.value, Ref):
                    self.emitter.alu(AluOp.ADD, nest, at.when[rows], origin, at.address(pad.value))
                else:
                    self.emitter.alu(AluOp.ADD, nest, at.when[rows], origin, imm=pad.value)

    def load_whole(self, source: Slice, ring: Ring, when: Ints) -> None:
        (element,) = variables("element")
        copy = Copy(ring.memory, {"element": ring.size}, element + ring.base, element)
        self.emitter.copy(copy, self.buffers[source.array.name], when)

    def load(self, source: Slice, target: Ref, at: Places) -> None:
        nest, sram, offsets = _Nest(), _SLOT, []
        for index, gathered, pitch in zip(
            source.indices, at.gathered(target), at.pitches(target), strict=True
        ):
            if gathered:
                place = offset = Affine()
                for span, factor in index.terms:
                    step = nest.loop(at.size(span))
                    place, offset = place * at.size(span) + step, offset + step * factor
            else:
                place = offset = nest.loop(index.length(at.size))
            sram += place * pitch
            offsets.append(offset)
        dram, inside = nest.locate(source, [at.start(index) for index in source.indices], offsets)
        outside = [condition.margin < 0 for condition in inside]
        copy = Copy(target.tile.memory, nest.loops, sram, dram, (), outside, source.pad)
        outer = {"slot": at.address(target), **nest.outer}
        self.emitter.copy(copy, self.buffers[source.array.name], at.when, outer)

    def store(self, destination: Slice, source: Ref, at: Places) -> None:
        nest, strides = _Nest(), at.strides(source)
        used = [span for index in destination.indices for span in index.spans]
        # divmod is not affine, so each position of such a span is a copy of its own.
        unrolled = list(dict.fromkeys(span.whole for span in used if isinstance(span, Digit)))
        steps = {
            span: Affine() if span in set(unrolled) else nest.loop(at.size(span))
            for span in destination.spans
        }
        when, address = at.when, at.address(source)
        starts = {span: at.start(span) for span in destination.spans}
        for span in unrolled:
            step = np.tile(np.arange(at.size(span)), len(when))
            when, address, *columns = (
                np.repeat(np.broadcast_to(column, len(when)), at.size(span))
                for column in (when, address, *starts.values())
            )
            starts = dict(zip(starts, columns, strict=True))
            starts[span], address = starts[span] + step, address + step * strides.get(span, 0)

        def start_of(span: Span) -> Amount:
            return span.value(starts[span.whole]) if isinstance(span, Digit) else starts[span]

        origins = [index.start(start_of) for index in destination.indices]
        offsets = [
            sum((steps[span] * by for span, by in index.terms if span in steps), Affine())
            for index in destination.indices
        ]
        dram, inside = nest.locate(destination, origins, offsets)
        sram = sum((step * strides.get(span, 0) for span, step in steps.items()), _SLOT)
        copy = Copy(Memory.OUT, nest.loops, sram, dram, inside)
        outer = {"slot": address, **nest.outer}
        self.emitter.copy(copy, self.buffers[destination.array.name], when, outer)


class _Nest:
    """The loops of a copy, and the columns of its outer variables."""

    def __init__(self) -> None:
        self.loops: dict[str, int] = {}
        self.outer: dict[str, Amount] = {"origin": 0}

    def loop(self, extent: int) -> Affine:
        if extent == 1:
            return Affine()
        name = f"i{len(self.loops)}"
        self.loops[name] = extent
        return variables(name)[0]

    def locate(
        self, part: Slice, origins: list[Amount], offsets: list[Affine]
    ) -> tuple[Affine, list[Condition]]:
        """The element of DRAM at each point, and the conditions for it to lie in the tensor."""
        dram, inside = _ORIGIN, []
        for axis, (origin, offset) in enumerate(zip(origins, offsets, strict=True)):
            index, stride = part.indices[axis], part.array.strides[axis]
            self.outer["origin"] = self.outer["origin"] + origin * stride
            dram += offset * stride
            extent = part.array.blocks[axis]
            if index.lowest < 0 or index.highest >= extent:
                self.outer[f"start{axis}"] = origin
                position = variables(f"start{axis}")[0] + offset
                inside += [position >= 0] * (index.lowest < 0)
                inside += [position < extent] * (index.highest >= extent)
        return dram, inside
