"""Real hardware: bitstreams, flashing and the driver. Everything here runs on Python 3.8."""

from vtasim.board.bitfile import Bitstream, BitstreamError
from vtasim.board.device import Board, SelfTestError
from vtasim.board.driver import Allocator, Block, Driver, HangError
from vtasim.board.host import LoadError
from vtasim.board.registers import Identity, RegisterPort, identify

__all__ = [
    "Allocator",
    "Bitstream",
    "BitstreamError",
    "Block",
    "Board",
    "Driver",
    "HangError",
    "Identity",
    "LoadError",
    "RegisterPort",
    "SelfTestError",
    "identify",
]
