"""Refuses a kernel whose result would change with its schedule."""

from __future__ import annotations

import math
from collections import defaultdict

from vtasim.compiler.errors import KernelError
from vtasim.compiler.lang.indices import Index, Span
from vtasim.compiler.lang.ir import (
    Alu,
    Assign,
    Loop,
    MapLines,
    Product,
    ReduceLines,
    Site,
    Slice,
    Statement,
    Store,
    Tile,
    Trace,
    spans_of,
)
from vtasim.isa import AluOp


def check(trace: Trace) -> Trace:
    """A loop that a knob can cut, reorder or interleave may only reduce into an outer tile."""
    updates: dict[tuple[Loop, Tile], list[Statement]] = defaultdict(list)
    sites = trace.sites()
    for statement, loops in sites:
        depth = len(statement.target.tile.loops)
        if isinstance(statement, MapLines):
            for loop in filter(_is_free, loops[depth:]):
                raise _only_reductions(loop, statement)
        elif not isinstance(statement, Store):
            if statement.operands or len(loops) > depth:
                _check_reduction(statement, spans_of(loops[:depth]), spans_of(loops[depth:]))
            for loop in filter(_is_free, loops[depth:]):
                updates[loop, statement.target.tile].append(statement)
    for (loop, _), statements in updates.items():
        for statement in statements:
            if not _op(statement).row.reduces or _op(statement) != _op(statements[0]):
                raise _only_reductions(loop, statement)
    for statement, loops in sites:
        read = statement.refs if isinstance(statement, Store) else statement.operands
        if any((loop, ref.tile) in updates for loop in loops for ref in read):
            raise KernelError(
                "this reads a tile that its loop is still changing, so the result would change "
                "with the schedule; move this line after that loop",
                statement.line,
            )
    _check_stores([site for site in sites if isinstance(site.statement, Store)])
    _check_results_are_used(sites)
    _check_stray_lanes(sites)
    return trace


def _only_reductions(loop: Loop, statement: Statement) -> KernelError:
    return KernelError(
        f"the result would change with the schedule of the loop at line "
        f"{loop.line.number}, which can only sum into this tile, or only maximise it, "
        "or only make one other kind of reduction; move this line out of that loop",
        statement.line,
    )


def _check_stores(sites: list[Site]) -> None:
    """Were a place stored twice, the schedule would decide which value stays."""
    seen: dict[Loop, list[Slice]] = defaultdict(list)
    for store, loops in sites:
        assert isinstance(store, Store)
        place, free = store.destination, [loop for loop in loops if _is_free(loop)]
        placed = {moving for span in place.spans for moving in span.loop_spans}
        repeats = any(span.extent > 1 and span not in placed for span in spans_of(tuple(free)))
        if repeats or any(map(_repeats, place.indices)):
            raise KernelError(
                "this stores to some places more than once; give each span a place of its own in "
                "the output, or reduce over it with +=",
                store.line,
            )
        if free and any(_may_meet(place, other) for other in seen[free[0]]):
            raise KernelError(
                "this may store where an earlier line in its loop does, so the result would change "
                "with the schedule; give each store its own part of the output",
                store.line,
            )
        if free:
            seen[free[0]].append(place)


def _repeats(index: Index) -> bool:
    reach = 0
    for span, factor in sorted(index.terms, key=lambda term: term[1]):
        if span.extent > 1 and factor <= reach:
            return True
        reach += factor * (span.extent - 1)
    return False


def _may_meet(one: Slice, other: Slice) -> bool:
    if one.array is not other.array:
        return False
    for a, b in zip(one.indices, other.indices, strict=True):
        step = math.gcd(*(factor for span, factor in a.terms + b.terms if span.extent > 1))
        if a.highest < b.lowest or b.highest < a.lowest or (a.lowest - b.lowest) % (step or 1):
            return False
    return True


def _check_stray_lanes(sites: list[Site]) -> None:
    """Loaded from DRAM, a tensor's padding is zero. Inlined, it is whatever was computed there."""
    stray = {site.statement.target.tile for site in sites}
    stray = {tile for tile in stray if tile.has_stray_lanes}
    for statement, _ in sites if stray else []:
        if isinstance(statement, MapLines | ReduceLines) and statement.shape.lanes:
            stray.discard(statement.target.tile)
        elif isinstance(statement, ReduceLines) and statement.source.tile in stray:
            raise KernelError(
                "this line takes in the lanes that pad an inlined kernel's output, which are not "
                "zero; give along() a length=, or join the two kernels with link()",
                statement.line,
            )
        elif any(ref.tile in stray for ref in statement.operands):
            stray.add(statement.target.tile)


def _check_results_are_used(sites: list[Site]) -> None:
    read = {ref.tile for statement, _ in sites for ref in statement.operands}
    read |= {statement.target.tile for statement, _ in sites if isinstance(statement, Store)}
    for statement, _ in sites:
        if isinstance(statement, Assign | ReduceLines) and statement.target.tile not in read:
            raise KernelError(
                "this makes a new tile that nothing uses; assign it, as in total = total.clip(...)",
                statement.line,
            )


def _check_reduction(statement: Statement, outside: list[Span], inside: list[Span]) -> None:
    """`outside` are the spans of the loops around the target tile, and `inside` those within."""
    own = {s for span in statement.target.spans for s in span.loop_spans}
    reduced = {s for span in statement.reduced_spans() for s in span.loop_spans}
    for span in outside:
        if span in reduced and span not in own and _has_knob(span):
            raise KernelError(
                f"this reduces over one tile of {span.name} only, so the result would change with "
                f"the tile's size; give the target that span, or make it outside that loop",
                statement.line,
            )
    for span in inside:
        if span not in reduced and _has_knob(span) and _counts_repeats(op := _op(statement)):
            verb = "adds" if op == AluOp.ADD else f"applies {op.name} to"
            raise KernelError(
                f"this {verb} the same values once for each tile of {span.name}, so the result "
                "would change with the tile's size; move this line out of that loop",
                statement.line,
            )


def _counts_repeats(op: AluOp) -> bool:
    """An operation that does not reduce is refused in such a loop anyway."""
    return op.row.reduces and op not in (AluOp.MIN, AluOp.MAX)


def _has_knob(span: Span) -> bool:
    return span.split is not None and isinstance(span.split.tile, str)


def _is_free(loop: Loop) -> bool:
    threaded = any(span.split and span.split.threads != 1 for span in loop.spans)
    return threaded or isinstance(loop.order, str) or any(map(_has_knob, loop.spans))


def _op(statement: Statement) -> AluOp:
    assert isinstance(statement, Alu | Product)  # Nothing else changes a tile that is made.
    return statement.op if isinstance(statement, Alu) else AluOp.ADD
