"""Joining programs into one, so that a device runs them with a single launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from vtasim.compiler.tokens import insert_tokens
from vtasim.errors import ProgramError
from vtasim.isa import Buffer, Opcode, Program
from vtasim.isa.builder import AddressSpace
from vtasim.isa.codec import extract, words_of
from vtasim.isa.fields import layout


def link(parts: Sequence[tuple[Program, Mapping[str, str]]]) -> Program:
    """One program that runs these in order. Each comes with new names for some of its buffers.

    Buffers that get the same name are one buffer. The others are named `part0.kernel`, and so on.
    Tokens are derived anew for the whole, so one part starts while the last is still storing.
    """
    if not parts:
        raise ProgramError("there is nothing to link; give at least one program")
    config = parts[0][0].config
    space, buffers, code = AddressSpace(config), dict[str, Buffer](), []
    for number, (program, names) in enumerate(parts):
        if program.config != config:
            raise ProgramError(f"part {number} is for {program.config.name}, not {config.name}")
        for name in names:
            program.buffer(name)  # Refuses a misspelt one.
        addresses = {}
        for buffer in program.buffers:
            name = names.get(buffer.name, f"part{number}.{buffer.name}")
            if name in buffers:
                _require_alike(buffers[name], buffer, number)
            else:
                empty = space.buffer(name, buffer.tensor or buffer.nbytes)
                buffers[name] = Buffer(
                    name, empty.address, buffer.nbytes, buffer.data, buffer.tensor
                )
            addresses[buffer.name] = buffers[name].address
        insn = program.relocated(addresses)
        opcodes = extract(words_of(insn), layout(config)["common"]["opcode"])
        code.append(insn[opcodes != Opcode.FINISH])
    return insert_tokens(Program(config, np.concatenate(code), tuple(buffers.values())))


def _require_alike(first: Buffer, other: Buffer, part: int) -> None:
    if (first.tensor, first.nbytes) != (other.tensor, other.nbytes):
        raise ProgramError(
            f"{first.name} is {first.tensor or first.nbytes}, but the {other.name} of part {part} "
            f"is {other.tensor or other.nbytes}; give them the same shape and layout"
        )
    if other.data is not None and (first.data is None or (other.data != first.data).any()):
        raise ProgramError(f"the {other.name} of part {part} has data of its own; rename it")
