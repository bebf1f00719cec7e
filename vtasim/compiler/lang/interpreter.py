"""Runs a trace in NumPy. It shares no pass with the compiler, so each checks the other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.errors import KernelError
from vtasim.compiler.lang.indices import Cover, Digit, Index, Span
from vtasim.compiler.lang.ir import (
    Alu,
    Assign,
    Clear,
    Load,
    Loop,
    Pad,
    Product,
    Ref,
    Slice,
    Statement,
    Store,
    Tile,
    Trace,
)
from vtasim.isa import AluOp, Memory, Opcode
from vtasim.isa.alu import compute
from vtasim.isa.extensions import RECORD
from vtasim.isa.table import DEPTHWISE_GROUPS, DEPTHWISE_TAPS
from vtasim.isa.terms import unlabelled

Values = NDArray[Any]
#: Tiles are as large as they can be while no operand has more values than this.
_MOST_VALUES = 1 << 23
_SHIFTS = range(-16, 16)
#: A 32-bit sum times a 24-bit multiplier is under half of two to this power.
_EVERYTHING_ROUNDS_TO_ZERO = 57


def interpret(trace: Trace, inputs: Mapping[str, Values]) -> NDArray[np.int8]:
    """`inputs` has an array of the right shape for each input tensor."""
    machine = _Machine(trace, inputs)
    machine.run(trace.body)
    return machine.result()


class _Machine:
    """A tile is an array with an axis for each of its dims, then the rows and the lanes."""

    def __init__(self, trace: Trace, inputs: Mapping[str, Values]) -> None:
        self.element = (trace.config.batch, trace.config.block)
        self.arrays: dict[str, Values] = {}
        for name, array in trace.arrays.items():
            tensor = array.tensor
            if array.memory == Memory.OUT:
                self.output, self.written = array, np.zeros(array.blocks, bool)
                packed = np.zeros(tensor.nbytes, np.uint8)
            else:
                packed = tensor.pack(unlabelled(inputs[name]) if array.data is None else array.data)
            self.arrays[name] = packed.view(tensor.dtype).reshape(tensor.packed_shape)
        self.tiles: dict[Tile, Values] = {}
        self.places: dict[Span, range] = {}
        self.knobs = {name: knob.largest for name, knob in trace.knobs.items()}
        self._shrink_tiles(trace)

    def _shrink_tiles(self, trace: Trace) -> None:
        def size(span: Span) -> int:
            if isinstance(span, Cover):
                return int(span.index.length(size))
            return self.tile_size(span) if span.split else span.extent

        for ref in (ref for site in trace.sites() for ref in site.statement.refs):
            moving = (span.split for s in ref.spans for span in s.loop_spans if span.split)
            knobs = sorted({split.tile for split in moving if isinstance(split.tile, str)})
            while math.prod(map(size, ref.spans)) * self.element[1] ** 2 > _MOST_VALUES:
                largest = max(knobs, key=self.knobs.__getitem__, default=None)
                if largest is None or self.knobs[largest] == 1:
                    break
                self.knobs[largest] = (self.knobs[largest] + 1) // 2

    def tile_size(self, span: Span) -> int:
        assert span.split
        tile = span.split.tile
        return min(span.extent, self.knobs[tile] if isinstance(tile, str) else tile)

    def start(self, span: Span) -> int:
        if isinstance(span, Cover):
            return int(span.index.start(self.start))
        return self.places[span].start if span.split else 0

    def size(self, span: Span) -> int:
        if isinstance(span, Cover):
            return int(span.index.length(self.size))
        return len(self.places[span]) if span.split else span.extent

    def run(self, body: Sequence[Statement | Loop]) -> None:
        for item in body:
            if isinstance(item, Loop):
                self.loop(item)
            else:
                self.execute(item)

    def loop(self, loop: Loop) -> None:
        order = loop.orders[loop.order if isinstance(loop.order, int) else 0]
        spans = [span for unit in order for span in loop.units[unit]]
        axes = []
        for span in spans:
            tile, whole = self.tile_size(span), range(span.extent)
            axes.append([whole[start : start + tile] for start in whole[::tile]])
        for places in itertools.product(*axes):
            self.places.update(zip(spans, places, strict=True))
            self.run(loop.body)

    def execute(self, statement: Statement) -> None:
        target = statement.target
        match statement:
            case Load(source=source):
                self.tiles[target.tile] = self.load(source)
            case Store():
                self.store(statement)
            case Clear():
                self.new(target.tile)
            case Assign(source=original):
                self.new(target.tile)
                self.view(target)[...] = self.lined_up(original, target.spans)
            case Alu():
                self.alu(statement)
            case Product():
                self.multiply(statement)
            case Pad(span=span, extent=extent, value=value):
                position = self.positions(span, target.spans)[..., None, None]
                filling = self.view(value) if isinstance(value, Ref) else value
                np.copyto(self.view(target), filling, where=(position < 0) | (position >= extent))

    def new(self, tile: Tile) -> None:
        lengths = [index.length(self.size) for index in tile.dims]
        self.tiles[tile] = np.zeros((*lengths, *self.element), np.int32)

    def view(self, ref: Ref) -> Values:
        """The tile with an axis for each of the reference's spans."""
        values = self.tiles[ref.tile]
        strides = dict.fromkeys(ref.spans, 0)
        for index, pitch in zip(ref.indices, values.strides, strict=False):
            for span, factor in index.terms:
                strides[span] += factor * pitch
        shape = (*map(self.size, ref.spans), *values.shape[-2:])
        return np.lib.stride_tricks.as_strided(
            values, shape, (*strides.values(), *values.strides[-2:])
        )

    def lined_up(self, ref: Ref, spans: list[Span]) -> Values:
        """The tile with an axis for each of `spans`, of size one where it lacks that span."""
        missing = [span for span in spans if span not in set(ref.spans)]
        values = self.view(ref)[(None,) * len(missing)]
        axis_of = {span: axis for axis, span in enumerate(missing + ref.spans)}
        return values.transpose(*(axis_of[span] for span in spans), -2, -1)

    def positions(self, index: Index, spans: list[Span]) -> Values:
        """The index's value at each point of `spans`, as an array that broadcasts over them."""
        axes = np.ix_(*(np.arange(self.size(span)) + self.start(span) for span in spans))
        position = dict(zip(spans, axes, strict=True))
        return np.asarray(
            index.start(
                lambda s: s.value(position[s.whole]) if isinstance(s, Digit) else position[s]
            )
        )

    def load(self, source: Slice) -> Values:
        array = self.arrays[source.array.name]
        lengths = [index.length(self.size) for index in source.indices]
        tile = np.full((*lengths, *array.shape[-2:]), source.pad, np.int32)
        there, here = [], []
        for index, length, extent in zip(source.indices, lengths, array.shape, strict=False):
            start = index.start(self.start)
            first = max(start, 0)
            stop = max(first, min(start + length, extent))
            there.append(slice(first, stop))
            here.append(slice(first - start, stop - start))
        tile[tuple(here)] = array[tuple(there)]
        return tile

    def store(self, store: Store) -> None:
        destination, ref, self.last_store = store.destination, store.target, store.line
        spans = list(dict.fromkeys(destination.spans + [s for r in store.refs for s in r.spans]))
        shape = tuple(map(self.size, spans))
        places = [np.broadcast_to(self.positions(i, spans), shape) for i in destination.indices]
        inside = np.ones(shape, bool)
        for place, extent in zip(places, destination.array.blocks, strict=True):
            inside &= (place >= 0) & (place < extent)
        values = np.broadcast_to(self.lined_up(ref, spans), (*shape, *self.element))
        if store.records:
            records = np.ascontiguousarray(self.lined_up(store.records, spans), np.int8)
            values = _requantised(values, records.view(RECORD))
        if store.table:
            values = self.view(store.table).ravel()[values.astype(np.uint8)]
        where = tuple(place[inside] for place in places)
        self.arrays[destination.array.name][where] = values[inside].astype(np.int8)
        self.written[where] = True

    def alu(self, statement: Alu) -> None:
        target, reduced = self.view(statement.target), statement.reduced_spans()
        operand: Any = statement.operand
        if isinstance(operand, Ref):
            operand = self.lined_up(operand, reduced + statement.target.spans)
        op, meaning = statement.op, statement.op.row.meaning
        if op == AluOp.SHR and (np.min(operand) not in _SHIFTS or np.max(operand) not in _SHIFTS):
            raise KernelError(
                "a shift amount here is not from -16 to 15; declare its tensor `within` that",
                statement.line,
            )
        if op.row.extension is None and isinstance(meaning, np.ufunc):  # NumPy has quicker ways.
            if reduced:
                operand = meaning.reduce(operand, tuple(range(len(reduced))), np.int32)
            meaning(target, operand, out=target)
            return
        for step in np.ndindex(np.shape(operand)[: len(reduced)]):
            target[...] = compute(op, target, operand[step] if reduced else operand)

    def multiply(self, product: Product) -> None:
        taps = [] if product.taps is None else [product.taps]
        spans = product.target.spans + product.reduced_spans() + taps
        label = {span: number for number, span in enumerate(spans)}
        row, lane_out, lane_in = range(len(spans), len(spans) + 3)
        used = set(product.inp.spans + product.wgt.spans)
        kept = [span for span in product.target.spans if span in used]
        sums = np.einsum(  # float64 holds these sums exactly, and lets BLAS do them.
            self.view(product.inp).astype(np.float64),
            [*map(label.__getitem__, product.inp.spans), row, lane_in],
            _matrices(self.view(product.wgt), product.opcode).astype(np.float64),
            [*map(label.__getitem__, product.wgt.spans + taps), lane_out, lane_in],
            [*map(label.__getitem__, kept), row, lane_out],
            optimize=True,
        )
        shape = [self.size(span) if span in used else 1 for span in product.target.spans]
        wrapped = sums.astype(np.int64).astype(np.int32)
        self.view(product.target)[...] += wrapped.reshape(*shape, *self.element)

    def result(self) -> NDArray[np.int8]:
        if not self.written.all():
            block = np.argwhere(~self.written)[0].tolist()
            raise KernelError(
                f"the kernel never stores output{block}; loop over all of its blocks",
                self.last_store,
            )
        packed = self.arrays[self.output.name].reshape(-1).view(np.uint8)
        return self.output.tensor.unpack(packed)


def _matrices(weights: Values, opcode: Opcode) -> Values:
    """The `[out][in]` matrices that weight elements stand for; for DEPTHWISE, one for each tap."""
    lanes = np.arange(weights.shape[-1])
    if opcode == Opcode.SCALE:
        low, middle, high = (weights[..., row, :] for row in range(3))
        factors = (low & 0xFF) + ((middle & 0xFF) << 8) + (high << 16)
        return np.asarray(factors[..., None] * (lanes[:, None] == lanes))
    if opcode == Opcode.DEPTHWISE:
        group = len(lanes) // DEPTHWISE_GROUPS
        same_group = lanes[:, None] // group == lanes // group
        by_tap = (weights[..., tap * group + lanes % group] for tap in range(DEPTHWISE_TAPS))
        return np.stack([matrix * same_group for matrix in by_tap], axis=-3)
    return weights


def _requantised(sums: Values, records: Values) -> Values:
    multiplier, shift = records["multiplier"] & 0xFFFFFF, records["shift"].astype(np.int64) & 63
    exact = (sums + records["bias"]).astype(np.int64) * multiplier
    shift = np.minimum(shift, _EVERYTHING_ROUNDS_TO_ZERO)
    floor = exact >> shift
    twice_the_rest, step = (exact - (floor << shift)) * 2, 1 << shift
    rounded = floor + ((twice_the_rest > step) | ((twice_the_rest == step) & (floor % 2 == 1)))
    raised = np.maximum(rounded + records["zero_point"], records["low"])
    return np.asarray(np.minimum(raised, records["high"]))
