from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Amount = Any
_Ints = NDArray[np.int64]
_Floats = NDArray[np.float64]

class Formula:
    """Arithmetic and comparisons give further formulas. `&` and `|` are for truth values."""

class Sheet:
    def input(self) -> _Amount: ...
    def number(self, amount: _Amount, /) -> int:
        """What `evaluate` knows the amount by."""
    def digest(self, amounts: Iterable[_Amount], /) -> _Amount:
        """A 64-bit hash of the amounts, for `first_of_each`."""
    def evaluate(
        self,
        wanted: Sequence[int],
        fixed: Sequence[float],
        rows: _Ints,
        columns: _Ints,
        results: _Floats,
        /,
    ) -> None:
        """`rows` and `columns` have a line for each input. `results` is `[wanted, row, column]`."""

def least(a: _Amount, b: _Amount, /) -> _Amount: ...
def most(a: _Amount, b: _Amount, /) -> _Amount: ...
def where(condition: _Amount, chosen: _Amount, otherwise: _Amount, /) -> _Amount: ...
def product(amounts: Iterable[_Amount], /) -> _Amount: ...
def first_of_each(digests: _Floats, chosen: _Floats, /) -> bytes: ...
