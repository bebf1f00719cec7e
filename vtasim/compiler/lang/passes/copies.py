"""From loads and stores to the loop nests that the matcher takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from vtasim.compiler.dma import Affine, Condition, Copy
from vtasim.compiler.emitter import Emitter, Ints
from vtasim.compiler.lang.indices import Amount, Digit, Span, plus_times
from vtasim.compiler.lang.ir import Load, Ref, Slice, Store
from vtasim.compiler.lang.passes.allocate import Ring
from vtasim.compiler.lang.passes.places import Places
from vtasim.isa import Buffer, Config, Memory, Opcode
from vtasim.isa.fields import layout

#: Loops by name, each with its step. Adding these up as `Affine`s would take far longer.
_Steps = list[tuple[str, int]]
_SLOT, _ORIGIN, _ELEMENT = ("slot", 1), ("origin", 1), ("element", 1)


class Copier:
    def __init__(self, emitter: Emitter, buffers: Mapping[str, Buffer]) -> None:
        self.emitter, self.buffers = emitter, buffers

    def load_whole(self, source: Slice, ring: Ring, when: Ints) -> None:
        sram, dram = Affine((_ELEMENT,), ring.base), Affine((_ELEMENT,))
        copy = Copy(ring.memory, {"element": ring.size}, sram, dram)
        self.emitter.copy(copy, self.buffers[source.array.name], when)

    def load(self, load: Load, at: Places) -> None:
        source, target = load.source, load.target
        nest, sram, offsets = _Nest(), [_SLOT], []
        for index, gathered, pitch in zip(
            source.indices, at.gathered(target), at.pitches(target), strict=True
        ):
            place: _Steps = []
            if gathered:
                offset: _Steps = []
                for span, factor in index.terms:
                    step = nest.loop(at.size(span))
                    place = _times(place, at.size(span)) + step
                    offset += _times(step, factor)
            else:
                place = offset = nest.loop(index.length(at.size))
            sram += _times(place, pitch)
            offsets.append(offset)
        dram, inside = nest.locate(source, [at.start(index) for index in source.indices], offsets)
        outside = [Condition(Affine(tuple(_times(m.terms, -1)), -m.constant - 1)) for m in inside]
        copy = Copy(
            target.tile.memory, nest.loops, Affine(tuple(sram)), dram, (), outside, source.pad
        )
        outer = {"slot": at.address(target), **nest.outer}
        fields = {"transpose": 1} if load.transposed else None
        self.emitter.copy(copy, self.buffers[source.array.name], at.when, outer, fields=fields)

    def store(self, store: Store, at: Places) -> None:
        destination, nest, strides = store.destination, _Nest(), at.strides(store.target)
        if self._store_by_rows(store, at):
            return
        separate = store.separate_spans()
        steps = {
            span: [] if span in set(separate) else nest.loop(at.size(span))
            for span in destination.spans
        }
        # A row for each place and each position of the separate spans.
        sizes = [len(at.when), *map(at.size, separate)]
        rows: Amount = np.indices(sizes).reshape(len(sizes), -1) if separate else [slice(None)]
        place, *positions = rows
        position = dict(zip(separate, positions, strict=True))

        def repeated(column: Amount) -> Amount:
            return column[place] if isinstance(column, np.ndarray) else column

        def address(ref: Ref) -> Amount:
            moved = (position[s] * step for s, step in at.strides(ref).items() if s in position)
            return sum(moved, repeated(at.address(ref)))

        def start_of(span: Span) -> Amount:
            if isinstance(span, Digit):
                return span.value(start_of(span.whole))
            return repeated(at.start(span)) + position.get(span, 0)

        origins = [index.start(start_of) for index in destination.indices]
        offsets = [
            [term for span, by in index.terms for term in _times(steps.get(span, []), by)]
            for index in destination.indices
        ]
        dram, inside = nest.locate(destination, origins, offsets)
        sram = [term for span, step in steps.items() for term in _times(step, strides.get(span, 0))]
        fields: dict[str, Amount] = _stages(store)
        if store.records:
            fields["requant_base"] = address(store.records)
        copy = Copy(Memory.OUT, nest.loops, Affine((_SLOT, *sram)), dram, [*map(Condition, inside)])
        outer = {"slot": address(store.target), **nest.outer}
        buffer = self.buffers[destination.array.name]
        self.emitter.copy(copy, buffer, at.when[place], outer, fields=fields)

    def _store_by_rows(self, store: Store, at: Places) -> bool:
        """One STORE with `per_row`, if what goes with each element of records is one run."""
        config, destination = self.emitter.config, store.destination
        outer = span_of_rows(store, config)
        if outer is None or store.records is None or at.strides(store.records)[outer] != 1:
            return False
        here, there, run = at.strides(store.target), destination.strides(), 1
        for span in reversed([s for s in store.target.spans if s is not outer and at.size(s) > 1]):
            if not here[span] == there[span] == run:
                return False
            run *= at.size(span)
        if run > layout(config)["store"]["x_size"].maximum:
            return False
        array = destination.array
        origin = self.buffers[array.name].address // config.element_bytes(Memory.OUT)
        for index, stride in zip(destination.indices, array.strides, strict=True):
            origin = plus_times(origin, at.start(index), stride)
        shape = {"y_size": at.size(outer), "x_size": run, "x_stride": there[outer]}
        fixed = {"memory_type": Memory.OUT, "per_row": 1, **shape, **_stages(store)}
        places = {"sram_base": at.address(store.target), "requant_base": at.address(store.records)}
        self.emitter.plain(Opcode.STORE, fixed, at.when, {"dram_base": origin, **places})
        return True


def span_of_rows(store: Store, config: Config) -> Span | None:
    """The span of its records, if one STORE may have a row for each position of that.

    Designs without `rows` keep the instructions for which their shipped schedules were tuned.
    """
    if "rows" not in config.extensions or not store.records:
        return None
    place = store.destination
    own, placed, by_record = (
        [span for span in part.spans if not span.is_single]
        for part in (store.target, place, store.records)
    )
    is_scattered = any(isinstance(span, Digit) for index in place.indices for span in index.spans)
    if not own or by_record != own[:1] or set(placed) != set(own):
        return None
    if is_scattered or any(place.overhangs()):
        return None
    return (
        own[0] if place.strides()[own[0]] <= layout(config)["store"]["x_stride"].maximum else None
    )


def _stages(store: Store) -> dict[str, int]:
    """The bits that say what a STORE does to its values."""
    bits = {
        "requantise": store.records is not None,
        "lookup": store.table is not None,
        "wide": store.byte is not None,
        "high": store.byte == 1,
    }
    return {name: 1 for name, is_set in bits.items() if is_set}


class _Nest:
    """The loops of a copy, and the columns of its outer variables."""

    def __init__(self) -> None:
        self.loops: dict[str, int] = {}
        self.outer: dict[str, Amount] = {"origin": 0}

    def loop(self, extent: int) -> _Steps:
        if extent == 1:
            return []
        name = f"i{len(self.loops)}"
        self.loops[name] = extent
        return [(name, 1)]

    def locate(
        self, part: Slice, origins: list[Amount], offsets: list[_Steps]
    ) -> tuple[Affine, list[Affine]]:
        """The element of DRAM at each point, and margins that are negative outside the tensor."""
        dram, inside = [_ORIGIN], []
        for axis, (origin, offset) in enumerate(zip(origins, offsets, strict=True)):
            index, stride = part.indices[axis], part.array.strides[axis]
            self.outer["origin"] = plus_times(self.outer["origin"], origin, stride)
            dram += _times(offset, stride)
            extent, position = part.array.blocks[axis], [(f"start{axis}", 1), *offset]
            self.outer[f"start{axis}"] = origin
            if index.lowest < 0:
                inside.append(Affine(tuple(position)))
            if index.highest >= extent:
                inside.append(Affine(tuple(_times(position, -1)), extent - 1))
        return Affine(tuple(dram)), inside


def _times(steps: Sequence[tuple[str, int]], factor: int) -> _Steps:
    return [(name, step * factor) for name, step in steps] if steps and factor else []
