"""Grouping the rows of a table, so that work is done once for each distinct row."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = slice | NDArray[np.int64]


def classes(*columns: Any) -> Iterator[tuple[tuple[int, ...], Rows]]:
    """Each distinct row of these numbers or equal-length arrays, and an index of where it is."""
    code: Any = None
    for column in columns:
        if np.ndim(column):
            if not len(column):
                return
            low, high = column[column.argmin()], column[column.argmax()]
            if low != high:
                code = column - low if code is None else code * (high - low + 1) + (column - low)

    def row(at: int) -> tuple[int, ...]:
        return tuple(int(column[at] if np.ndim(column) else column) for column in columns)

    if code is None:
        yield row(0), slice(None)
        return
    order = np.argsort(code.astype(np.min_scalar_type(code.max())), kind="stable")
    ordered = code[order]
    edges = np.concatenate(([True], ordered[1:] != ordered[:-1], [True])).nonzero()[0]
    for start, stop in itertools.pairwise(edges.tolist()):
        yield row(order[start]), order[start:stop]
