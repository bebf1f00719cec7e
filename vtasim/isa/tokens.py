"""Which unit runs each instruction, and which push each pop receives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Mapping, NamedTuple

import numpy as np

from vtasim.isa.table import Memory, Opcode, Unit

if TYPE_CHECKING:
    from vtasim.isa.codec import Column

CODES = 8  # An opcode and a memory type each have three bits.


def _by_code(owners: Mapping[int, Unit | None]) -> Column:
    """Whatever no other unit claims goes to compute, which faults on what it does not know."""
    claims = (owners.get(code) for code in range(CODES))
    return np.array([Unit.COMPUTE if unit is None else unit for unit in claims], np.int64)


_LOADERS = _by_code({memory: memory.row.loader for memory in Memory})
_RUNNERS = _by_code({opcode: opcode.row.unit for opcode in Opcode})


class TokenQueue(NamedTuple):
    """The k-th of `pops` receives the token of the k-th of `pushes`; both list instructions."""

    sender: Unit
    receiver: Unit
    pushes: Column
    pops: Column


def units(columns: Mapping[str, Column]) -> Column:
    """The `Unit` of each decoded instruction."""
    opcode, memory = columns["opcode"], columns["memory_type"]
    return np.where(opcode == Opcode.LOAD.value, _LOADERS[memory], _RUNNERS[opcode])


def token_queues(columns: Mapping[str, Column]) -> list[TokenQueue]:
    unit = units(columns)

    def having(bit: str, owner: Unit) -> Column:
        return np.flatnonzero((unit == owner.value) & (columns[bit] == 1))

    queues = []
    for left, right in ((Unit.LOAD, Unit.COMPUTE), (Unit.COMPUTE, Unit.STORE)):
        queues.append(TokenQueue(left, right, having("push_next", left), having("pop_prev", right)))
        queues.append(TokenQueue(right, left, having("push_prev", right), having("pop_next", left)))
    return queues
