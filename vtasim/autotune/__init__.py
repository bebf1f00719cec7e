"""Searching for fast schedules, and keeping what was found."""

import importlib
from typing import TYPE_CHECKING

from vtasim.autotune.measurement import Measurement, measure
from vtasim.autotune.outcome import Outcome
from vtasim.autotune.plot import plot_convergence
from vtasim.autotune.search import Search, Tuner
from vtasim.errors import TuningError

if TYPE_CHECKING:
    from vtasim.autotune.calibration import BoardFit, fit_board
    from vtasim.autotune.job import tune
else:

    def __getattr__(name):  # Looking a schedule up should not pay for importing the tuners.
        module = {"tune": "job", "fit_board": "calibration", "BoardFit": "calibration"}.get(name)
        if not module:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)


__all__ = [
    "BoardFit",
    "Measurement",
    "Outcome",
    "Search",
    "Tuner",
    "TuningError",
    "fit_board",
    "measure",
    "plot_convergence",
    "tune",
]
