"""Collects an operator's copies and steps, and turns them into a program.

Each call covers every place where a statement runs: its arguments are arrays with an entry for
each, and `when` orders them. Instructions run in order of `when`, then in order of the calls.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vtasim.compiler.classes import Rows, classes
from vtasim.compiler.dma import Affine, Condition, Copy, LanePadding, Plan, match, variables
from vtasim.compiler.dma.matcher import pad_dtype
from vtasim.compiler.errors import CopyError, ScheduleError
from vtasim.compiler.folding import Axis, Kernel, fold
from vtasim.compiler.micro_op_cache import MicroOpCache
from vtasim.compiler.tokens import insert_tokens
from vtasim.isa import AluOp, Buffer, Config, Memory, Opcode, Program
from vtasim.isa.builder import AddressSpace
from vtasim.isa.codec import deposit, encode_micro_ops, from_numbers, pack, words_of
from vtasim.isa.fields import INSTRUCTION_BYTES, layout
from vtasim.isa.program import MAX_INSTRUCTIONS

Ints = NDArray[np.int64]
Words = NDArray[np.uint64]
_SHAPE_FIELDS = ("y_size", "x_size", "x_stride", "y_pad_0", "y_pad_1", "x_pad_0", "x_pad_1")
_NO_KERNEL = -1
#: The name of the buffer that holds a program's micro-ops.
MICRO_OPS = "micro_ops"


class Emitter(AddressSpace):
    def __init__(self, config: Config, *, portable: bool = True) -> None:
        super().__init__(config)
        self.portable = portable
        self._fields = layout(config)
        self._cache = MicroOpCache(config.depth(Memory.UOP))
        self._constants: dict[bytes, Buffer] = {}
        self._parts: list[tuple[Ints, Words, Ints]] = []
        self._length = 0

    def constant(self, values: ArrayLike) -> Buffer:
        """A buffer that holds these values; equal constants share one."""
        key = np.asarray(values).tobytes()
        if key not in self._constants:
            self._constants[key] = self.buffer(f"constant_{len(self._constants)}", data=values)
        return self._constants[key]

    def copy(
        self,
        copy: Copy,
        buffer: Buffer,
        when: ArrayLike = 0,
        outer: Mapping[str, ArrayLike] | None = None,
        scratch: int | None = None,
        fields: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """A copy to or from `buffer`. Masking lanes overwrites two accumulators at `scratch`.

        `fields` gives the values of a STORE's fields that extensions add.
        """
        for rows, times, words, plan, shift in self._matched(copy, buffer, when, outer or {}):
            for name, values in (fields or {}).items():
                column = _columns(values, when)[0][rows].repeat(len(plan.transfers))
                deposit(words, name, self._fields["store"][name], column)
            self._append(np.repeat(times, len(plan.transfers)), words)
            if plan.lane_padding == LanePadding.MASKING:
                self._mask(copy, plan, times, shift, scratch)

    def _matched(
        self, copy: Copy, buffer: Buffer, when: ArrayLike, outer: Mapping[str, ArrayLike]
    ) -> list[tuple[Rows, Ints, Words, Plan, Ints]]:
        """Match once for each way that guards and pads fall, and move that plan to the others."""
        times, *columns = _columns(when, *outer.values())
        values = dict(zip(outer, columns, strict=True))
        cuts = [self._cut(c, copy, values) for c in (*copy.guards, *copy.pad_if)]
        sram, dram = (_columns(Affine.of(i).at(values), times)[0] for i in (copy.sram, copy.dram))
        found = []
        for _, rows in classes(np.zeros_like(times), *cuts):
            example = {name: int(column[rows][0]) for name, column in values.items()}
            plan = match(copy, self.config, example, portable=self.portable)
            if plan.transfers:
                self._reserve(len(times[rows]) * len(plan.transfers))
                sram_shift, dram_shift = sram[rows] - sram[rows][0], dram[rows] - dram[rows][0]
                words = self._encode(copy, buffer, plan, sram_shift, dram_shift)
                found.append((rows, times[rows], words, plan, sram_shift))
        return found

    def _cut(self, condition: Condition, copy: Copy, values: Mapping[str, Ints]) -> Any:
        """A number that is equal wherever the condition divides the nest in the same way."""
        extents = {**copy.loops, "lane": self.config.block}
        travels = [step * (extents.get(name, 1) - 1) for name, step in condition.margin.terms]
        never, always = -sum(t for t in travels if t > 0) - 1, -sum(t for t in travels if t < 0)
        return np.minimum(np.maximum(condition.margin.at(values), never), always)

    def _encode(self, copy: Copy, buffer: Buffer, plan: Plan, sram: Ints, dram: Ints) -> Words:
        fields, size = self._fields["memory"], self.config.element_bytes(copy.memory)
        transfers = plan.transfers
        lowest, highest = int(dram.min()), int(dram.max())
        if any(
            t.reads_buffer
            and (t.dram_base < -lowest or t.dram_end + highest > buffer.nbytes // size)
            for t in transfers
        ):
            raise CopyError(f"this copy runs outside buffer {buffer.name}; guard it\n{copy}")
        if max(t.sram_end for t in transfers) + sram.max() > self.config.depth(copy.memory):
            raise CopyError(f"this copy runs outside {copy.memory.name}; use smaller tiles\n{copy}")
        elsewhere = buffer
        if any(t.from_pad_value for t in transfers):
            dtype = np.dtype(pad_dtype(copy.memory))
            elsewhere = self.constant(np.full(size // dtype.itemsize, copy.pad_value, dtype))
        bases = np.add.outer(dram, [t.dram_base + buffer.address // size for t in transfers])
        if fills := [at for at, t in enumerate(transfers) if not t.reads_buffer]:
            bases[:, fills] = elsewhere.address // size

        opcode = Opcode.STORE if copy.memory == Memory.OUT else Opcode.LOAD
        common = {"memory_type": int(copy.memory)}
        if copy.memory == Memory.INP and "pad" in self.config.extensions:
            common["pad_value"] = copy.pad_value
        # A STORE has no pads, and an extension may have taken their fields.
        names = _SHAPE_FIELDS[:3] if opcode == Opcode.STORE else _SHAPE_FIELDS
        templates = (common | dict(zip(names, t[2:], strict=False)) for t in transfers)
        shapes = words_of(from_numbers(pack(self.config, opcode, t) for t in templates))
        words = shapes[None].repeat(len(sram), axis=0).reshape(-1, 2)
        places = np.add.outer(sram, [t.sram_base for t in transfers]).ravel()
        deposit(words, "sram_base", fields["sram_base"], places)
        deposit(words, "dram_base", fields["dram_base"], bases.ravel())
        return words

    def _mask(self, copy: Copy, plan: Plan, when: Ints, shift: Ints, scratch: int | None) -> None:
        """Clamp each pad lane between the pad value and itself, and other lanes not at all."""
        if scratch is None:
            raise CopyError(f"masking lanes needs two spare accumulators; give scratch\n{copy}")
        (bound,) = variables("bound")
        limits = np.iinfo(np.int32)
        for is_pad in dict.fromkeys(element.is_pad for element in plan.partial):
            lanes = np.tile(is_pad, self.config.batch)
            bounds = [np.where(lanes, copy.pad_value, limit) for limit in (limits.max, limits.min)]
            load = Copy(Memory.ACC, {"bound": 2}, bound + scratch, bound)
            self.copy(load, self.constant(np.array(bounds, np.int32)), when)
            cells = np.array([element.sram for element in plan.partial if element.is_pad == is_pad])
            for run in np.split(cells, np.flatnonzero(np.diff(cells) != 1) + 1):
                for op, source in ((AluOp.MIN, scratch), (AluOp.MAX, scratch + 1)):
                    self.alu(op, [Axis(len(run), 1)], when, run[0] + shift, source)

    def reset(self, axes: Sequence[Axis], when: ArrayLike, dst: ArrayLike) -> None:
        self._steps(Opcode.GEMM, {"reset": 1}, axes, when, dst, 0, 0)

    def gemm(
        self,
        axes: Sequence[Axis],
        when: ArrayLike,
        dst: ArrayLike,
        src: ArrayLike,
        wgt: ArrayLike,
        spare: int | None = None,
        opcode: Opcode = Opcode.GEMM,
        fresh: bool = False,
    ) -> None:
        """`spare` is the distance between copies of a tiny tile; see `folding.fold`.

        With `fresh`, which needs that extension, the sums start from zero.
        """
        if fresh and len(self._folded(axes, spare)) > 1:  # Each instruction would start afresh.
            self.reset([Axis(axis.extent, axis.dst) for axis in axes if axis.dst], when, dst)
            fresh = False
        self._steps(opcode, {"fresh": 1} if fresh else {}, axes, when, dst, src, wgt, spare)

    def _folded(self, axes: Sequence[Axis], spare: int | None) -> list[Kernel]:
        return fold(axes, self._fields["gemm"]["iter_in"].maximum, self._cache.depth, spare)

    def alu(
        self,
        op: AluOp,
        axes: Sequence[Axis],
        when: ArrayLike,
        dst: ArrayLike,
        src: ArrayLike = 0,
        imm: int | None = None,
    ) -> None:
        """Steps run in any order, so none may read an accumulator that another writes."""
        operands = {"alu_opcode": op, "use_imm": imm is not None, "imm": imm or 0}
        self._steps(Opcode.ALU, operands, axes, when, dst, src, 0)

    def _steps(
        self,
        opcode: Opcode,
        operands: dict[str, int],
        axes: Sequence[Axis],
        when: ArrayLike,
        dst: ArrayLike,
        src: ArrayLike,
        wgt: ArrayLike,
        spare: int | None = None,
    ) -> None:
        times, *origins = _columns(when, dst, src, wgt)
        if not len(times) or any(axis.extent == 0 for axis in axes):
            return
        packed = encode_micro_ops(self.config, *origins)
        _, first, which = np.unique(packed, return_index=True, return_inverse=True)
        distinct = np.array(origins)[:, first, None]
        for kernel in self._folded(axes, spare):
            self._reserve(len(times))
            indices = distinct + kernel.micro_ops.T[:, None]
            ids = [self._cache.kernel(row) for row in encode_micro_ops(self.config, *indices)]
            number = pack(self.config, opcode, {**operands, **_loop_fields(opcode, kernel)})
            words = words_of(from_numbers([number])).repeat(len(times), axis=0)
            self._append(times, words, np.array(ids)[which])

    def _reserve(self, count: int) -> None:
        self._length += count
        if self._length > MAX_INSTRUCTIONS // 2:  # The rest is for reloads and token relays.
            raise too_long()

    def _append(self, when: Ints, words: Words, kernels: Ints | None = None) -> None:
        self._parts.append(
            (when, words, np.full(len(when), _NO_KERNEL) if kernels is None else kernels)
        )

    def build(self) -> Program:
        return insert_tokens(self.without_tokens())

    def without_tokens(self) -> Program:
        """Order the instructions, and place and load the micro-ops."""
        self._append(np.zeros(0, np.int64), np.zeros((0, 2), np.uint64))
        when, words, kernels = (np.concatenate(part) for part in zip(*self._parts, strict=True))
        order = np.argsort(when, kind="stable")
        words, kernels = words.take(order, axis=0), kernels[order]
        users = np.flatnonzero(kernels != _NO_KERNEL)
        if len(users):
            words = self._with_micro_ops(words, users, kernels[users])
        return Program(self.config, words.view(np.uint8), tuple(self.buffers))

    def _with_micro_ops(self, words: Words, users: Ints, kernels: Ints) -> Words:
        placement = self._cache.place(kernels)
        chosen = words.take(users, axis=0)
        for name, values in (("uop_bgn", placement.begin), ("uop_end", placement.end)):
            deposit(chosen, name, self._fields["gemm"][name], values)
        _whole(words)[users] = _whole(chosen)
        buffer = self.buffer(MICRO_OPS, data=np.frombuffer(placement.micro_ops, np.uint8))
        before, offsets, counts = np.array(placement.reloads).T
        micro_op, offset = variables("micro_op offset")
        places, loads = [], []
        for (count,), rows in classes(counts):
            copy = Copy(Memory.UOP, {"micro_op": count}, micro_op, offset + micro_op)
            at, outer = users[before[rows]], {"offset": offsets[rows]}
            for _, times, load, plan, _ in self._matched(copy, buffer, at, outer):
                places.append(np.repeat(times, len(plan.transfers)))
                loads.append(load)
        merged = np.insert(_whole(words), np.concatenate(places), _whole(np.concatenate(loads)))
        return merged.view(np.uint64).reshape(-1, 2)


def too_long() -> ScheduleError:
    return ScheduleError(
        f"the program would have over {MAX_INSTRUCTIONS // 2:,} instructions; "
        "use larger tiles or a smaller workload"
    )


def _whole(words: Words) -> NDArray[np.void]:
    """A view with one item for each instruction, which NumPy moves far faster than a row."""
    return words.view(f"V{INSTRUCTION_BYTES}").reshape(-1)


def _columns(*values: ArrayLike) -> list[Ints]:
    arrays = [np.asarray(value, np.int64) for value in values]
    length = next((len(array) for array in arrays if array.ndim), 1)
    return [array if array.ndim else np.full(length, array) for array in arrays]


def _loop_fields(opcode: Opcode, kernel: Kernel) -> dict[str, int]:
    fields = {}
    for suffix, axis in (("out", kernel.outer), ("in", kernel.inner)):
        fields[f"iter_{suffix}"] = axis.extent
        for index in ("dst", "src", "wgt") if opcode != Opcode.ALU else ("dst", "src"):
            fields[f"{index}_factor_{suffix}"] = getattr(axis, index)
    return fields
