"""tsim: the RTL, compiled by Verilator and driven by the board's own driver."""

from vtasim.tsim.core import Core
from vtasim.tsim.cosim import DivergenceError
from vtasim.tsim.device import Tsim
from vtasim.tsim.session import Session
from vtasim.tsim.verilator import ToolError

__all__ = ["Core", "DivergenceError", "Session", "ToolError", "Tsim"]
