"""Collects a kernel's statements while its function runs."""

from __future__ import annotations

import collections
import os
import sys
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.errors import KernelError, Line
from vtasim.compiler.lang.indices import WHOLE_NUMBER, Choice, Index, Span
from vtasim.compiler.lang.ir import (
    Array,
    Knob,
    Load,
    Loop,
    Ref,
    Role,
    Slice,
    Statement,
    Store,
    Tile,
    Trace,
    spans_of,
)
from vtasim.compiler.schedule import KNOB_NAME
from vtasim.isa import AluOp, Config, Memory, Tensor
from vtasim.isa.alu import require_sound
from vtasim.isa.extensions import lacking
from vtasim.isa.fields import layout

#: A kernel with more has almost surely used a Python loop where it meant `k.loop`.
MAX_STATEMENTS = 20_000
_LANGUAGE = os.path.dirname(__file__) + os.sep
_POOLS = {Memory.WGT: "constant_matrices", Memory.ACC: "constant_numbers"}


def is_in_language(file: str) -> bool:
    return file.startswith(_LANGUAGE)


def current_line() -> Line:
    """The innermost line on the stack that is not the language's own."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and is_in_language(frame.f_code.co_filename):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def whole_number(what: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, WHOLE_NUMBER) or not low <= int(value) <= high:
        raise KernelError(f"{what} is {value!r}; use a whole number from {low:,} to {high:,}")
    return int(value)


class Recorder:
    def __init__(self, config: Config) -> None:
        self.trace = Trace(config)
        self.loops: tuple[Loop, ...] = ()
        self._open_spans: frozenset[Span] = frozenset()
        self._names = collections.Counter[str]()
        self._statements = 0
        self._constants: dict[Memory, dict[bytes, Ref]] = {memory: {} for memory in _POOLS}
        self._pools: dict[Memory, Array] = {}

    def require(self, extension: str, what: str) -> None:
        config = self.trace.config
        if extension not in config.extensions:
            raise KernelError(lacking(config.name, what, extension))

    def operation(self, op: AluOp | str) -> AluOp:
        """The row of this name, if the design can run it."""
        config = self.trace.config
        found = AluOp.__members__.get(op.upper()) if isinstance(op, str) else op
        if not isinstance(found, AluOp):
            raise KernelError(
                f"the ALU has no operation {op!r}; use one of {', '.join(AluOp.__members__)}, "
                "or add a row to vtasim/isa/table.py"
            )
        if found.row.extension:
            self.require(found.row.extension, found.name)
            require_sound(found)
        if found > layout(config)["alu"]["alu_opcode"].maximum:
            raise KernelError(
                f"HW_VER {config.hw_ver} has no room for {found.name}'s opcode; use HW_VER 0.0.2"
            )
        return found

    def unique(self, stem: str) -> str:
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}{self._names[stem]}"

    def choice(self, value: Choice, role: Role, largest: int = 1) -> Choice:
        """Checks a fixed value, or declares the knob that a string names."""
        if not isinstance(value, str):
            allowed = Knob(role, largest).values
            return whole_number(role.value, value, allowed[0], allowed[-1])
        if not KNOB_NAME.fullmatch(value):
            raise KernelError(f"{value!r} is not a knob's name; use small letters, digits and _")
        if (known := self.trace.knobs.get(value)) is None:
            self.trace.knobs[value] = Knob(role, largest)
            return value
        if known.role != role or (role == Role.ORDER and known.largest != largest):
            raise KernelError(f"the knob {value} is {known.role.value} elsewhere; use a new name")
        self.trace.knobs[value] = Knob(role, max(largest, known.largest))
        return value

    def array(self, array: Array) -> Array:
        if array.name in self.trace.arrays:
            raise KernelError(f"there is a tensor named {array.name!r} already; use a new name")
        self.trace.arrays[array.name] = array
        return array

    def tile(self, memory: Memory, dims: tuple[Index, ...], stem: str, **options: Any) -> Ref:
        return Ref(Tile(self.unique(stem), memory, dims, self.loops, **options), dims)

    def enter(self, loop: Loop) -> None:
        self.trace.body_of(self.loops).append(loop)
        self.loops = (*self.loops, loop)
        self._open_spans = frozenset(spans_of(self.loops))

    def leave(self, loop: Loop | None) -> None:
        """With no loop, the kernel's function has returned."""
        if self.loops and self.loops[-1] is not loop:
            raise KernelError(
                "this loop was left early, but its body is traced once for all tiles; "
                "remove the break or return",
                self.loops[-1].line,
            )
        self.loops = self.loops[:-1]
        self._open_spans = frozenset(spans_of(self.loops))

    def add(self, statement: Statement) -> None:
        spans = statement.destination.spans if isinstance(statement, Store) else []
        for ref in statement.refs:
            if ref.tile.loops != self.loops[: len(ref.tile.loops)]:
                raise KernelError(
                    f"this tile was made in the loop at line {ref.tile.loops[-1].line.number}, "
                    "which has ended; make it before that loop, and change it in place with +="
                )
            spans += ref.spans
        for span in spans:
            if not span.loop_spans <= self._open_spans:
                raise KernelError(f"the span {span.name} is used outside its loop; move this in")
        self._statements += 1
        if self._statements > MAX_STATEMENTS:
            raise KernelError(
                f"the kernel has over {MAX_STATEMENTS:,} statements; repeat them with k.loop"
            )
        self.trace.body_of(self.loops).append(statement)

    def constant(self, memory: Memory, element: NDArray[Any]) -> Ref:
        """One element, loaded when the program starts. Equal ones share a place."""
        known, key = self._constants[memory], element.tobytes()
        if key not in known:
            config = self.trace.config
            rows = config.block if memory == Memory.WGT else config.batch
            tensor = Tensor((rows, config.block), element.dtype.name, f"OI{rows}o{config.block}i")
            limits = np.iinfo(element.dtype)
            pool = Array(_POOLS[memory], tensor, memory, (limits.min, limits.max))
            if memory not in self._pools:
                self._pools[memory] = self.array(pool)
            indices = Index.of(len(known)), Index.of(0)
            known[key] = Ref(Tile(self.unique("constant"), memory, indices, ()), indices)
            load = Load(current_line(), known[key], Slice(self._pools[memory], indices))
            self.trace.body.insert(0, load)
        return known[key]

    def finish(self) -> Trace:
        self.leave(None)
        for memory, pool in self._pools.items():
            dtype, (_, lanes) = pool.tensor.dtype, pool.tensor.shape
            pool.data = np.frombuffer(b"".join(self._constants[memory]), dtype).reshape(-1, lanes)
            pool.tensor = Tensor(pool.data.shape, dtype, pool.tensor.layout)
        return self.trace
