"""From a kernel to a program, as a list of named passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from vtasim.compiler.lang.ir import Trace
from vtasim.compiler.lang.passes import rewrite, rows
from vtasim.compiler.lang.passes.allocate import Allocation, format_allocation
from vtasim.compiler.lang.passes.check import check
from vtasim.compiler.lang.passes.emit import emit
from vtasim.compiler.lang.passes.expand import Expansion, format_expansion
from vtasim.compiler.lang.printing import format_trace
from vtasim.compiler.space import capacities, require_fit
from vtasim.compiler.tokens import insert_tokens
from vtasim.isa import Program
from vtasim.isa.disassembler import disassemble


class Scheduled(NamedTuple):
    trace: Trace
    knobs: Mapping[str, int]
    #: What messages call the schedule.
    name: object


class Pass(NamedTuple):
    name: str
    run: Callable[[Any], Any]
    #: Turns its result into text.
    show: Callable[[Any], str]


def allocate(scheduled: Scheduled) -> Allocation:
    trace = scheduled.trace
    allocation = Allocation(trace, scheduled.knobs, capacities(trace.config))
    require_fit(
        trace.config, allocation.needs(), f"the schedule {scheduled.name}", "use smaller tiles"
    )
    allocation.place()
    return allocation


def _format_program(program: Program) -> str:
    return disassemble(program, data=False)


#: These do not depend on the schedule, so they run once for a kernel and a design.
TRACE_PASSES = (
    Pass("check", check, format_trace),
    Pass("work in place", rewrite.work_in_place, format_trace),
    Pass("touch before storing", rewrite.touch_before_storing, format_trace),
    Pass("find reusable loads", rewrite.find_reusable_loads, format_trace),
    Pass("line up", rows.line_up, format_trace),
    Pass("lower copies", rewrite.lower_copies, format_trace),
    Pass("spread tiny sums", rewrite.spread_tiny_sums, format_trace),
    Pass("start fresh", rewrite.start_fresh, format_trace),
    Pass("fuse lines", rows.fuse, format_trace),
)
SCHEDULE_PASSES = (
    Pass("allocate", allocate, format_allocation),
    Pass("expand", Expansion, format_expansion),
    Pass("emit", emit, _format_program),
    Pass("insert tokens", insert_tokens, _format_program),
)


def shown(passes: tuple[Pass, ...], value: Any) -> dict[str, str]:
    """The text of each pass's result."""
    texts = {}
    for each in passes:
        value = each.run(value)
        texts[each.name] = each.show(value)
    return texts


def apply(passes: tuple[Pass, ...], value: Any) -> Any:
    for each in passes:
        value = each.run(value)
    return value
