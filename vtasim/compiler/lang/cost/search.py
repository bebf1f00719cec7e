"""A kernel's schedule space, ranked.

Tilings are the rows of a grid and styles, the other knobs, its columns. Most amounts depend on the
tiling alone, and are worked out once for a whole row.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vtasim._native import formulas
from vtasim.compiler.emitter import Ints
from vtasim.compiler.lang.cost.model import CostModel, Floats, Grid, hardware_of
from vtasim.compiler.space import Rates, capacities, require_fit
from vtasim.isa import Config


class Effort(NamedTuple):
    """How many schedules get a closed-form cost, and how many of those a rehearsal.

    With `best_only`, the costs tell no more than which schedule is the best.
    """

    estimated: int
    rehearsed: int
    best_only: bool


#: Enough to choose a default in a few milliseconds.
QUICK = Effort(estimated=1 << 12, rehearsed=96, best_only=True)
#: The whole space of any built-in operator but the largest.
THOROUGH = Effort(estimated=1 << 19, rehearsed=1024, best_only=False)
#: A schedule whose closed form is this many times the least is not worth a rehearsal.
_HOPELESS = 1.5
#: Nor is one with this many times the steps of the likeliest, unless it is quick to rehearse.
_MOST_EXTRA_STEPS, _FEW_STEPS = 8, 1000
#: Longer schedules get fewer rehearsals, which bounds the time that a huge layer takes.
_STEPS_FOR_EACH = 10_000


def search(
    model: CostModel, config: Config, rates: Rates, effort: Effort
) -> tuple[dict[str, Ints], dict[str, Floats]]:
    """Schedules that fit, no two of which give the same program, and their costs."""
    hardware = hardware_of(config, rates)
    tilings, styles = _fitting_tilings(model, config, hardware), model.styles.every
    if tilings.shape[1] * styles.shape[1] > effort.estimated:
        tilings = _promising(model, hardware, tilings, max(1, effort.estimated // styles.shape[1]))
    amounts = {"cycles": model.cycles} | ({} if effort.best_only else model.resources)
    wanted = model.digest, model.fits, model.steps, *amounts.values()
    digests, fitting, steps, *grids = model.evaluate(wanted, Grid(hardware, tilings, styles))
    cells = np.frombuffer(formulas.first_of_each(digests, fitting), np.int64)
    row, column = np.divmod(cells, styles.shape[1])
    knobs = np.concatenate((tilings.take(row, axis=1), styles.take(column, axis=1)))
    costs = {name: grid.take(cells) for name, grid in zip(amounts, grids, strict=True)}
    rows = _worth_rehearsing(costs["cycles"], steps.take(cells), effort.rehearsed)
    if len(rows):
        played = model.rehearse(Grid(hardware, knobs.take(rows, axis=1)), effort.best_only)
        costs["cycles"] = _behind_the_best(costs["cycles"], rows, played)
    return dict(zip(model.knobs, knobs, strict=True)), costs


def _fitting_tilings(model: CostModel, config: Config, hardware: list[float]) -> Ints:
    tilings = model.tilings(max(capacities(config).values()))
    grid = Grid(hardware, tilings, model.styles.leanest)
    fitting = model.evaluate([model.fits], grid).ravel() != 0
    if not fitting.any():
        needs = model.evaluate(model.needs.values(), grid)[:, 0, 0]
        smallest = dict(zip(model.needs, map(int, needs), strict=True))
        require_fit(config, smallest, "even the smallest tile", "use larger scratchpads")
    return tilings.compress(fitting, axis=1)


def _promising(model: CostModel, hardware: list[float], tilings: Ints, count: int) -> Ints:
    """The tilings whose best typical style has the least closed-form cost."""
    (cycles,) = model.evaluate(
        [model.cycles_if_fitting], Grid(hardware, tilings, model.styles.typical)
    )
    return tilings.take(np.sort(cycles.min(axis=1).argsort(kind="stable")[:count]), axis=1)


def _worth_rehearsing(estimates: Floats, steps: Floats, count: int) -> Ints:
    """The likeliest schedules, best first."""
    likeliest = estimates.argmin()
    hopeful = estimates <= _HOPELESS * estimates[likeliest]
    hopeful &= steps <= max(_MOST_EXTRA_STEPS * steps[likeliest], _FEW_STEPS)
    candidates = hopeful.nonzero()[0]
    rows: Ints = candidates[estimates[candidates].argsort(kind="stable")[:count]]
    return rows.compress(steps[rows].cumsum() <= count * _STEPS_FOR_EACH)


def _behind_the_best(estimates: Floats, rows: Ints, played: Floats) -> Floats:
    """Some rows get their rehearsal's cycles, and the others rank behind the best of those."""
    ratios = np.sort(played / estimates[rows])
    median = (ratios[len(rows) // 2] + ratios[(len(rows) - 1) // 2]) / 2  # np.median is slow.
    cycles: Floats = np.maximum(estimates * median, played.min() + 1)
    cycles[rows] = played
    return cycles
