"""A space as a matrix, scaled so that what is learnt on one layer carries over to another."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np

from vtasim.compiler.space import Space

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Matrix = NDArray[np.float32]

_MOST_FACTORS = 5


def knob_features(space: Space, names: list[str]) -> Matrix:
    """What these knobs alone say. Trees cannot multiply, so they are given the tiles' products."""
    logs = {
        name: np.log2(np.maximum(space.knobs.get(name, np.ones(len(space))), 0.5)) for name in names
    }
    tiles = [column for name, column in logs.items() if name.startswith("tile")]
    others = [column for name, column in logs.items() if not name.startswith("tile")]
    products = [
        sum(chosen, np.zeros(len(space)))
        for size in range(1, min(len(tiles), _MOST_FACTORS) + 1)
        for chosen in itertools.combinations(tiles, size)
    ]
    shares = [column - column.max() for column in tiles]
    return np.stack([*others, *products, *shares], axis=1).astype(np.float32)


def cost_features(space: Space, names: list[str]) -> Matrix:
    """Each closed-form cost, against that of the schedule which the closed form likes best."""
    best = np.argmin(space.costs["cycles"])
    logs = [np.log1p(space.costs.get(name, np.zeros(len(space)))) for name in names]
    return np.stack([column - column[best] for column in logs], axis=1).astype(np.float32)
