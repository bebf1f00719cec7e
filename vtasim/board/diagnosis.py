"""How long a program can take, and what to say when the hardware stops short of its end."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

import numpy as np

from vtasim.board.registers import Fault, Status
from vtasim.errors import DeviceError, ProgramError, VtaError
from vtasim.isa import AluOp, Opcode, Program, Unit, decode
from vtasim.isa.disassembler import describe
from vtasim.isa.table import TOKEN_QUEUE_DEPTH
from vtasim.isa.tokens import token_queues, units

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MOST_CYCLES_PER_STEP = max(op.row.slots for op in AluOp)
_NARROWEST_BUS_BYTES = 8
_FETCH_BEATS, _SLACK_CYCLES, _ROWS_SLACK_STEPS = 4, 10_000, 4
CHECK_ADVICE = "`vtasim check` says what would fix it"
FAULT_CAUSES = {
    Fault.INSTRUCTION: f"has an unknown opcode, ALU opcode or memory type; {CHECK_ADVICE}",
    Fault.INDEX: f"reaches beyond the end of a scratchpad; {CHECK_ADVICE}",
    Fault.BUS: (
        "got an error from the memory bus; "
        "check that the accelerator can reach the memory that the allocator gives"
    ),
}
_ROWS_FAULT_CAUSES = {
    Fault.INSTRUCTION: f"has an unknown code, or LENGTH with a map that multiplies; {CHECK_ADVICE}",
    Fault.INDEX: f"has ranges that overlap, or reach beyond the accumulator; {CHECK_ADVICE}",
}


def cycle_limit(program: Program, cycles_per_beat: int) -> int:
    """More cycles than the program would take if nothing in it overlapped."""
    return int(_SLACK_CYCLES + _instruction_limits(program, cycles_per_beat).sum())


def longest_wait(program: Program, cycles_per_beat: int) -> int:
    """More cycles than can pass with no instruction completing."""
    return int(_SLACK_CYCLES + _instruction_limits(program, cycles_per_beat).max(initial=0))


def _instruction_limits(program: Program, cycles_per_beat: int) -> NDArray[np.float64]:
    column, moves = decode(program.config, program.insn), program.transfers
    micro_ops = (column["uop_end"] - column["uop_bgn"]).clip(0)
    steps = micro_ops * column["iter_out"] * column["iter_in"]
    if program.config.has(Opcode.ROWS):  # A line adds less than an element is allowed here.
        steps += column["lines"] * column["length"] + _ROWS_SLACK_STEPS * (column["lines"] > 0)
    height = column["y_pad_0"] + column["y_size"] + column["y_pad_1"]
    elements = height * (column["x_pad_0"] + column["x_size"] + column["x_pad_1"])
    beat_bytes = np.minimum(moves.element_bytes, _NARROWEST_BUS_BYTES)
    beats = np.full(len(program), float(_FETCH_BEATS))
    beats[moves.instruction] += moves.rows * moves.row_bytes // beat_bytes
    limits: NDArray[np.float64] = _MOST_CYCLES_PER_STEP * steps + elements + cycles_per_beat * beats
    return limits


def _name(program: Program, index: int) -> str:
    return f"instruction {index} ({describe(program, index)})"


def _next_instructions(program: Program, retired: Sequence[int]) -> dict[Unit, int]:
    """For each unit with work left, the first instruction that it has not completed."""
    owner = units(decode(program.config, program.insn))
    left = {unit: np.flatnonzero(owner == unit)[retired[unit] :] for unit in Unit}
    return {unit: int(indices[0]) for unit, indices in left.items() if len(indices)}


def whereabouts(program: Program, retired: Sequence[int]) -> str:
    """Where each unit stands, given how many instructions each has completed."""
    heads, end = _next_instructions(program, retired), len(program)
    queues = token_queues(decode(program.config, program.insn))
    lines = []
    for unit, index in heads.items():
        awaited = [
            sender.name.lower()
            for sender, _, pushes, pops in queues
            if index in pops
            and np.searchsorted(pops, index) >= (pushes < heads.get(sender, end)).sum()
        ]
        state = f"waits for a token from {' and '.join(awaited)}" if awaited else "is held up"
        lines.append(f"{unit.name.lower()} {state} at {_name(program, index)}")
    for sender, receiver, pushes, pops in queues:
        sent, taken = pushes < heads.get(sender, end), pops < heads.get(receiver, end)
        if sent.sum() - taken.sum() > TOKEN_QUEUE_DEPTH:
            lines.append(
                f"the token of {_name(program, pushes[sent][-1])} finds no room behind "
                f"{TOKEN_QUEUE_DEPTH} that {receiver.name.lower()} has not popped"
            )
    return "; ".join(lines) or "every instruction has run"


def fault_error(program: Program, status: Status, retired: Sequence[int]) -> VtaError:
    if status.fault == Fault.DEADLOCK:
        return ProgramError(f"deadlock: {whereabouts(program, retired)}; {CHECK_ADVICE}")
    heads = _next_instructions(program, retired)
    culprit, causes = "fetch", FAULT_CAUSES
    if status.unit in heads:
        index = heads[Unit(status.unit)]
        culprit = _name(program, index)
        opcode = decode(program.config, program.insn[index : index + 1])["opcode"][0]
        if opcode == Opcode.ROWS and program.config.has(Opcode.ROWS):
            causes = {**causes, **_ROWS_FAULT_CAUSES}
    kind = DeviceError if status.fault == Fault.BUS else ProgramError
    return kind(f"{culprit} {causes[status.fault]}")
