"""From loads and stores to the loop nests that the matcher takes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from vtasim.compiler.dma import Affine, Condition, Copy, variables
from vtasim.compiler.emitter import Emitter, Ints
from vtasim.compiler.lang.indices import Amount, Digit, Span
from vtasim.compiler.lang.ir import Ref, Slice, Store
from vtasim.compiler.lang.passes.allocate import Ring
from vtasim.compiler.lang.passes.places import Places
from vtasim.compiler.operator import OUTPUT
from vtasim.isa import Buffer, Memory

_SLOT, _ORIGIN = variables("slot origin")


class Copier:
    def __init__(self, emitter: Emitter, buffers: Mapping[str, Buffer]) -> None:
        self.emitter, self.buffers = emitter, buffers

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

    def store(self, store: Store, at: Places) -> None:
        destination, nest, strides = store.destination, _Nest(), at.strides(store.target)
        separate = store.separate_spans()
        steps = {
            span: Affine() if span in set(separate) else nest.loop(at.size(span))
            for span in destination.spans
        }
        # A row for each place and each position of the separate spans.
        sizes = [len(at.when), *map(at.size, separate)]
        place, *positions = np.indices(sizes).reshape(len(sizes), -1)
        position = dict(zip(separate, positions, strict=True))

        def repeated(column: Amount) -> Amount:
            return column[place] if np.ndim(column) else column

        def address(ref: Ref) -> Amount:
            moved = (position[s] * step for s, step in at.strides(ref).items() if s in position)
            return sum(moved, repeated(at.address(ref)))

        def start_of(span: Span) -> Amount:
            if isinstance(span, Digit):
                return span.value(start_of(span.whole))
            return repeated(at.start(span)) + position.get(span, 0)

        origins = [index.start(start_of) for index in destination.indices]
        offsets = [
            sum((steps[span] * by for span, by in index.terms if span in steps), Affine())
            for index in destination.indices
        ]
        dram, inside = nest.locate(destination, origins, offsets)
        sram = sum((step * strides.get(span, 0) for span, step in steps.items()), _SLOT)
        fields: dict[str, Amount] = {"lookup": 1} if store.table else {}
        if store.records:
            fields |= {"requantise": 1, "requant_base": address(store.records)}
        copy, buffer = Copy(Memory.OUT, nest.loops, sram, dram, inside), self.buffers[OUTPUT]
        outer = {"slot": address(store.target), **nest.outer}
        self.emitter.copy(copy, buffer, at.when[place], outer, fields=fields)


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
