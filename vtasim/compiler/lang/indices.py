"""How a kernel says where it is: splits, spans, and indices made of them."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vtasim.compiler.errors import KernelError

#: A whole number that is fixed, or the name of the knob that chooses it.
Choice = int | str
#: A number for one schedule, an array with an entry for each row of a table, or a formula.
Amount = Any

#: For `isinstance`. Asking the abstract class is slow, so `int` comes first.
WHOLE_NUMBER = (int, numbers.Integral)


def plus_times(total: Amount, amount: Amount, factor: int) -> Amount:
    """`total + amount * factor`, with no pass over an array that would change nothing."""
    if factor != 1:
        amount = amount * factor
    if type(amount) is int and not amount:
        return total
    return amount if type(total) is int and not total else total + amount


@dataclass(frozen=True)
class Split:
    """An axis of `extent` positions, cut into tiles for a loop to visit."""

    extent: int
    tile: Choice
    threads: Choice


class Index:
    """A constant plus whole multiples of spans, such as `h * 2 + kh - 1`."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: tuple[tuple[Span, int], ...] = (), constant: int = 0) -> None:
        self.terms, self.constant = terms, constant

    @staticmethod
    def of(value: object) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, WHOLE_NUMBER):
            return Index((), int(value))
        if isinstance(value, Split):
            raise KernelError("a split is not an index; use the span that k.loop gives for it")
        raise KernelError(
            f"{value!r} is not an index; use spans and whole numbers, "
            "and k.span(extent) for a whole axis"
        )

    @property
    def spans(self) -> list[Span]:
        return [span for span, _ in self.terms]

    @property
    def is_contiguous(self) -> bool:
        """Whether it names one position, or a run of them, each once."""
        return not self.terms or (len(self.terms) == 1 and self.terms[0][1] == 1)

    @property
    def lowest(self) -> int:
        """The least value that it takes anywhere in the kernel."""
        return self.constant + sum([factor * span.first for span, factor in self.terms])

    @property
    def highest(self) -> int:
        return self.constant + sum([factor * span.last for span, factor in self.terms])

    def start(self, start_of: Callable[[Span], Amount]) -> Amount:
        """Its first position, given that of each span."""
        total = self.constant
        for span, factor in self.terms:
            total = plus_times(total, start_of(span), factor)
        return total

    def length(self, size_of: Callable[[Span], Amount]) -> Amount:
        """The positions from its first to its last, given the size of each span."""
        if len(self.terms) == 1 and self.terms[0][1] == 1:
            return size_of(self.terms[0][0])
        reach: Amount = 0
        for span, factor in self.terms:
            reach = reach + factor * (size_of(span) - 1)
        return 1 + reach

    def __add__(self, other: Index | int) -> Index:
        other, terms = Index.of(other), dict(self.terms)
        for span, factor in other.terms:
            terms[span] = terms.get(span, 0) + factor
        return Index(tuple(terms.items()), self.constant + other.constant)

    def __mul__(self, factor: int) -> Index:
        if not isinstance(factor, numbers.Integral) or factor < 0:
            raise KernelError(f"a span can be multiplied by a whole number from 0 up, not {factor}")
        terms = tuple((span, old * int(factor)) for span, old in self.terms if factor)
        return Index(terms, self.constant * int(factor))

    def __sub__(self, number: int) -> Index:
        if isinstance(number, Index):
            raise KernelError("an index cannot run backwards; subtract only whole numbers")
        return self + -number

    def __rsub__(self, number: int) -> Index:
        raise KernelError("an index cannot run backwards; reverse the array before the run")

    def __divmod__(self, base: int) -> tuple[Index, Index]:
        """For a store only: sends each position of a span to a place of its own."""
        moving = [(span, factor) for span, factor in self.terms if span.first or span.last]
        if self.constant or len(moving) > 1 or any(factor != 1 for _, factor in moving):
            raise KernelError(f"divmod takes one span, not {self}; divide first, and then add")
        if not isinstance(base, numbers.Integral) or base < 1:
            raise KernelError(f"divmod of a span needs a whole number from 1 up, not {base}")
        return moving[0][0].digits(int(base)) if moving else (Index(), Index())

    __radd__ = __add__
    __rmul__ = __mul__

    def __bool__(self) -> bool:
        raise KernelError(
            f"{self} has no one value to test: a kernel's loop body is traced once for all tiles"
        )

    def __eq__(self, other: object) -> bool:
        if isinstance(other, numbers.Number):
            bool(self)  # `if i == 0` would otherwise be false in silence.
        return self is other

    __hash__ = object.__hash__

    def __str__(self) -> str:
        parts = [span.name if by == 1 else f"{span.name} * {by}" for span, by in self.terms]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts).replace("+ -", "- ")


class Span(Index):
    """The run of positions that the current tile takes on one axis. It names an axis of a tile.

    Over the whole kernel its positions go from `first` to `last`.
    """

    __slots__ = ("extent", "first", "last", "loop_spans", "name", "split")

    def __init__(self, name: str, first: int, last: int, split: Split | None = None) -> None:
        super().__init__(((self, 1),))
        self.name, self.first, self.last = name, first, last
        #: None unless a loop visits it.
        self.split, self.extent = split, last - first + 1
        #: The spans of the loops that move it.
        self.loop_spans = frozenset([self] if split else [])

    @property
    def is_single(self) -> bool:
        """Whether every tile has one position of it, under any schedule."""
        return self.extent == 1 or (self.split is not None and self.split.tile == 1)

    @property
    def is_held_whole(self) -> bool:
        """Whether every tile has all its positions, under any schedule."""
        splits = (span.split for span in self.loop_spans if span.split and span.extent > 1)
        return all(isinstance(split.tile, int) and split.tile >= split.extent for split in splits)

    def digits(self, base: int) -> tuple[Digit, Digit]:
        return Digit(self, base, None), Digit(self, 1, base)


class Cover(Span):
    """Every position from the first to the last that an index reaches in the current tile."""

    __slots__ = ("index",)

    def __init__(self, index: Index) -> None:
        super().__init__(f"({index})", index.lowest, index.highest)
        self.index = index
        self.loop_spans = frozenset().union(*(span.loop_spans for span in index.spans))

    @property
    def is_single(self) -> bool:
        return all(span.is_single for span in self.index.spans)


class Digit(Span):
    """`whole // divisor % modulus`, from `divmod(span, base)`. Only a store can use it."""

    __slots__ = ("divisor", "modulus", "whole")

    def __init__(self, whole: Span, divisor: int, modulus: int | None) -> None:
        name = whole.name + (f" // {divisor}" if divisor > 1 else "")
        name += f" % {modulus}" if modulus else ""
        super().__init__(f"({name})", 0, modulus - 1 if modulus else whole.last // divisor)
        self.whole, self.divisor, self.modulus = whole, divisor, modulus
        self.loop_spans = whole.loop_spans

    def value(self, position: Amount) -> Amount:
        quotient = position // self.divisor
        return quotient % self.modulus if self.modulus else quotient

    def digits(self, base: int) -> tuple[Digit, Digit]:
        if self.modulus:
            raise KernelError("a remainder cannot be divided again; divide the quotient instead")
        return Digit(self.whole, self.divisor * base, None), Digit(self.whole, self.divisor, base)
