"""Comparing designs: networks or single layers on each, under schedules chosen for it."""

from vtasim.sweep.exploring import explore
from vtasim.sweep.grid import Grid
from vtasim.sweep.html_page import write_html
from vtasim.sweep.output import write_csv, write_plot
from vtasim.sweep.point import Point
from vtasim.sweep.result import Sweep
from vtasim.sweep.single_layers import sweep

__all__ = ["Grid", "Point", "Sweep", "explore", "sweep", "write_csv", "write_html", "write_plot"]
