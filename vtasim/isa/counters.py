"""The reference simulator's seven counters, which follow from the instructions alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Mapping

import numpy as np

from vtasim.isa.codec import Columns
from vtasim.isa.config import Config
from vtasim.isa.program import Program
from vtasim.isa.table import COUNTERS, Memory, Opcode

if TYPE_CHECKING:
    from vtasim.isa.codec import Column


def count(program: Program) -> dict[str, int]:
    """The counters after a complete run. Pads and GEMM resets are not counted."""
    return count_decoded(program.config, Columns(program.config, program.insn))


def count_decoded(config: Config, column: Mapping[str, Column]) -> dict[str, int]:
    opcode = column["opcode"]
    is_store = opcode == Opcode.STORE.value  # NumPy is slow to take an enum.
    memory = np.where(is_store, Memory.OUT.value, column["memory_type"])
    elements = column["y_size"] * column["x_size"]
    steps = (column["uop_end"] - column["uop_bgn"]).clip(0) * column["iter_out"] * column["iter_in"]
    steps[(opcode != Opcode.ALU.value) & (column["reset"] == 1)] = 0
    if config.has(Opcode.ROWS):
        steps += column["lines"] * column["length"]

    totals = dict.fromkeys(COUNTERS, 0)
    for kind in Memory:
        if kind.row.counter:  # A LOAD counts what it writes, so ACC_8BIT counts at ACC's size.
            stored = kind == Memory.OUT
            moved = elements[(memory == kind.value) & (is_store == stored)]
            size = config.element_bytes(kind if stored else kind.scratchpad)
            totals[kind.row.counter] += int(moved.sum()) * size
    for code in Opcode:
        if code.row.counter:
            totals[code.row.counter] += int(steps[opcode == code.value].sum())
    return totals
