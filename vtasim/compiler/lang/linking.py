"""Joining programs into one, so that a device runs them with a single launch."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vtasim.compiler.tokens import insert_tokens
from vtasim.errors import ProgramError
from vtasim.isa import Buffer, Opcode, Program
from vtasim.isa.builder import AddressSpace
from vtasim.isa.codec import extract, words_of
from vtasim.isa.fields import layout


class Within(NamedTuple):
    """A place for a buffer: `offset` bytes into the buffer `name`, which others may reuse."""

    name: str
    offset: int


def link(parts: Sequence[tuple[Program, Mapping[str, str | Within]]]) -> Program:
    """One program that runs these in order. Each comes with new names for some of its buffers.

    Buffers that get the same name are one buffer. The others are named `part0.kernel`, and so on.
    Tokens are derived anew for the whole, so one part starts while the last is still storing.
    """
    if not parts:
        raise ProgramError("there is nothing to link; give at least one program")
    config = parts[0][0].config
    space, code = AddressSpace(config), []
    shared = {name: space.buffer(name, size) for name, size in _shared_sizes(parts).items()}
    buffers = dict(shared)
    for number, (program, names) in enumerate(parts):
        if program.config != config:
            raise ProgramError(f"part {number} is for {program.config.name}, not {config.name}")
        addresses = {}
        for buffer in program.buffers:
            name = names.get(buffer.name, f"part{number}.{buffer.name}")
            if isinstance(name, Within):
                addresses[buffer.name] = shared[name.name].address + name.offset
                continue
            if name in shared:
                raise ProgramError(f"{name} holds other buffers; give Within({name!r}, offset)")
            if name in buffers:
                _require_alike(buffers[name], buffer, number)
            else:
                address = space.buffer(name, buffer.nbytes).address
                buffers[name] = dataclasses.replace(buffer, name=name, address=address)
            addresses[buffer.name] = buffers[name].address
        insn = program.relocated(addresses)
        opcodes = extract(words_of(insn), layout(config)["common"]["opcode"])
        code.append(insn[opcodes != Opcode.FINISH])
    return insert_tokens(Program(config, np.concatenate(code), tuple(buffers.values())))


def _shared_sizes(parts: Sequence[tuple[Program, Mapping[str, str | Within]]]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for program, names in parts:
        for name, place in names.items():
            buffer = program.buffer(name)  # Refuses a misspelt one.
            if isinstance(place, Within):
                if buffer.data is not None or place.offset < 0:
                    raise ProgramError(f"{name} must have no data, and an offset from 0 up")
                sizes[place.name] = max(sizes.get(place.name, 0), place.offset + buffer.nbytes)
    return sizes


def _require_alike(first: Buffer, other: Buffer, part: int) -> None:
    if (first.tensor, first.nbytes) != (other.tensor, other.nbytes):
        raise ProgramError(
            f"{first.name} is {first.tensor or first.nbytes}, but the {other.name} of part {part} "
            f"is {other.tensor or other.nbytes}; give them the same shape and layout"
        )
    if other.data is not None and (first.data is None or (other.data != first.data).any()):
        raise ProgramError(f"the {other.name} of part {part} has data of its own; rename it")
