"""Estimates of a design's area, and of the energy that a program takes on it."""

from vtasim.estimate.chips import CHIPS, Chip
from vtasim.estimate.costs import Costs
from vtasim.estimate.energy import Energy

__all__ = ["CHIPS", "Chip", "Costs", "Energy"]
