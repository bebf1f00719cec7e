"""The convergence plot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from vtasim.autotune.outcome import Outcome
from vtasim.estimate.objectives import ENERGY
from vtasim.files import PathLike, require_writable
from vtasim.plots import new_figure, plot_format, saved
from vtasim.schedules.spending import sought

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS, _MOST_PANELS = 4, 64
#: Trials slower than this many times the best are drawn at the top edge.
_SLOWEST = 3.0


def require_plot_path(path: PathLike) -> None:
    plot_format(path)
    require_writable(path)


def plot_convergence(outcomes: Sequence[Outcome], path: PathLike | None = None) -> Figure:
    """A panel for each of the first 64 operators: its trials, the best so far and the default.

    Returns the matplotlib figure, and with a `path` also writes it as PNG, SVG or PDF.
    """
    from matplotlib.ticker import MaxNLocator

    if path is not None:
        require_plot_path(path)
    drawn = [(outcome, outcome.best) for outcome in outcomes if outcome.best][:_MOST_PANELS]
    columns, rows = min(_COLUMNS, len(drawn)) or 1, math.ceil(len(drawn) / _COLUMNS) or 1
    width, height = 1 + 3.4 * max(columns, 1.5), 1.1 + 2.5 * rows
    figure = new_figure(figsize=(width, height))
    margins = {"left": 0.9 / width, "right": 1 - 0.2 / width, "bottom": 0.7 / height}
    figure.subplots_adjust(**margins, top=1 - 0.75 / height, wspace=0.25, hspace=0.35)
    for number, (outcome, best) in enumerate(drawn, start=1):
        axes = figure.add_subplot(rows, columns, number)
        spent = np.array([sought(record, outcome.objective) for record in outcome.records])
        least = spent.min() or 1
        ratios = spent / least
        trials, shown = np.arange(1, len(ratios) + 1), np.minimum(ratios, _SLOWEST)
        axes.plot(trials, np.where(ratios < np.inf, shown, np.nan), ".", c="0.7", label="trial")
        axes.step(trials, np.minimum.accumulate(shown), where="post", label="best so far")
        if outcome.speedup and outcome.default:
            usual = sought(outcome.default, outcome.objective) / least
            axes.axhline(usual, color="C1", linestyle="--", label="default schedule")
        amount = best.energy_text if outcome.objective == ENERGY else best.cost_text
        axes.set_title(f"{outcome.name[-24:]}: {amount}", fontsize=10, parse_math=False)
        # Linear up to 1% above the best and logarithmic beyond, since both ends matter.
        axes.set_yscale("function", functions=(_spread, _unspread))
        axes.set_yticks([1, 1.01, 1.1, 1.5, _SLOWEST], ["1", "1.01", "1.1", "1.5", "3+"])
        axes.set_ylim(0.998, _SLOWEST * 1.2)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if number == 1:
            figure.legend(loc="upper center", ncols=3, frameon=False)
    figure.supxlabel("trials")
    figure.supylabel("cost over the best", x=0.1 / width)
    return saved(figure, path)


def _spread(ratio: np.typing.ArrayLike) -> np.typing.ArrayLike:
    return np.asarray(np.arcsinh((np.asarray(ratio) - 1) * 100))


def _unspread(height: np.typing.ArrayLike) -> np.typing.ArrayLike:
    return 1 + np.sinh(height) / 100
