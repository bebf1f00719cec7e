"""How long our RTL takes over a ROWS. `header.py` writes the numbers out for the timing model."""

from __future__ import annotations

from typing import Any

from vtasim.isa.table import Design, RowMap, RowReduce, RowSource

#: The cycles from reading an element to writing it, and those that a reduction adds to that.
MAP_STAGES = {RowMap.KEEP: 3, RowMap.ADD: 3, RowMap.MULTIPLY: 6, RowMap.GROW: 6, RowMap.CURVE: 6}
REDUCE_STAGES = {
    RowReduce.NONE: 0,
    RowReduce.SUM: 3,
    RowReduce.MAX: 3,
    RowReduce.PEAK: 4,
    RowReduce.LENGTH: 5,
}
#: A reduction also passes a tree over the lanes, this many levels in a cycle.
TREE_LEVELS_PER_STAGE = 2


def row_cycles(
    design: Design,
    lines: Any,
    length: Any,
    map: RowMap,
    reduce: RowReduce = RowReduce.NONE,
    source: RowSource = RowSource.NONE,
    accumulate: bool = False,
) -> Any:
    """From the start of a ROWS that has elements, until its tokens and the next instruction.

    It starts only once the compute pipeline is empty. `lines` and `length` are only added and
    multiplied, so they may be arrays or symbols.
    """
    maps, reduces = map != RowMap.KEEP, reduce != RowReduce.NONE
    # The accumulator has one port to read and one to write, which operands and results need too.
    before_first = maps and source != RowSource.NONE
    before_each = reduces and bool(accumulate)
    between = maps and (source == RowSource.EACH or (reduces and not accumulate))
    tree = -(-design.log_block // TREE_LEVELS_PER_STAGE) if reduces else 0
    fixed = 1 + MAP_STAGES[map] + REDUCE_STAGES[reduce] + tree
    return lines * (length + (before_each + between)) + (fixed + before_first - between)
