"""A tracker with servers in this process, whose devices can be made to misbehave."""

import contextlib
import functools

from tests.support.services import until
from tests.support.tuning import Corrupting
from vtasim import rpc
from vtasim.agent import board_server
from vtasim.board import Board
from vtasim.fsim import Fsim

KEY = "lab"


class Moody(Corrupting):
    """Wrong while `lies` says so of a program."""

    runs = 0

    def lies(self, program):
        return False

    def spoils(self, program):
        self.runs += 1
        return self.lies(program)


class Lab(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.tracker = self.enter_context(rpc.Tracker(port=0)).address
        self.flags = ("--tracker", str(self.tracker), "--key", KEY)

    def servers(self):
        return rpc.status(self.tracker).servers

    def serve(self, device=None, backend="fsim", **settings):
        """Returns once the tracker has the server, so servers are offered in the order of calls."""
        device = device or Fsim()
        settings = rpc.ServerSettings(tracker=self.tracker, key=KEY, **settings)
        if isinstance(device, Board):
            server = board_server(device, settings)
        else:
            server = rpc.Server(device, backend, settings)
        self.enter_context(server)
        server.name = settings.advertise or str(server.address)
        until(lambda: server.name in [listed.address for listed in self.servers()])
        return server

    def kill(self, server):
        server.__exit__()
        until(lambda: server.name not in [listed.address for listed in self.servers()])

    def lease(self, **options):
        return functools.partial(rpc.lease, self.tracker, KEY, **options)
