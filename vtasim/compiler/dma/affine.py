"""Affine indices and conditions, written with Python's operators."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vtasim.compiler.errors import CopyError


@dataclass(frozen=True)
class Affine:
    """A constant plus whole multiples of named variables."""

    terms: tuple[tuple[str, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(value: Affine | int) -> Affine:
        return value if isinstance(value, Affine) else Affine((), operator.index(value))

    def coefficient(self, name: str) -> int:
        return dict(self.terms).get(name, 0)

    def at(self, values: Mapping[str, Any]) -> Any:
        """The value for numbers or arrays. Variables that are left out count as zero."""
        total = self.constant
        for name, factor in self.terms:
            if name in values:
                total = total + (values[name] if factor == 1 else factor * values[name])
        return total

    def __add__(self, other: Affine | int) -> Affine:
        if not isinstance(other, Affine):
            return Affine(self.terms, self.constant + operator.index(other))
        terms = dict(self.terms)
        for name, factor in other.terms:
            terms[name] = terms.get(name, 0) + factor
        return Affine(tuple(t for t in terms.items() if t[1]), self.constant + other.constant)

    def __mul__(self, factor: int) -> Affine:
        if isinstance(factor, Affine):
            raise CopyError(f"({self}) * ({factor}) is not affine; multiply by numbers only")
        factor = operator.index(factor)
        if factor == 1:
            return self
        terms = tuple((name, value * factor) for name, value in self.terms if factor)
        return Affine(terms, self.constant * factor)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Affine:
        return self * -1

    def __sub__(self, other: Affine | int) -> Affine:
        return self + -Affine.of(other)

    def __rsub__(self, other: int) -> Affine:
        return -self + other

    def __ge__(self, other: Affine | int) -> Condition:
        return Condition(self - other)

    def __gt__(self, other: Affine | int) -> Condition:
        return Condition(self - other - 1)

    def __le__(self, other: Affine | int) -> Condition:
        return Condition(-self + other)

    def __lt__(self, other: Affine | int) -> Condition:
        return Condition(-self + other - 1)

    def __str__(self) -> str:
        parts = [f"{factor} * {name}" if factor != 1 else name for name, factor in self.terms]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts).replace("+ -1 * ", "- ").replace("+ -", "- ")


@dataclass(frozen=True)
class Condition:
    """Holds where `margin` is not negative."""

    margin: Affine

    def __bool__(self) -> bool:
        raise CopyError(f"'{self}' cannot be chained or joined with and/or; list each condition")

    def __str__(self) -> str:
        terms, constant = Affine(self.margin.terms), self.margin.constant
        if terms.terms and terms.terms[0][1] < 0:
            return f"{-terms} < {constant + 1}"
        return f"{terms} >= {-constant}"


def variables(names: str) -> tuple[Affine, ...]:
    """One variable for each word: `row, column = variables("row column")`."""
    return tuple(Affine(((name, 1),)) for name in names.split())


#: The lane within an element, from 0 to the block size. Only pad conditions may use it.
LANE = variables("lane")[0]
