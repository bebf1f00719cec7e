"""What knobs make of a kernel's loops. Knobs may be numbers, or formulas for any schedule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from vtasim._native import formulas
from vtasim.compiler.lang.indices import Amount, Choice, Cover, Span
from vtasim.compiler.lang.ir import Loop
from vtasim.compiler.space import ceil_div

#: `min`, `max`, a choice and `math.prod`, for numbers and formulas alike.
least, most, where, product = formulas.least, formulas.most, formulas.where, formulas.product


class Axis(NamedTuple):
    """A loop's span. A group is the tiles, one for each thread, that take turns."""

    tile: Amount
    count: Amount
    threads: Amount
    groups: Amount
    #: Its place among all the axes around it, from 0 for the outermost.
    rank: Amount


class Tiling:
    def __init__(self, loops: Iterable[tuple[Loop, int]], knobs: Mapping[str, Amount]) -> None:
        """Each loop comes with the number of axes around it."""
        self.knobs = knobs
        self.axes: dict[Span, Axis] = {}
        for loop, outer in loops:
            for span, ranks in zip(loop.spans, loop.ranks, strict=True):
                assert span.split
                tile = least(self.value(span.split.tile), span.extent) if span.extent > 1 else 1
                count = ceil_div(span.extent, tile)
                threads = self.value(span.split.threads) if span.extent > 1 else 1
                if span.split.threads != 1:
                    threads = least(threads, count)
                groups = count if span.split.threads == 1 else ceil_div(count, threads)
                rank = _picked(ranks, self.value(loop.order))
                self.axes[span] = Axis(tile, count, threads, groups, outer + rank)

    def value(self, choice: Choice) -> Amount:
        return self.knobs[choice] if isinstance(choice, str) else choice

    def size(self, span: Span) -> Amount:
        """In a whole tile; the last tile of an axis can be smaller."""
        if isinstance(span, Cover):
            return span.index.length(self.size)
        return self.axes[span].tile if span.split else span.extent

    def mean_size(self, span: Span) -> Amount:
        if isinstance(span, Cover):
            return span.index.length(self.mean_size)
        return span.extent / self.axes[span].count if span.split else span.extent


def _picked(options: list[int], place: Amount) -> Amount:
    if isinstance(place, int):
        return options[place]
    return sum(((place == at) * (n - options[0]) for at, n in enumerate(options) if at), options[0])
