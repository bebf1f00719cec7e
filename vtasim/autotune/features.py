"""A space as a matrix, scaled so that what is learnt on one layer carries over to another."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from vtasim.compiler.space import Space

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Matrix = NDArray[np.float32]
    Rows = slice | list[int]

_MOST_FACTORS = 5


def knob_features(space: Space, names: list[str], rows: Rows) -> Matrix:
    """What these knobs alone say. Trees cannot multiply, so they are given the tiles' products."""
    ones = np.ones(len(space))
    knobs = {name: space.knobs.get(name, ones) for name in names}
    logs = {name: np.log2(np.maximum(column[rows], 0.5)) for name, column in knobs.items()}
    tiles = {name: column for name, column in logs.items() if name.startswith("tile")}
    others = [column for name, column in logs.items() if name not in tiles]
    products = (
        sum(chosen[1:], chosen[0])
        for size in range(1, min(len(tiles), _MOST_FACTORS) + 1)
        for chosen in itertools.combinations(tiles.values(), size)
    )
    shares = (column - np.log2(max(knobs[name].max(), 0.5)) for name, column in tiles.items())
    return _side_by_side(itertools.chain(others, products, shares))


def cost_features(space: Space, names: list[str], rows: Rows) -> Matrix:
    """Each closed-form cost, against that of the schedule which the closed form likes best."""
    best, zeros = np.argmin(space.costs["cycles"]), np.zeros(len(space))
    costs = (space.costs.get(name, zeros) for name in names)
    return _side_by_side(np.log1p(column[rows]) - np.log1p(column[best]) for column in costs)


def _side_by_side(columns: Iterable[NDArray[np.float64]]) -> Matrix:
    return np.ascontiguousarray(np.array([column.astype(np.float32) for column in columns]).T)
