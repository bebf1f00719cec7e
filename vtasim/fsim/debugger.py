"""Running a program an instruction at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from vtasim.errors import DeviceError, ProgramError
from vtasim.isa import Memory, Program, Unit, decode
from vtasim.isa.codec import decode_micro_ops, lacks_extension
from vtasim.isa.extensions import RECORD
from vtasim.isa.tokens import units

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vtasim._native import fsim as native
    from vtasim.fsim.execution import Execution

_TOKEN_QUEUES = (
    (Unit.LOAD, Unit.COMPUTE),
    (Unit.COMPUTE, Unit.LOAD),
    (Unit.COMPUTE, Unit.STORE),
    (Unit.STORE, Unit.COMPUTE),
)


class Debugger:
    """A run that moves only when told to. `Fsim.debug` makes one.

    A faulty instruction or a deadlock raises as in `Fsim.run`, and leaves the state to look at.
    """

    def __init__(self, program: Program, machine: native.Machine, execution: Execution) -> None:
        self._program = program
        self._machine = machine
        self._execution = execution
        self._usable = True

    @property
    def done(self) -> bool:
        return self._execution.run.done

    @property
    def upcoming(self) -> dict[Unit, int]:
        """The next instruction of each unit that has one left."""
        heads = zip(Unit, self._execution.run.heads(), strict=True)
        return {unit: index for unit, (index, _) in heads if index is not None}

    @property
    def tokens(self) -> dict[tuple[Unit, Unit], int]:
        """How many tokens are waiting, by sender and receiver."""
        return dict(zip(_TOKEN_QUEUES, self._execution.run.tokens, strict=True))

    @property
    def counters(self) -> dict[str, int]:
        return self._execution.counters

    def step(self, unit: Unit | None = None) -> int | None:
        """Run one instruction and return its index, or None if the program is done.

        With `unit`, it is that unit's next instruction, which must have its tokens.
        """
        if unit is None and self.done:
            return None
        self._execution.raise_if_deadlocked()
        with self._moving():
            self._execution.step(None if unit is None else Unit(unit))
        return self._execution.run.latest

    def run_to(self, index: int) -> None:
        """Run until instruction `index` is the next to run, without running it."""
        if not 0 <= index < len(self._program):
            raise ProgramError(f"there is no instruction {index}; there are {len(self._program)}")
        unit = Unit(units(decode(self._program.config, self._program.insn[index : index + 1]))[0])
        if self.upcoming.get(unit, index + 1) > index:
            raise ProgramError(f"instruction {index} has already run; start a new debugger")
        self._run(index)

    def run(self) -> None:
        """Run to the end."""
        self._run(None)

    def scratchpad(self, memory: Memory) -> NDArray[Any]:
        """A copy of one scratchpad, indexed by element.

        INP and OUT are int8 `[depth, batch, block]`, ACC is int32 of that shape, WGT is int8
        `[depth, out, in]`, and UOP is `[depth, 3]`: each micro-op's dst, src and wgt. REQUANT is
        records `[depth, block]`, and TABLE is int8 `[1, 256]`.
        """
        config = self._program.config
        memory = Memory.ACC if memory == Memory.ACC_8BIT else Memory(memory)
        if not config.has(memory):
            raise lacks_extension(config, memory.name, memory.row.extension)
        data = np.empty(config.depth(memory) * config.element_bytes(memory), np.uint8)
        self._machine.read(memory, data)
        if memory == Memory.UOP:
            return np.stack(list(decode_micro_ops(config, data.view("<u4")).values()), axis=1)
        if memory == Memory.REQUANT:
            return data.view(RECORD).reshape(-1, config.block)
        if memory == Memory.TABLE:
            return data.view(np.int8).reshape(config.depth(memory), -1)
        rows = config.block if memory == Memory.WGT else config.batch
        return data.view("<i4" if memory == Memory.ACC else np.int8).reshape(-1, rows, config.block)

    def _run(self, stop: int | None) -> None:
        with self._moving():
            self._execution.advance(stop=stop)
        self._execution.raise_if_deadlocked()

    @contextlib.contextmanager
    def _moving(self) -> Iterator[None]:
        if not self._usable:
            raise DeviceError("the run was stopped within an instruction; start a new debugger")
        self._usable = False
        try:
            yield
            self._usable = True
        except ProgramError:
            self._usable = True
            raise
        finally:
            self._machine.settle()  # The caller may now write to memory.
