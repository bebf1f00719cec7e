"""Which designs fit, which are on the Pareto front, which to build, and how much they gain."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Sequence

import numpy as np

from vtasim.estimate import CHIPS, Chip
from vtasim.estimate.objectives import CYCLES
from vtasim.sweep.point import Point

#: With no chip given, this one's proportions weigh one resource against another.
USUAL_CHIP = CHIPS["xc7z020"]
#: A design that spends this much more than another is its equal, so the smaller is preferred.
NEGLIGIBLE = 0.01


def share_of(point: Point, chip: Chip | None) -> float:
    """How much it takes of the resource that it is shortest of."""
    assert point.area
    return max((chip or USUAL_CHIP).shares(point.area).values())


def ranked(points: Sequence[Point], chip: Chip | None, objective: str = CYCLES) -> list[Point]:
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
    unbeaten = _unbeaten({at: usable[at] for at in scores}, objective)
    best = min(unbeaten, key=lambda at: (at not in front, scores[at][1], scores[at], at))
    return [
        dataclasses.replace(point, pareto=at in front, recommended=at == best)
        for at, point in enumerate(points)
    ]


def _unbeaten(points: dict[int, Point], objective: str) -> list[int]:
    """Those that spend about the least, and that no other which spends about as much beats in
    every resource. If each of the first kind is beaten, then the best that is not."""
    order = sorted(points, key=lambda at: points[at].spent(objective))
    spent = np.array([points[at].spent(objective) for at in order])
    areas = np.array([points[at].area for at in order])
    joules = np.array([points[at].comparable(points[at].energy_joules) for at in order])
    found: list[int] = []
    for place, at in enumerate(order):
        if found and spent[place] > (1 + NEGLIGIBLE) * spent[0]:
            break
        is_rival = (spent <= (1 + NEGLIGIBLE) * spent[place]) & (areas <= areas[place]).all(1)
        is_better = (areas < areas[place]).any(1) | (joules < joules[place])
        if not (is_rival & is_better).any():
            found.append(at)
    return found


def against(baseline: Point, point: Point) -> Point:
    """With its speed-ups. One that cannot run every network has none."""
    if point.reason:
        return point
    before, after = baseline.times(), point.times()
    speedups = {name: before[name][0] / seconds for name, (seconds, _) in after.items()}
    return dataclasses.replace(
        point,
        baseline=point is baseline,
        speedup=statistics.geometric_mean(speedups.values()),
        network_speedups=speedups,
    )


def _front(scores: dict[int, tuple[float, float, float]]) -> set[int]:
    """In sorted order, whatever beats a point comes before it, and so is on the front already."""
    front, found = np.empty((len(scores), 3)), set[int]()
    for at in sorted(scores, key=scores.__getitem__):
        rivals = front[: len(found)]
        if not ((rivals <= scores[at]).all(1) & (rivals < scores[at]).any(1)).any():
            front[len(found)] = scores[at]
            found.add(at)
    return found
