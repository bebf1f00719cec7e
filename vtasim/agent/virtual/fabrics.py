"""What can be behind a virtual board's registers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import numpy as np

from vtasim.board.driver import Allocator, Block
from vtasim.board.registers import AUTO_RESTART, START, Register, RegisterPort
from vtasim.errors import ProgramError
from vtasim.fsim.execution import Execution, make_machine, map_memory
from vtasim.isa import Config, Memory, Opcode, Program, Unit, decode
from vtasim.isa.codec import deposit, words_of
from vtasim.isa.config import PAGE_BYTES
from vtasim.isa.fields import INSTRUCTION_BYTES, layout
from vtasim.isa.tokens import units
from vtasim.tsim import Core

if TYPE_CHECKING:
    from vtasim.isa.codec import Bytes

_POOL_START = 0x1600_0000
_STALE_POLLS = 2
_BLOCK, _DECODED_BITS = 0x3000, 0x3F  # each block of registers ignores the address bits between
_UNIT_CONTROLS: dict[int, Unit] = {
    Register.LOAD_CONTROL: Unit.LOAD,
    Register.COMPUTE_CONTROL: Unit.COMPUTE,
    Register.STORE_CONTROL: Unit.STORE,
}
_MOVED_BY = {
    Unit.LOAD: (Memory.INP, Memory.WGT),
    Unit.COMPUTE: (Memory.UOP, Memory.ACC),
    Unit.STORE: (Memory.OUT,),
}


class Fabric(RegisterPort, Allocator, Protocol):
    """A design, with the memory that it can reach."""

    config: Config

    def restart(self) -> None:
        """As after loading the same bitstream again. Memory stays."""

    def map(self, block: Block) -> None:
        """Reach memory that was allocated under an earlier design."""


class Rtl(Core):
    def restart(self) -> None:
        self.write(Register.RESET, 1)
        self.read(Register.STATUS)  # lets the clock run
        self.write(Register.INSN_ADDRESS, 0)  # a load clears what a reset keeps
        self.clear_scratchpads()


class Likeness:
    """The published bitstream as its source describes it, with fsim doing the work.

    It has no identity, reset or counters. Tokens and scratchpads survive from run to run. After a
    start the done flag keeps its old value for a moment, and whatever goes wrong is a silent hang.
    The source leaves open when a unit reads its base registers, so this takes the worse case: at
    its restart, which is before its next instruction has come.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.memory: dict[int, Bytes] = {}
        self.restart()

    def restart(self) -> None:
        self._machine = make_machine(self.config, None, "pynq")
        self._tokens: list[int] | None = None
        self._registers = dict.fromkeys(map(int, Register), 0)
        self._polls_until_run: int | None = None
        self._hung = False
        self._latched: dict[Memory, int] = {}

    def allocate(self, nbytes: int) -> Block:
        address = _POOL_START
        for start, data in sorted(self.memory.items()):
            if address + nbytes < start:
                break
            address = (start + data.size) // PAGE_BYTES * PAGE_BYTES + PAGE_BYTES
        self.memory[address] = np.full(nbytes, 0xCD, np.uint8)
        return Block(address, self.memory[address])

    def map(self, block: Block) -> None:
        self.memory[block.address] = block.data

    def free(self, block: Block) -> None:
        del self.memory[block.address]

    def write(self, offset: int, value: int) -> None:
        register = offset & (_BLOCK | _DECODED_BITS)
        if register in _UNIT_CONTROLS and value & START and not self._registers[register] & START:
            self._latch(_UNIT_CONTROLS[register])
        if register != Register.DONE:
            self._registers[register] = value
        if register == Register.FETCH_CONTROL and value & START:
            self._polls_until_run = _STALE_POLLS

    def _base(self, memory: Memory) -> int:
        return self._registers[Register[f"{memory.name}_BASE"]]

    def _latch(self, unit: Unit) -> None:
        self._latched.update({memory: self._base(memory) for memory in _MOVED_BY[unit]})

    def read(self, offset: int) -> int:
        register = offset & (_BLOCK | _DECODED_BITS)
        running = all(self._registers[unit] == START | AUTO_RESTART for unit in _UNIT_CONTROLS)
        if register == Register.DONE and self._polls_until_run is not None and running:
            self._polls_until_run -= 1
            if self._polls_until_run < 0:
                self._polls_until_run = None
                self._run()
        return self._registers.get(register, 0)

    def _run(self) -> None:
        if self._hung:
            return
        try:
            program = Program(self.config, self._fetched())
            execution = Execution(
                self._machine,
                program,
                map_memory(sorted(self.memory.items())),
                interleave=None,
                timeout=None,
                carried=self._tokens,
            )
            execution.advance()
            execution.raise_if_deadlocked()
        except ProgramError:
            self._hung, self._registers[Register.DONE] = True, 0
            return
        self._machine.settle()
        self._tokens = execution.run.tokens
        columns = decode(self.config, program.insn)
        for last in columns["opcode"][units(columns) == Unit.COMPUTE][-1:]:
            self._registers[Register.DONE] = int(last == Opcode.FINISH)

    def _fetched(self) -> Bytes:
        """The instructions, with the base registers added to their addresses."""
        address = self._registers[Register.INSN_ADDRESS]
        nbytes = self._registers[Register.INSN_COUNT] * INSTRUCTION_BYTES
        for start, data in self.memory.items():
            if start <= address <= start + data.size - nbytes:
                insn = np.array(data[address - start :][:nbytes]).reshape(-1, INSTRUCTION_BYTES)
                break
        else:
            raise ProgramError("the instructions are not in allocated memory")
        columns = decode(self.config, insn)
        memories = np.where(columns["opcode"] == Opcode.STORE, Memory.OUT, columns["memory_type"])
        for unit, moved in _MOVED_BY.items():
            own = np.flatnonzero(units(columns) == unit)
            for memory in moved:
                rows = own[(columns["opcode"][own] <= Opcode.STORE) & (memories[own] == memory)]
                bases = np.where(np.isin(rows, own[:1]), self._latched[memory], self._base(memory))
                addresses = columns["dram_base"][rows] + bases // self.config.element_bytes(memory)
                words = words_of(insn)[rows]
                deposit(words, "dram_base", layout(self.config)["memory"]["dram_base"], addresses)
                words_of(insn)[rows] = words
            if own.size:
                self._latch(unit)
        return insn
