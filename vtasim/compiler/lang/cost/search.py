"""A kernel's schedules, ranked.

Tilings are the rows of a grid and styles, the other knobs, its columns. Most amounts depend on the
tiling alone, and are worked out once for a whole row. A schedule's *cost* is its cycles, and to
choose by energy, the price of its traffic too.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vtasim._native import formulas
from vtasim.compiler.emitter import Ints
from vtasim.compiler.lang.cost.model import CostModel, Floats, Grid, Term, hardware_of
from vtasim.compiler.lang.cost.rehearsal import Stop
from vtasim.compiler.space import Rates, capacities, require_fit
from vtasim.estimate.objectives import SAME_TRAFFIC, TIE
from vtasim.isa import Config


class Effort(NamedTuple):
    """How many schedules get a closed-form cost, and how many of those a rehearsal."""

    estimated: int
    rehearsed: int


#: Enough to choose a default in a few milliseconds.
QUICK = Effort(estimated=1 << 12, rehearsed=96)
#: For the few layers of a network that keep the device waiting.
CAREFUL = Effort(estimated=1 << 14, rehearsed=128)
#: The whole space of any built-in operator but the largest.
THOROUGH = Effort(estimated=1 << 19, rehearsed=1024)
#: A schedule whose closed form is this many times the least is not worth a rehearsal.
_HOPELESS = 1.5
#: Nor is one with this many times the steps of the likeliest, unless it is quick to rehearse.
_MOST_EXTRA_STEPS, _FEW_STEPS = 8, 1000
#: Longer schedules get fewer rehearsals, which bounds the time that a huge layer takes.
_STEPS_FOR_EACH = 10_000
#: A further share of the tilings and of the rehearsals goes to those that may tie with less
#: traffic. They rank by their cycles times their traffic to this power.
_THRIFTY_SHARE, _THRIFT = 0.25, 0.01


class Search:
    """The schedules that fit and have some promise, no two of which give the same program.

    `knobs` has a line for each knob, and a column for each schedule. `amounts` has a line for each
    of the terms that are `wanted`.
    """

    def __init__(
        self,
        model: CostModel,
        config: Config,
        rates: Rates,
        effort: Effort,
        wanted: Iterable[Term] = (),
    ) -> None:
        self._model, self._hardware = model, hardware_of(config, rates)
        self._price, self._rehearsals = rates.byte_price, effort.rehearsed
        tilings, styles = self._fitting_tilings(config), model.styles.every
        if tilings.shape[1] * styles.shape[1] > effort.estimated:
            tilings = self._promising(tilings, max(1, effort.estimated // styles.shape[1]))
        terms = model.digest, model.fits, model.steps, model.cycles, model.traffic, *wanted
        digests, fitting, *grids = model.evaluate(terms, Grid(self._hardware, tilings, styles))
        cells = np.frombuffer(formulas.first_of_each(digests, fitting), np.int64)
        row, column = np.divmod(cells, styles.shape[1])
        self.knobs = np.concatenate((tilings.take(row, axis=1), styles.take(column, axis=1)))
        self._steps, self._cycles, self._traffic, *self.amounts = (g.take(cells) for g in grids)
        self._costs = self._cycles + self._price * self._traffic

    def cycles(self) -> Floats:
        """Some get their rehearsal's, and the others rank behind the best of those."""
        rows = self._worth_rehearsing(self._cycles, self._rehearsals)
        if not len(rows):
            return np.asarray(self._cycles)
        played = self._played(rows, Stop()) - self._price * self._traffic[rows]
        ratios = np.sort(played / self._cycles[rows])
        median = (ratios[len(rows) // 2] + ratios[(len(rows) - 1) // 2]) / 2  # np.median is slow.
        cycles: Floats = np.maximum(self._cycles * median, played.min() + 1)
        cycles[rows] = played
        return cycles

    def best(self, count: int = 1, margin: float = 1) -> list[int]:
        """The one to take. Then more, cheapest first, that cost within `margin` times the least."""
        rows = self._worth_rehearsing(self._costs, self._rehearsals)
        if not len(rows):
            return [int(self._costs.argmin())]
        played = self._played(rows, Stop(margin))
        ranks = played.argsort(kind="stable")
        ranked = rows[ranks[: np.isfinite(played).sum()]].tolist()
        first = ranked[0] if self._price else self._thriftiest(ranked[0], played[ranks[0]])
        return [*dict.fromkeys([first, *ranked])][:count]

    def _thriftiest(self, quickest: int, cycles: float) -> int:
        """Of those that tie with the quickest, the one with the least traffic."""
        ranks = self._cycles * self._traffic**_THRIFT
        ranks[self._traffic * SAME_TRAFFIC >= self._traffic[quickest]] = np.inf
        if ranks.min() > _HOPELESS * self._cycles[quickest] * self._traffic[quickest] ** _THRIFT:
            return quickest
        rows = self._worth_rehearsing(ranks, int(_THRIFTY_SHARE * self._rehearsals))
        if not len(rows):
            return quickest
        levels = np.log(self._traffic[rows]) // np.log(SAME_TRAFFIC)
        rows = rows[levels.argsort(kind="stable")]
        played = self._played(rows, Stop(limit=(1 + TIE) * cycles, at_first=True))
        return int(rows[played.argmin()]) if np.isfinite(played.min()) else quickest

    def _played(self, rows: Ints, stop: Stop) -> Floats:
        schedules = Grid(self._hardware, self.knobs.take(rows, axis=1))
        return self._model.rehearse(schedules, self._price * self._traffic[rows], stop)

    def _worth_rehearsing(self, estimates: Floats, count: int) -> Ints:
        """The likeliest schedules, best first."""
        likeliest, steps = estimates.argmin(), self._steps
        hopeful = estimates <= _HOPELESS * estimates[likeliest]
        hopeful &= steps <= max(_MOST_EXTRA_STEPS * steps[likeliest], _FEW_STEPS)
        candidates = hopeful.nonzero()[0]
        rows: Ints = candidates[estimates[candidates].argsort(kind="stable")[:count]]
        return rows.compress(steps[rows].cumsum() <= count * _STEPS_FOR_EACH)

    def _fitting_tilings(self, config: Config) -> Ints:
        model = self._model
        tilings = model.tilings(max(capacities(config).values()))
        grid = Grid(self._hardware, tilings, model.styles.leanest)
        fitting = model.evaluate([model.fits], grid).ravel() != 0
        if not fitting.any():
            needs = model.evaluate(model.needs.values(), grid)[:, 0, 0]
            smallest = dict(zip(model.needs, map(int, needs), strict=True))
            require_fit(config, smallest, "even the smallest tile", "use larger scratchpads")
        return tilings.compress(fitting, axis=1)

    def _promising(self, tilings: Ints, count: int) -> Ints:
        """The tilings whose best typical style has the least closed-form cost."""
        model = self._model
        grid = Grid(self._hardware, tilings, model.styles.typical)
        cycles, traffic = model.evaluate([model.cycles_if_fitting, model.traffic], grid)
        chosen = (cycles + self._price * traffic).min(axis=1).argsort(kind="stable")[:count]
        if not self._price:
            ranks = (cycles * traffic.astype(np.float32) ** np.float32(_THRIFT)).min(axis=1)
            thrifty = ranks.argsort(kind="stable")[: int(_THRIFTY_SHARE * count)]
            chosen = np.concatenate((chosen, thrifty))
        return tilings.take(sorted(set(chosen.tolist())), axis=1)
