"""A program's cycles from its instructions alone, and where they go."""

from vtasim.timing.accounting import Profile, Timeline, profile
from vtasim.timing.calibration import Calibration, TvmTerms, calibrate
from vtasim.timing.model import cycles
from vtasim.timing.parameters import PynqTiming, RtlTiming, Timing, load_timing
from vtasim.timing.plot import plot_timeline
from vtasim.timing.report import write_report
from vtasim.timing.stated import state_timing, timing_of

__all__ = [
    "Calibration",
    "Profile",
    "PynqTiming",
    "RtlTiming",
    "Timeline",
    "Timing",
    "TvmTerms",
    "calibrate",
    "cycles",
    "load_timing",
    "plot_timeline",
    "profile",
    "state_timing",
    "timing_of",
    "write_report",
]
