"""Compiling the same operators for many designs, as a sweep does.

Designs that differ only in their scratchpads mostly give a layer the same schedule and the same
slots. Its instructions then differ only in how their fields are packed, and packing them again
takes a small part of the time that compiling does.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Iterator
from weakref import WeakKeyDictionary

import numpy as np

from vtasim._native import design
from vtasim._native import reuse as native
from vtasim.compiler.emitter import MICRO_OPS
from vtasim.compiler.lang import passes
from vtasim.compiler.lang.cost.rehearsal import REMEMBERED
from vtasim.compiler.lang.definition import Kernel, shared_trace
from vtasim.compiler.lang.printing import format_trace
from vtasim.compiler.operator import Operator
from vtasim.compiler.schedule import Schedule
from vtasim.errors import ProgramError
from vtasim.isa import Config, Memory, Program
from vtasim.isa.codec import decode_micro_ops, encode_micro_ops

#: Beyond these, all that is kept is forgotten, which bounds a long sweep's memory.
_MOST_INSTRUCTIONS, _MOST_REHEARSALS = 1 << 22, 1 << 17


class Recompiler:
    """`compile` gives the instructions and micro-ops that the operator's own would."""

    def __init__(self) -> None:
        self._programs: dict[Hashable, Program] = {}
        self._originals = WeakKeyDictionary[Program, Program]()
        self._instructions = 0
        self._rehearsals: dict[str, dict[bytes, float]] = {}

    @contextlib.contextmanager
    def remembering(self) -> Iterator[None]:
        """Within this, a search plays no schedule that it played for an earlier design."""
        if sum(map(len, list(self._rehearsals.values()))) > _MOST_REHEARSALS:
            self._rehearsals = {}
        token = REMEMBERED.set(self._rehearsals)
        try:
            yield
        finally:
            REMEMBERED.reset(token)

    def original(self, program: Program) -> Program:
        """The program that this one was packed from, or else itself."""
        return self._originals.get(program, program)

    def compile(self, operator: Operator, config: Config, schedule: Schedule) -> Program:
        if type(operator).compile is not Kernel.compile or not isinstance(operator, Kernel):
            return operator.compile(config, schedule)
        scheduled = operator._scheduled(config, schedule)
        key = (
            *(operator, schedule, _text(shared_trace(operator, config))),
            *(
                (r.base, r.sets, r.threads, r.size, r.resident)
                for r in passes.allocate(scheduled).rings
            ),
            *(config.batch, config.block, config.depth(Memory.UOP), config.extensions),
            config.hw_ver,
        )
        if (known := self._programs.get(key)) is not None:
            if known.config == config:
                return known
            # Where a field is too narrow, compiling finds a way round, or says what is wrong.
            with contextlib.suppress(ProgramError):
                program = _repacked(known, config)
                self._originals[program] = known
                return program
        program = operator.compile(config, schedule)
        if self._instructions + len(program) > _MOST_INSTRUCTIONS:
            self._programs, self._instructions = {}, 0
        self._programs[key] = program
        self._instructions += len(program)
        return program


_text = functools.lru_cache(maxsize=256)(format_trace)


def _repacked(program: Program, config: Config) -> Program:
    insn = np.empty_like(program.insn)
    if not native.repack(design(program.config), design(config), program.insn, insn):
        raise ProgramError(f"a field of {config.name} is too narrow")
    buffers = list(program.buffers)
    for at, buffer in enumerate(buffers):
        if buffer.name == MICRO_OPS and buffer.data is not None:
            indices = decode_micro_ops(program.config, buffer.data.view("<u4"))
            data = encode_micro_ops(config, **indices).view("u1")
            buffers[at] = dataclasses.replace(buffer, data=data)
    return program._recoded(config, insn, tuple(buffers))
