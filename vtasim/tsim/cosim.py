"""Co-simulation: fsim takes each instruction as the RTL completes it, and the two are compared."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from vtasim.errors import DeviceError, ProgramError
from vtasim.fsim import Fsim
from vtasim.isa import Memory, Program, Region, Unit
from vtasim.isa.codec import decode_micro_ops
from vtasim.isa.disassembler import describe
from vtasim.tsim.core import Core

# Only one unit writes each scratchpad, so its contents are settled when that unit retires.
_WRITTEN_BY = {
    Unit.LOAD: (Memory.INP, Memory.WGT),
    Unit.COMPUTE: (Memory.UOP, Memory.ACC, Memory.OUT),
}


class DivergenceError(DeviceError):
    """The RTL and fsim first differ after `instruction`."""

    def __init__(self, message: str, instruction: int | None = None) -> None:
        super().__init__(message)
        self.instruction = instruction


class Cosimulation:
    """One run. `view` gives a region's bytes in the RTL's memory, which fsim gets a copy of."""

    def __init__(
        self,
        core: Core,
        program: Program,
        regions: Mapping[str, Region],
        view: Callable[[Region], NDArray[np.uint8]],
    ) -> None:
        self._core, self._program, self._regions, self._view = core, program, regions, view
        self._fsim = Fsim(program.config, timing=None)
        used = {buffer.name: regions[buffer.name] for buffer in program.buffers}
        self._twins: dict[str, Region] = {}
        for handle in {region.handle for region in used.values()}:  # Regions may overlap.
            shared = {name: region for name, region in used.items() if region.handle == handle}
            twin = self._fsim.allocate(max(1, *(r.offset + r.nbytes for r in shared.values())))
            for name, region in shared.items():
                self._twins[name] = twin.slice(region.offset, region.nbytes)
                self._fsim.write(self._twins[name], view(region))
        self._debugger = self._fsim.debug(program, self._twins)

    def retired(self, unit: Unit) -> None:
        try:
            index = self._debugger.step(unit)
        except ProgramError as error:
            raise DivergenceError(
                f"the RTL completed an instruction that fsim cannot run: {error}",
                self._debugger.upcoming.get(unit),
            ) from None
        assert index is not None
        if unit == Unit.STORE:
            self._compare_memory(index)
        for memory in _WRITTEN_BY.get(unit, ()):
            self._compare_scratchpad(index, memory)

    def _compare_scratchpad(self, index: int, memory: Memory) -> None:
        expected, data = self._debugger.scratchpad(memory), self._core.scratchpad(memory)
        if memory == Memory.UOP:
            fields = decode_micro_ops(self._program.config, data.view("<u4"))
            actual = np.stack(list(fields.values()), axis=1)
        else:
            actual = data.view(expected.dtype).reshape(expected.shape)
        if not np.array_equal(actual, expected):
            wrong = np.argwhere(actual != expected)
            first = tuple(wrong[0])
            where = memory.name + "".join(f"[{at}]" for at in first)
            raise self._divergence(index, where, actual[first], expected[first], len(wrong))

    def _compare_memory(self, index: int) -> None:
        moves = self._program.transfers
        at = np.searchsorted(moves.instruction, index)
        if at == len(moves.instruction) or moves.instruction[at] != index:
            return  # It only passes tokens.
        buffer = next(b for b in self._program.buffers if b.address <= moves.start[at] < b.end)
        actual = self._view(self._regions[buffer.name]).view(np.int8)
        expected = self._fsim.read(self._twins[buffer.name]).view(np.int8)
        wrong = np.flatnonzero(actual != expected)
        if len(wrong):
            first = wrong[0]
            where = f"DRAM {buffer.address + first:#x} (byte {first} of {buffer.name})"
            raise self._divergence(index, where, actual[first], expected[first], len(wrong))

    def _divergence(
        self, index: int, where: str, actual: int, expected: int, values: int
    ) -> DivergenceError:
        return DivergenceError(
            f"the RTL and fsim first differ after instruction {index} "
            f"({describe(self._program, index)}): {where} is {actual} in the RTL and {expected} "
            f"in fsim, and {values} values differ in all; if `vtasim check` finds no race, "
            "the RTL is at fault",
            index,
        )
