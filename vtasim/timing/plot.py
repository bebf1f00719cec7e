"""A profile's timeline as a figure."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from vtasim.files import PathLike
from vtasim.isa import Unit
from vtasim.plots import new_figure, saved
from vtasim.timing.accounting import KINDS, Profile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Time is cut into this many slices, so a million instructions draw as quickly as ten.
_SLICES = 1500
_LANE_HEIGHT = 0.8


def plot_timeline(profile: Profile, path: PathLike | None = None) -> Figure:
    """A lane for each unit, coloured by the kind of instruction that holds it. Gaps are waits.

    Returns the matplotlib figure, and with a `path` also writes it as PNG, SVG or PDF.
    """
    timeline = profile.timeline
    figure = new_figure(figsize=(9, 2.6), layout="constrained")
    axes = figure.subplots()
    edges = np.linspace(0, max(1, profile.cycles), _SLICES + 1)
    floors = {unit: np.full(_SLICES, -unit - _LANE_HEIGHT / 2) for unit in Unit}
    for kind in np.unique(timeline.kind):
        for unit in Unit:
            own = (timeline.kind == kind) & (timeline.unit == unit)
            if not own.any():
                continue
            # The cycles worked so far rise from each start to its end, and stay level between.
            times = np.column_stack([timeline.start[own], timeline.end[own]])
            lengths = times[:, 1] - times[:, 0]
            worked = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
            shares = np.diff(np.interp(edges, times.ravel(), worked.ravel())) / np.diff(edges)
            tops = floors[unit] + _LANE_HEIGHT * shares
            style = {"fill": True, "color": f"C{kind}", "linewidth": 0, "label": KINDS[kind]}
            axes.stairs(tops, edges, baseline=floors[unit], **style)  # type: ignore[arg-type]
            floors[unit] = tops
    axes.set_yticks([-unit for unit in Unit], [unit.name.lower() for unit in Unit])
    axes.set(xlabel="cycles", xlim=(0, edges[-1]), ylim=(0.5 - len(Unit), 0.5))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    if len(profile.program):
        figure.legend(loc="outside upper center", ncols=len(KINDS), frameon=False, fontsize=8)
    return saved(figure, path)
