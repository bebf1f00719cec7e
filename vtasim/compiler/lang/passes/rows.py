"""Brings the maps and reductions of lines down to ROWS instructions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vtasim.compiler.emitter import Emitter
from vtasim.compiler.lang.indices import Span
from vtasim.compiler.lang.ir import (
    Assign,
    LineShape,
    Load,
    Loop,
    MapLines,
    ReduceLines,
    Ref,
    Site,
    Statement,
    Tile,
    Trace,
)
from vtasim.compiler.lang.lines import lies_in_order
from vtasim.compiler.lang.passes.places import Places
from vtasim.isa import Memory, Opcode
from vtasim.isa.table import RowMap, RowReduce


def line_up(trace: Trace) -> Trace:
    """ROWS has no strides, so what it reads is copied unless it lies in order, and apart."""
    for site in _sites(trace):
        match site.statement:
            case MapLines(target=target, shape=shape, operand=Ref() as operand):
                spans = shape.across if operand.spans else ()
                if operand.tile is target.tile or not lies_in_order(operand, spans):
                    _read_a_copy(trace, site, "operand", spans)
            case ReduceLines(source=source, shape=shape) if not lies_in_order(source, shape.spans):
                _read_a_copy(trace, site, "source", source.spans)
    return trace


def _sites(trace: Trace) -> list[Site]:
    return trace.sites() if "rows" in trace.config.extensions else []


def _read_a_copy(trace: Trace, site: Site, field: str, spans: Sequence[Span]) -> None:
    statement, body = site.statement, trace.body_of(site.loops)
    original, dims, place = getattr(statement, field), tuple(spans), body.index(statement)
    copy = Ref(Tile(f"{original.tile.name}_in_order", Memory.ACC, dims, site.loops), dims)
    changes: dict[str, Any] = {field: copy}
    body[place : place + 1] = Assign(statement.line, copy, original), replace(statement, **changes)


def fuse(trace: Trace) -> Trace:
    """A map waits for the reduction that next reads its lines, and the two are one instruction."""
    for reduction, loops in _sites(trace):
        if isinstance(reduction, ReduceLines):
            body = trace.body_of(loops)
            place = body.index(reduction)
            if mapped := _map_before(reduction, body[:place]):
                body[place] = replace(reduction, mapped=mapped)
                body.remove(mapped)
    return trace


def _map_before(reduction: ReduceLines, earlier: list[Statement | Loop]) -> MapLines | None:
    changed = {reduction.target.tile}
    for item in reversed(earlier):
        # TABLE holds one table, so no curve can wait until after the next is loaded.
        if isinstance(item, Loop) or (isinstance(item, Load) and _is_table(item.target)):
            break
        if any(ref.tile is reduction.source.tile for ref in item.refs):
            if isinstance(item, MapLines) and changed.isdisjoint(r.tile for r in item.operands):
                return item if _go_together(item, reduction) else None
            break
        changed.add(item.target.tile)
        if isinstance(item, ReduceLines) and item.mapped:
            changed.add(item.source.tile)
    return None


def _is_table(ref: Ref) -> bool:
    return ref.tile.memory == Memory.TABLE


def _go_together(mapped: MapLines, reduction: ReduceLines) -> bool:
    if reduction.reduce == RowReduce.LENGTH and mapped.map != RowMap.ADD:
        return False  # Both need the multipliers.
    if mapped.target.tile is not reduction.source.tile:
        return False
    return mapped.shape == reduction.shape or (mapped.ignores_lines and not reduction.shape.lanes)


def map_of(statement: MapLines | ReduceLines) -> MapLines | None:
    return statement.mapped if isinstance(statement, ReduceLines) else statement


def lines_of(statement: MapLines | ReduceLines) -> LineShape:
    """The lines that its instructions have. One long line is quickest, where it will do."""
    if isinstance(statement, MapLines) and statement.ignores_lines:
        return LineShape((), statement.shape.spans, ())
    return statement.shape


def emit_rows(emitter: Emitter, statement: MapLines | ReduceLines, at: Places) -> None:
    """One instruction, unless the tile has spans on both sides of its lines."""
    shape = lines_of(statement)
    before, length, after = (
        math.prod(map(at.size, spans)) for spans in (shape.before, shape.along, shape.after)
    )
    count, lines = (before, after) if after > 1 else (1, before)
    fixed = {"lines": lines, "length": length, "lanes": shape.lanes, "interleaved": int(after > 1)}
    #: For each field that is an address, its tile and how far each instruction moves it on.
    places: dict[str, tuple[Ref, int]]
    if isinstance(statement, ReduceLines):
        fixed |= {"reduce": statement.reduce, "accumulate": statement.accumulate}
        places = {"base": (statement.source, lines * length), "result": (statement.target, lines)}
    else:
        places = {"base": (statement.target, lines * length)}
    if mapped := map_of(statement):
        copied = "map", "source", "negate", "shift", "segment_bits", "imm"
        fixed |= {name: getattr(mapped, name) for name in copied}
        if operand := mapped.operand:
            places["operand"] = operand, lines if operand.spans else 0
    for number in range(count):
        moved = {name: at.address(ref) + number * step for name, (ref, step) in places.items()}
        emitter.plain(Opcode.ROWS, fixed, at.when, moved)
