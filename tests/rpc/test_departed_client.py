"""A run ends with its client, on every backend."""

import pytest

from tests.agent.test_virtual import flashed
from tests.rpc.peers import add_three, endless
from vtasim import rpc
from vtasim.fsim import Fsim
from vtasim.isa import execute
from vtasim.tsim import Tsim

DEVICES = {
    "fsim": Fsim,
    "tsim": Tsim,
    "published": lambda: flashed(check=False),
    "rtl": lambda: flashed("rtl", check=False),
    "hung board": lambda: flashed(check=False, faults=["hang"]),
}


class Wrapped:
    """A user's device around one of ours."""

    def __init__(self, device):
        self._device, self.runs = device, 0

    def __getattr__(self, name):
        return getattr(self._device, name)

    def run(self, program, regions):
        self.runs += 1
        return self._device.run(program, regions)


@pytest.mark.parametrize("kind", DEVICES)
def test_the_next_client_is_served(kind, stack, monkeypatch):
    monkeypatch.setattr("vtasim.rpc.connection.HEARTBEAT_SECONDS", 0.1)
    device = Wrapped(stack.enter_context(DEVICES[kind]()))
    server = stack.enter_context(rpc.Server(device, "any", rpc.ServerSettings(port=0)))

    with rpc.connect(server.address) as doomed, monkeypatch.context() as patch:
        receive = rpc.channel.receive_frame

        def receive_until_a_heartbeat(sock):
            reply, data = receive(sock)
            if "heartbeat" in reply and device.runs:
                raise KeyboardInterrupt  # The client closes its socket without a word.
            return reply, data

        patch.setattr(rpc.channel, "receive_frame", receive_until_a_heartbeat)
        with pytest.raises(KeyboardInterrupt):
            execute(doomed, endless())
    program, inputs, expected = add_three()
    with rpc.connect(server.address, timeout=60) as next_client:
        assert (execute(next_client, program, inputs)[0]["out"] == expected).all()
