"""A trace as text that reads like the kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vtasim.compiler.lang.indices import Index, Span
from vtasim.compiler.lang.ir import (
    Alu,
    Assign,
    Clear,
    LineShape,
    Load,
    Loop,
    MapLines,
    Pad,
    Product,
    ReduceLines,
    Ref,
    Slice,
    Statement,
    Store,
    Trace,
)
from vtasim.isa import Opcode

_PRODUCTS = {
    Opcode.GEMM: "{} @ {}.T",
    Opcode.SCALE: "{} * {}",
    Opcode.DEPTHWISE: "{}.depthwise({})",
}


def format_trace(trace: Trace) -> str:
    tensors = [
        f"{array.name}: {array.tensor.dtype}{list(array.tensor.shape)} as {array.tensor.layout}"
        for array in trace.arrays.values()
    ]
    return "\n".join([*tensors, *_lines(trace.body)])


def format_statement(statement: Statement) -> str:
    target, tile = _ref(statement.target), statement.target.tile
    plain = {"buffers": 1, "keep": 0, "gather": 0, "whole": False}
    options = [f"{n}={getattr(tile, n)}" for n, usual in plain.items() if getattr(tile, n) != usual]

    def made(*arguments: str) -> str:
        return f"{target} = {tile.memory.name.lower()}({', '.join([*arguments, *options])})"

    match statement:
        case Load(source=source, transposed=transposed):
            options += ["transposed=True"] * transposed
            return made(_slice(source), *([f"pad={source.pad}"] if source.pad else []))
        case Store(destination=destination, records=records, table=table, byte=byte):
            if records:
                target += f".requantise({_ref(records)}{'' if byte is None else f', byte={byte}'})"
            if table:
                target += f".lookup({_ref(table)})"
            return f"{_slice(destination)} = {target}"
        case Clear() if tile.freshened_by:
            return made("0, by its first product")
        case Clear():
            return made("0, once for each slot" if tile.inherits else "0")
        case Assign(source=original):
            return made(_ref(original))
        case Alu(op=op, operand=operand):
            return f"{target} {op.row.symbol or op.name.lower()}= {_operand(operand)}"
        case Product(inp=inp, wgt=wgt, opcode=opcode):
            return f"{target} += {_PRODUCTS[opcode].format(_ref(inp), _ref(wgt))}"
        case Pad(span=span, extent=extent, value=value):
            return f"{target} = {_operand(value)} where {span.name} is not in range({extent})"
        case MapLines(shape=shape):
            return f"{target}{_along(shape)}{_map(statement)}"
        case ReduceLines(source=lines, shape=shape, reduce=reduce, mapped=mapped):
            start = f"start={tile.name}" if statement.accumulate else ""
            steps = (
                f"{_along(shape)}{_map(mapped) if mapped else ''}.{reduce.name.lower()}({start})"
            )
            return made(_ref(lines) + steps)
    return f"{target} += its spare copies, if it is tiny"


def _along(shape: LineShape) -> str:
    lanes = [f"lanes={shape.lanes}"] if shape.lanes else []
    return f".along({', '.join([*(span.name for span in shape.along), *lanes])})"


def _map(step: MapLines) -> str:
    operand = f" {'-' if step.negate else '+'} {_ref(step.operand)}" if step.operand else ""
    settings = {
        "table": step.table and _ref(step.table),
        "segment_bits": step.segment_bits,
        "shift": step.shift,
    }
    rest = "".join(f", {name}={value}" for name, value in settings.items() if value)
    return f".{step.map.name.lower()}({step.imm}{operand}{rest})"


def _lines(body: Sequence[Statement | Loop]) -> Iterator[str]:
    for item in body:
        if isinstance(item, Loop):
            names = ", ".join(span.name for span in item.spans)
            splits = ", ".join(map(_split, item.spans))
            yield f"for {names} in {splits}" + (f", order={item.order}:" if item.order else ":")
            yield from (f"    {line}" for line in _lines(item.body))
        else:
            yield format_statement(item)


def _split(span: Span) -> str:
    assert span.split
    threads = f" x {span.split.threads}" if span.split.threads != 1 else ""
    return f"{span.extent} by {span.split.tile}{threads}"


def _indexed(name: str, indices: Sequence[Index]) -> str:
    return f"{name}[{', '.join(map(str, indices))}]"


def _ref(ref: Ref) -> str:
    return _indexed(ref.tile.name, ref.indices) if ref.spans else ref.tile.name


def _operand(operand: Ref | int) -> str:
    return _ref(operand) if isinstance(operand, Ref) else str(operand)


def _slice(part: Slice) -> str:
    return _indexed(part.array.name, part.indices)
