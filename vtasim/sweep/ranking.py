"""Which designs fit, which are on the Pareto front, and which one to build."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from vtasim.estimate import CHIPS, Chip
from vtasim.sweep.point import Point

#: With no chip given, this one's proportions weigh one resource against another.
USUAL_CHIP = CHIPS["xc7z020"]
#: A design this much slower than the quickest counts as its equal, so the smaller is preferred.
NEGLIGIBLE = 0.01


def share_of(point: Point, chip: Chip | None) -> float:
    """How much it takes of the resource that it is shortest of."""
    assert point.area
    return max((chip or USUAL_CHIP).shares(point.area).values())


def ranked(points: Sequence[Point], chip: Chip | None) -> list[Point]:
    """The same points, with `fits`, `pareto` and `recommended` set."""
    if chip:
        points = [dataclasses.replace(p, fits=bool(p.area and chip.fits(p.area))) for p in points]
    usable = {at: p for at, p in enumerate(points) if p.reason is None and p.fits is not False}
    if not usable:
        return list(points)
    # The host's energy is not counted, so leaving a layer to it would pass for a saving.
    fewest = min(len(point.refused_layers) for point in usable.values())
    scores = {
        at: (p.comparable(p.seconds), share_of(p, chip), p.comparable(p.energy_joules))
        for at, p in usable.items()
        if len(p.refused_layers) == fewest
    }
    front = _front(scores)
    enough = (1 + NEGLIGIBLE) * min(scores[at][0] for at in front)
    quick = (at for at in sorted(front) if scores[at][0] <= enough)
    best = min(quick, key=lambda at: (scores[at][1], scores[at]))
    return [
        dataclasses.replace(point, pareto=at in front, recommended=at == best)
        for at, point in enumerate(points)
    ]


def _front(scores: dict[int, tuple[float, float, float]]) -> set[int]:
    """In sorted order, whatever beats a point comes before it, and so is on the front already."""
    front, found = np.empty((len(scores), 3)), set[int]()
    for at in sorted(scores, key=scores.__getitem__):
        rivals = front[: len(found)]
        if not ((rivals <= scores[at]).all(1) & (rivals < scores[at]).any(1)).any():
            front[len(found)] = scores[at]
            found.add(at)
    return found
