"""Comparing designs: networks or single layers on each, under schedules chosen for it."""

from vtasim.sweep.exploring import explore
from vtasim.sweep.figures import plot_sweep
from vtasim.sweep.grid import Grid
from vtasim.sweep.output import write_layers
from vtasim.sweep.point import Point
from vtasim.sweep.result import Sweep
from vtasim.sweep.tables import write_table

__all__ = ["Grid", "Point", "Sweep", "explore", "plot_sweep", "write_layers", "write_table"]
