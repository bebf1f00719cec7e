"""A digest of what a kernel does, by which logs, caches and workers notice an edit.

It is taken from the trace, so it covers every helper that the kernel calls, and no comment, line
number or Python variable's name. Logs store it: `tests/formats/` holds its value for one kernel.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator

from vtasim.compiler.errors import KernelError
from vtasim.compiler.lang.definition import Kernel, forget_lowered
from vtasim.compiler.lang.ir import Alu, Trace
from vtasim.compiler.lang.printing import format_trace
from vtasim.compiler.lang.tracer import trace
from vtasim.compiler.operator import Operator
from vtasim.errors import VtaError
from vtasim.isa import Config
from vtasim.isa.alu import digest

_DIGITS = 16
#: The fingerprint on a design that the kernel cannot be traced for.
_UNTRACEABLE = "none"


@functools.lru_cache(maxsize=4096)
def fingerprint(operator: Operator, config: Config) -> str:
    """For an operator that is no `Kernel`, its default program stands in for the trace."""
    try:
        if isinstance(operator, Kernel):
            body = "\n".join(_facts(trace(operator, config))).encode()
        else:
            body = operator.compile(config).insn.tobytes()
    except VtaError:
        return _UNTRACEABLE
    return hashlib.sha256(body).hexdigest()[:_DIGITS]


def require_unedited(operator: Operator, config: Config, expected: str) -> None:
    """For a worker, whose copy of the kernel must be the one that its job began with."""
    if fingerprint(operator, config) != expected:
        raise KernelError(edited_on_worker(operator.kind))


def edited_on_worker(kind: str) -> str:
    return (
        f"a worker has another version of the kernel {kind}, or of a helper that it imports; "
        "copy the files to its machine, restart it if it preloads them, and run the job again"
    )


def is_built_in(operator: Operator) -> bool:
    return type(operator).__module__.startswith("vtasim.")


def forget_traces() -> None:
    """A job begins with this, since a notebook may have redefined a helper of a traced kernel."""
    forget_lowered()
    fingerprint.cache_clear()


def _facts(traced: Trace) -> Iterator[str]:
    """Its text, and then what that leaves out."""
    yield format_trace(traced)
    for array in traced.arrays.values():
        data = "" if array.data is None else array.data.tobytes().hex()
        yield f"{array.memory.name} {array.within} {data}"
    for loop, _ in traced.loops:
        yield str([len(unit) for unit in loop.units])
    for statement, _ in traced.sites():
        if isinstance(statement, Alu) and statement.op.row.extension:
            yield digest(statement.op)
        for ref in statement.refs:
            spans = [(span.first, span.last) for span in ref.spans]
            yield f"{[*map(str, ref.tile.dims)]} {ref.tile.pinned} {spans}"
