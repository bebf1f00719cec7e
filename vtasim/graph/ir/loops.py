"""A scan, spelt out as a loop of plain nodes. The reference and the executable both run this."""

from dataclasses import replace
from typing import NamedTuple

from vtasim.graph import ir


class Unrolled(NamedTuple):
    """`start` gives the loop's `length`, and the first values of the scan's outputs. `body` reads
    the number of its `turn`, and writes those outputs again. `own` has the tensors within."""

    start: ir.Node
    body: list[ir.Node]
    length: str
    turn: str
    own: dict[str, ir.Value]


def unrolled(scan: ir.Scan, shares: ir.Shape, state: ir.Shape, names: ir.Names) -> Unrolled:
    """`shares` is the shape of its first input, and `state` that of one hidden state."""
    gates, lengths, *first, weights = scan.inputs
    carried = scan.outputs[: 1 + len(first)]
    number, hidden = ir.Value((), "int64"), ir.Value(state, "float32")
    sums = ir.Value(shares[1:], "float32")
    values = {"count": number, "index": number, "sums": sums, "kept": hidden, "again": sums}
    own = {names.unused(f"{scan.output}.{name}"): value for name, value in values.items()}
    count, index, recurrent, kept, again = own

    def host(stage: ir.Stage, *inputs: str, to: tuple[str, ...]) -> ir.Node:
        node = ir.Host(ir.Gates(scan.cell, stage)).standing_for(scan)
        return replace(node, inputs=inputs, outputs=to)

    def product(x: str, result: str) -> ir.Node:
        return replace(scan.product.standing_for(scan), inputs=(x,), outputs=(result,))

    body, products = [product(carried[1], recurrent)], [recurrent]
    if scan.cell.kind == "GRU" and not scan.cell.linear_before_reset:
        body.append(host("reset", index, gates, carried[1], weights, recurrent, to=(kept,)))
        body.append(product(kept, again))
        products.append(again)
    body.append(host("step", index, gates, lengths, *carried, weights, *products, to=carried))
    start = host("start", gates, lengths, *first, to=(count, *carried))
    return Unrolled(start, body, count, index, own)
