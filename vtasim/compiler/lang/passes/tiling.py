"""What knobs make of a kernel's loops. Knobs may be numbers, or arrays for many schedules."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from vtasim.compiler.lang.indices import Amount, Choice, Cover, Span
from vtasim.compiler.lang.ir import Loop
from vtasim.compiler.space import ceil_div


def least(a: Amount, b: Amount) -> Amount:
    """`np.minimum`, but quick for one schedule, whose amounts then stay Python's integers."""
    return np.minimum(a, b) if _is_many(a) or _is_many(b) else min(a, b)


def most(a: Amount, b: Amount) -> Amount:
    return np.maximum(a, b) if _is_many(a) or _is_many(b) else max(a, b)


def where(condition: Amount, chosen: Amount, otherwise: Amount) -> Amount:
    if _is_many(condition):
        return np.where(condition, chosen, otherwise)
    return chosen if condition else otherwise


def product(amounts: Iterable[Amount]) -> Amount:
    """Small arrays are multiplied first, and ones not at all."""
    factors = [amount for amount in amounts if _is_many(amount) or amount != 1]
    factors.sort(key=lambda amount: amount.size if _is_many(amount) else 0)
    return math.prod(factors[1:], start=factors[0]) if factors else 1


def _is_many(amount: Amount) -> bool:
    return type(amount) is np.ndarray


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
                order = self.value(loop.order)
                rank = np.array(ranks)[order] if _is_many(order) else ranks[order]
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
