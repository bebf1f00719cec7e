"""Searching for fast schedules, and keeping what was found."""

from typing import TYPE_CHECKING

from vtasim.autotune.measurement import Measurement, measure
from vtasim.autotune.outcome import Outcome
from vtasim.autotune.plot import plot_convergence
from vtasim.autotune.search import Search, Tuner
from vtasim.errors import TuningError

if TYPE_CHECKING:
    from vtasim.autotune.job import tune
else:

    def __getattr__(name):  # Looking a schedule up should not pay for importing the tuners.
        if name != "tune":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from vtasim.autotune.job import tune

        return tune


__all__ = [
    "Measurement",
    "Outcome",
    "Search",
    "Tuner",
    "TuningError",
    "measure",
    "plot_convergence",
    "tune",
]
