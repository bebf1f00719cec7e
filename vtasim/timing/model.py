"""Running the native timing model."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vtasim import _native
from vtasim._native import timing as native
from vtasim.errors import ProgramError
from vtasim.timing.parameters import PynqTiming, RtlTiming, Timing, load_timing

if TYPE_CHECKING:
    from vtasim.isa import Program
    from vtasim.isa.codec import Column


class Intervals(NamedTuple):
    """A column for each field of `Interval` in timeline.h."""

    dispatched: Column
    start: Column
    end: Column
    pushed: Column
    memory_wait: Column


def cycles(program: Program, timing: Timing = "rtl") -> int:
    """How many cycles a program takes, from its instructions alone."""
    return int(simulate(program, load_timing(timing)) + 0.5)


def intervals_of(program: Program, timing: RtlTiming | PynqTiming) -> tuple[int, Intervals]:
    """Its cycles, and when each instruction runs."""
    timeline = np.zeros((len(program), len(Intervals._fields)), np.int64)
    return int(simulate(program, timing, timeline) + 0.5), Intervals(*timeline.T)


def simulate(
    program: Program, timing: RtlTiming | PynqTiming, timeline: Column | None = None
) -> float:
    """The cycles, unrounded. `timeline`, int64 `[n, 5]`, gets the `Interval`s of timeline.h."""
    design, total = _native.design(program.config), 0.0
    if isinstance(timing, RtlTiming):
        memory = (timing.latency, timing.bus_bits, timing.bandwidth or 0)
        total = native.run_rtl(design, program.insn, memory, timeline)
    else:
        total = native.run_pynq(design, program.insn, tuple(vars(timing).values()), timeline)
    if total < 0:
        from vtasim.check import check

        raise ProgramError(f"the program never ends: {check(program).findings[0]}")
    return total
