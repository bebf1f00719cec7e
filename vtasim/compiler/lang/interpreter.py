"""Runs a trace in NumPy. It shares no pass with the compiler, so each checks the other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.errors import KernelError, Line
from vtasim.compiler.lang.indices import Cover, Digit, Index, Span
from vtasim.compiler.lang.ir import (
    Alu,
    Array,
    Assign,
    Clear,
    LineShape,
    Load,
    Loop,
    MapLines,
    Pad,
    Product,
    ReduceLines,
    Ref,
    Slice,
    Statement,
    Store,
    Tile,
    Trace,
)
from vtasim.isa import AluOp, Memory, Opcode, rows
from vtasim.isa.alu import compute
from vtasim.isa.extensions import RECORD
from vtasim.isa.table import DEPTHWISE_GROUPS, DEPTHWISE_TAPS, RowMap, RowReduce
from vtasim.isa.terms import unlabelled

Values = NDArray[Any]
#: Tiles are as large as they can be while no operand has more values than this.
_MOST_VALUES = 1 << 23
_SHIFTS = range(-16, 16)
#: A 32-bit sum times a 24-bit multiplier is under half of two to this power.
_EVERYTHING_ROUNDS_TO_ZERO = 57


def interpret(trace: Trace, inputs: Mapping[str, Values]) -> dict[str, NDArray[np.int8]]:
    """Every output. `inputs` has an array of the right shape for each input tensor."""
    machine = _Machine(trace, inputs)
    machine.run(trace.body)
    return {name: machine.result(array) for name, array in trace.outputs.items()}


class _Machine:
    """A tile is an array with an axis for each of its dims, then the rows and the lanes."""

    def __init__(self, trace: Trace, inputs: Mapping[str, Values]) -> None:
        self.element = (trace.config.batch, trace.config.block)
        self.arrays: dict[str, Values] = {}
        self.written = {name: np.zeros(a.blocks, bool) for name, a in trace.outputs.items()}
        self.last_stores: dict[str, Line] = {}
        for name, array in trace.arrays.items():
            tensor = array.tensor
            if array.memory == Memory.OUT:
                packed = np.zeros(tensor.nbytes, np.uint8)
            else:
                packed = tensor.pack(unlabelled(inputs[name]) if array.data is None else array.data)
            self.arrays[name] = packed.view(tensor.dtype).reshape(array.packed_shape)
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
            case Load(source=source, transposed=transposed):
                loaded = self.load(source)
                self.tiles[target.tile] = loaded.swapaxes(-1, -2) if transposed else loaded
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
            case MapLines():
                self.map_lines(statement)
            case ReduceLines():
                self.reduce_lines(statement)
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
        for index, length, extent in zip(source.indices, lengths, source.array.blocks, strict=True):
            start = index.start(self.start)
            first = max(start, 0)
            stop = max(first, min(start + length, extent))
            there.append(slice(first, stop))
            here.append(slice(first - start, stop - start))
        tile[tuple(here)] = array[tuple(there)]
        return tile

    def store(self, store: Store) -> None:
        destination, ref, name = store.destination, store.target, store.destination.array.name
        self.last_stores[name] = store.line
        spans = list(dict.fromkeys(destination.spans + [s for r in store.refs for s in r.spans]))
        shape = tuple(map(self.size, spans))
        places = [np.broadcast_to(self.positions(i, spans), shape) for i in destination.indices]
        inside = np.ones(shape, bool)
        for place, extent in zip(places, destination.array.blocks, strict=True):
            inside &= (place >= 0) & (place < extent)
        values = np.broadcast_to(self.lined_up(ref, spans), (*shape, *self.element))
        if store.records:
            records = np.ascontiguousarray(self.lined_up(store.records, spans), np.int8)
            values = _requantised(values, records.view(RECORD), store.byte)
        if store.table:
            values = self.view(store.table).ravel()[values.astype(np.uint8)]
        where = tuple(place[inside] for place in places)
        self.arrays[name][where] = values[inside].astype(np.int8)
        self.written[name][where] = True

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

    def belonging(self, shape: LineShape) -> Values:
        """For each lane of each element of a line, whether it belongs to the line."""
        belongs = np.ones((*map(self.size, shape.along), self.element[1]), bool)
        if shape.lanes:
            belongs.reshape(-1, self.element[1])[-1, shape.lanes :] = False
        return belongs

    def map_lines(self, step: MapLines) -> None:
        spans = [span for span in step.target.spans if span not in set(step.shape.along)]
        spans += step.shape.along
        target = self.lined_up(step.target, spans)
        x = target.astype(np.int64)
        v = self.lined_up(step.operand, spans).astype(np.int64) if step.operand else x * 0
        u = rows.wrapped(step.imm - v if step.negate else step.imm + v)
        if step.table:
            table = self.view(step.table).astype(np.int8)
            y = rows.curve(rows.wrapped(x + u), table, step.segment_bits, step.shift)
        elif step.map == RowMap.MULTIPLY:
            y = rows.multiply(x, u, step.shift)
        elif step.map == RowMap.GROW:
            y = rows.grow(x, u[..., :1])
        else:
            y = rows.wrapped(x + u)
        target[...] = y * self.belonging(step.shape)[..., None, :]

    def reduce_lines(self, step: ReduceLines) -> None:
        if not step.accumulate:
            self.new(step.target.tile)
        target, across, along = self.view(step.target), step.target.spans, list(step.shape.along)
        single = [span for span in step.source.spans if span not in {*across, *along}]
        values = self.lined_up(step.source, across + single + along).astype(np.int64)
        values = np.moveaxis(values, -2, len(across)).reshape(*target.shape[:-1], -1)
        values, start = values[..., self.belonging(step.shape).ravel()], target[..., 0]
        if step.reduce == RowReduce.SUM:
            result = rows.wrapped(values.sum(-1) + start)
        elif step.reduce == RowReduce.MAX:
            result = np.maximum(values.max(-1), start) if step.accumulate else values.max(-1)
        else:
            reduce = rows.log_peak if step.reduce == RowReduce.PEAK else rows.log_length
            result = reduce(values, start)
        target[...] = result[..., None]

    def result(self, output: Array) -> NDArray[np.int8]:
        if not (written := self.written[output.name]).all():
            block = np.argwhere(~written)[0].tolist()
            raise KernelError(
                f"the kernel never stores {output.name}{block}; loop over all of its blocks",
                self.last_stores[output.name],
            )
        packed = self.arrays[output.name].reshape(-1).view(np.uint8)
        return output.tensor.unpack(packed)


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


def _requantised(sums: Values, records: Values, byte: int | None) -> Values:
    multiplier, shift = records["multiplier"] & 0xFFFFFF, records["shift"].astype(np.int64) & 63
    exact = (sums + records["bias"]).astype(np.int64) * multiplier
    shift = np.minimum(shift, _EVERYTHING_ROUNDS_TO_ZERO)
    floor = exact >> shift
    twice_the_rest, step = (exact - (floor << shift)) * 2, 1 << shift
    rounded = floor + ((twice_the_rest > step) | ((twice_the_rest == step) & (floor % 2 == 1)))
    if byte is not None:
        return np.asarray(rows.split_bytes(rounded)[byte])
    raised = np.maximum(rounded + records["zero_point"], records["low"])
    return np.asarray(np.minimum(raised, records["high"]))
