"""Estimates of a design's area, and of the energy that a program takes on it."""

from vtasim.estimate.area import Area, estimate_area
from vtasim.estimate.chips import CHIPS, Chip
from vtasim.estimate.costs import Costs
from vtasim.estimate.energy import Energy, estimate_energy

__all__ = ["CHIPS", "Area", "Chip", "Costs", "Energy", "estimate_area", "estimate_energy"]
