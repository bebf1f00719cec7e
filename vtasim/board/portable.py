"""The check that a program passes before it goes to a board. It runs on the host only."""

from __future__ import annotations

import weakref

from vtasim.errors import ProgramError
from vtasim.isa import Program

_MENDED_BY_THE_DRIVER = ("leftover-token",)
_LISTED = 3
_passed: weakref.WeakSet[Program] = weakref.WeakSet()


def require_portable(program: Program) -> None:
    from vtasim.check import check

    if program in _passed:
        return
    # Only our RTL runs a program that declares extensions, and it has none of the other's limits.
    target = None if program.config.extensions else "pynq"
    faults = [f for f in check(program, target).findings if f.kind not in _MENDED_BY_THE_DRIVER]
    if faults:
        command = f"vtasim check --target {target}" if target else "vtasim check"
        heading = f"the program would go wrong on the board (`{command}` has more):"
        raise ProgramError("\n  ".join([heading, *map(str, faults[:_LISTED])]))
    _passed.add(program)
