"""A board over the network: the server on its side, flashing from the host, and a virtual one.

`vtasim.agent.virtual` and `vtasim.agent.bundle` need the whole of vtasim; the rest runs on a board.
"""

from vtasim.agent.choice import default_bitstream
from vtasim.agent.remote import RemoteBoard
from vtasim.agent.service import board_server

__all__ = ["RemoteBoard", "board_server", "default_bitstream"]
