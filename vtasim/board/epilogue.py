"""Making a program safe for hardware that has no reset and only a done flag.

On the published bitstream, tokens survive into the next program, and FINISH raises the flag
without waiting for the other units. So the driver gives every program an ending of its own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from vtasim.errors import ProgramError
from vtasim.isa import Config, Memory, Opcode, Program, Unit, decode
from vtasim.isa.codec import from_numbers, pack
from vtasim.isa.disassembler import describe
from vtasim.isa.table import TOKEN_FIELDS
from vtasim.isa.tokens import token_queues

if TYPE_CHECKING:
    from vtasim.isa.codec import Bytes

_EMPTY_TRANSFERS = {
    Unit.LOAD: (Opcode.LOAD, Memory.INP),
    Unit.COMPUTE: (Opcode.LOAD, Memory.UOP),
    Unit.STORE: (Opcode.STORE, Memory.OUT),
}


def no_op(config: Config, unit: Unit, **tokens: int) -> Bytes:
    """An instruction that only passes tokens."""
    opcode, memory = _EMPTY_TRANSFERS[unit]
    return from_numbers([pack(config, opcode, {"memory_type": memory, **tokens})])


def through_every_unit(config: Config) -> Bytes:
    """An empty LOAD, an empty STORE, and a FINISH that waits for both."""
    finish = from_numbers([pack(config, Opcode.FINISH, {"pop_prev": 1, "pop_next": 1})])
    return np.concatenate(
        [no_op(config, Unit.LOAD, push_next=1), no_op(config, Unit.STORE, push_prev=1), finish]
    )


def with_epilogue(program: Program, insn: Bytes) -> Bytes:
    """`insn`, ending in its only FINISH, which waits for every unit and leaves no token."""
    config, columns = program.config, decode(program.config, insn)
    parts = [insn.copy()]
    for index in np.flatnonzero(columns["opcode"] == Opcode.FINISH).tolist():
        tokens = {name: int(columns[name][index]) for name in TOKEN_FIELDS}
        parts[0][index] = no_op(config, Unit.COMPUTE, **tokens)
    for sender, receiver, pushes, pops in token_queues(columns):
        if len(pops) > len(pushes):
            index = int(pops[len(pushes)])
            raise ProgramError(
                f"deadlock: instruction {index} ({describe(program, index)}) waits for a token "
                f"that {sender.name.lower()} never sends; `vtasim check` says what would fix it"
            )
        pop = no_op(config, receiver, **{"pop_prev" if sender < receiver else "pop_next": 1})
        parts.append(np.repeat(pop, len(pushes) - len(pops), axis=0))
    return np.concatenate([*parts, through_every_unit(config)])
