"""`k.inp`, `k.wgt` and `k.acc`: the three scratchpads, which make a kernel's tiles."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from vtasim.compiler.errors import KernelError
from vtasim.compiler.lang.indices import Choice, Cover, Digit, Index, Span
from vtasim.compiler.lang.ir import Clear, Load, Pad, Ref, Role, Slice, limits_of
from vtasim.compiler.lang.recorder import Recorder, current_line, whole_number
from vtasim.compiler.lang.tensors import TensorSlice
from vtasim.compiler.lang.tiles import (
    AccTile,
    InputTile,
    RecordTile,
    WeightTile,
    accumulator_ref,
    assigned,
    operand_for,
)
from vtasim.compiler.space import capacities
from vtasim.isa import Memory
from vtasim.isa.tensor import exact_cast

_HOW_TO_LOAD = {
    Memory.INP: "int8 data; load it with k.inp or k.acc",
    Memory.WGT: "weights; load them with k.wgt",
    Memory.ACC: "int32 values; load them with k.acc",
    Memory.REQUANT: "records; load them with k.requant",
}


class _Scratchpad:
    _memory: ClassVar[Memory]

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    @property
    def capacity(self) -> int:
        """How many elements it holds on this design."""
        return capacities(self._recorder.trace.config)[self._memory]

    def _load(
        self,
        source: Slice,
        buffers: Choice,
        keep: Choice,
        gather: Choice = 0,
        whole: bool = False,
        transposed: bool = False,
    ) -> Ref:
        recorder, array = self._recorder, source.array
        if array.memory != self._memory:
            raise KernelError(f"{array.name} holds {_HOW_TO_LOAD[array.memory]}")
        ref = recorder.tile(
            self._memory,
            source.indices,
            f"{array.name}_tile",
            buffers=recorder.choice(buffers, Role.BUFFERS),
            keep=recorder.choice(keep, Role.KEEP),
            gather=recorder.choice(gather, Role.GATHER),
            whole=whole,
        )
        recorder.add(Load(current_line(), ref, source, transposed))
        return ref

    def _produced(self, part: TensorSlice, source: Slice) -> Ref:
        """Traces an inlined kernel for just the positions that the slice covers."""
        assert part.producer
        covers = _covers(source)
        made = part.producer(covers)
        (*_, (axis, lanes)), shape = source.array.tensor.cuts().items(), source.array.tensor.shape
        whole_blocks, rest = divmod(shape[axis], lanes)
        made.tile.has_stray_lanes = bool(rest) and source.indices[axis].highest >= whole_blocks
        for cover, extent, overhangs in zip(
            covers, source.array.blocks, source.overhangs(), strict=True
        ):
            if overhangs:
                value = operand_for(self._recorder, source.pad)
                self._recorder.add(Pad(current_line(), made, cover, extent, value))
        index_of = dict(zip(covers, source.indices, strict=True))
        return Ref(made.tile, tuple(index_of.get(span, Index()) for span in made.spans))


class InputScratchpad(_Scratchpad):
    _memory = Memory.INP

    def __call__(
        self,
        part: TensorSlice,
        *,
        buffers: Choice = 1,
        keep: Choice = 0,
        gather: Choice = 0,
        pad: int = 0,
    ) -> InputTile:
        """Loads a slice of int8 data. Positions outside the tensor read as `pad`.

        `buffers` tiles take turns, so that one loads while another is used. With `keep`, there is
        room for every tile that the loops will want again. With `gather`, the positions that a
        stride skips on the last axis are not loaded; on other axes they never are.
        """
        source = _padded(part, pad)
        if part.producer and source.array.memory == Memory.INP:
            return InputTile(self._recorder, self._produced(part, source))
        return InputTile(self._recorder, self._load(source, buffers, keep, gather))


class WeightScratchpad(_Scratchpad):
    _memory = Memory.WGT

    def __call__(
        self,
        part: TensorSlice | ArrayLike,
        *,
        buffers: Choice = 1,
        keep: Choice = 0,
        transposed: bool = False,
    ) -> WeightTile:
        """Loads a slice of weights, with the options of `k.inp`, or one constant matrix.

        With `transposed`, each element's outputs and inputs change places. That needs `rows`.
        """
        if transposed not in (False, True):
            raise KernelError(f"transposed is {transposed!r}; it is no knob, so use True or False")
        if transposed:
            self._recorder.require("rows", "a transposing load")
        if isinstance(part, TensorSlice):
            ref = self._load(_padded(part, 0), buffers, keep, transposed=bool(transposed))
            return WeightTile(self._recorder, ref)
        block = self._recorder.trace.config.block
        if not isinstance(part, np.ndarray | list) or np.shape(part) != (block, block):
            raise KernelError(f"k.wgt takes a tensor's slice, or a matrix of {block} by {block}")
        matrix = exact_cast(np.transpose(part) if transposed else part, "int8")
        return WeightTile(self._recorder, self._recorder.constant(Memory.WGT, matrix))


class Accumulator(_Scratchpad):
    _memory = Memory.ACC

    def __call__(
        self,
        part: TensorSlice,
        *,
        buffers: Choice = 1,
        keep: Choice = 0,
        pad: int = 0,
        whole: bool = False,
    ) -> AccTile:
        """Loads a slice of int32 or int8 values, with the options of `k.inp`.

        With `whole`, all of an int32 tensor is loaded once if the other tiles leave room for it.
        int8 values come through the input scratchpad, and it is there that `buffers` rotate.
        """
        recorder, source = self._recorder, _padded(part, pad)
        if part.producer:
            return AccTile(recorder, self._produced(part, source))
        if source.array.memory != Memory.INP:
            return AccTile(recorder, self._load(source, buffers, keep, whole=whole))
        if whole:
            raise KernelError("only an int32 tensor can be loaded whole; use keep")
        # The published bitstream cannot load int8 values here, so they are multiplied by one.
        covers = _covers(source)
        narrow = InputScratchpad(recorder)._load(source._replace(indices=covers), buffers, keep)
        wide = self.zeros(*covers)
        wide += InputTile(recorder, narrow) * 1
        return AccTile(recorder, Ref(accumulator_ref(wide).tile, source.indices))

    def zeros(self, *spans: Span, buffers: Choice = 1) -> AccTile:
        """A new tile with an axis for each span. With 2 `buffers`, a store overlaps the next."""
        recorder = self._recorder
        chosen = recorder.choice(buffers, Role.BUFFERS)
        ref = recorder.tile(Memory.ACC, tuple(_axes(spans)), "t", buffers=chosen)
        recorder.add(Clear(current_line(), ref))
        return AccTile(recorder, ref)

    def full(self, value: AccTile | int, *spans: Span, buffers: Choice = 1) -> AccTile:
        """A new tile that starts from a number, or from a smaller tile repeated."""
        if not isinstance(value, AccTile):
            return self.zeros(*spans, buffers=buffers).__iadd__(value)
        source = accumulator_ref(value)
        if not set(source.spans) <= set(_axes(spans)):
            raise KernelError("the starting value has a span that the new tile lacks; add it")
        chosen = self._recorder.choice(buffers, Role.BUFFERS)
        return assigned(self._recorder, source, list(spans), chosen, pinned=True)


class RecordScratchpad(_Scratchpad):
    _memory = Memory.REQUANT

    def __call__(
        self, part: TensorSlice, *, buffers: Choice = 1, keep: Choice = 0, whole: bool = False
    ) -> RecordTile:
        """Loads a slice of `k.records`, with the options of `k.acc`."""
        return RecordTile(self._recorder, self._load(_padded(part, 0), buffers, keep, whole=whole))


def _padded(part: TensorSlice, pad: int) -> Slice:
    if not isinstance(part, TensorSlice):
        raise KernelError(
            f"a scratchpad loads a tensor's slice, such as a[i, j], not {type(part).__name__}"
        )
    if any(isinstance(span, Digit) for index in part.where.indices for span in index.spans):
        raise KernelError("only a store can use divmod of a span; load by separate spans")
    limits = limits_of(part.where.array.tensor.dtype)
    return part.where._replace(pad=whole_number("pad", pad, *limits))


def _covers(source: Slice) -> tuple[Span, ...]:
    return tuple(Cover(index) for index in source.indices)


def _axes(spans: tuple[Span, ...]) -> list[Span]:
    plain = all(isinstance(span, Span) and not isinstance(span, Digit) for span in spans)
    if not plain or len(set(spans)) < len(spans):
        raise KernelError("a tile's axes must be different spans, from k.loop or k.span")
    return list(spans)
