"""Comparing designs: networks or single layers on each, under schedules chosen for it."""

from vtasim.sweep.exploring import explore
from vtasim.sweep.grid import Grid
from vtasim.sweep.point import Point
from vtasim.sweep.result import Sweep

__all__ = ["Grid", "Point", "Sweep", "explore"]
