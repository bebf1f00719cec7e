"""What a device says of itself reaches its clients."""

import pytest

from vtasim import rpc
from vtasim.agent import RemoteBoard, board_server
from vtasim.agent.virtual import VirtualBoard, stand_in_bitstream
from vtasim.board import Bitstream
from vtasim.errors import ConfigError
from vtasim.fsim import Fsim
from vtasim.isa import Config, StatedTiming, Traits, traits_of
from vtasim.timing import PynqTiming, RtlTiming, timing_of
from vtasim.tsim import Tsim

ANY_PORT = rpc.ServerSettings(port=0)


class Bare:
    config = Config()


@pytest.mark.parametrize(
    ("make", "label", "profile"),
    [
        (Fsim, "rtl", RtlTiming()),
        (lambda: Fsim(timing="pynq"), "pynq", PynqTiming()),
        (lambda: Fsim(timing=PynqTiming(launch=7)), "pynq:launch=7", PynqTiming(launch=7)),
        (lambda: Tsim(latency=100), "rtl:latency=100", RtlTiming(100)),
        (
            lambda: Tsim(bandwidth=2, stalls=0.25),
            "rtl:bandwidth=2,stalls=0.25",
            RtlTiming(20, 64, 2),
        ),
    ],
)
def test_a_server_states_its_timing(make, label, profile):
    with make() as device, rpc.Server(device, device.backend, ANY_PORT) as server:
        with rpc.connect(server.address) as remote:
            assert traits_of(remote) == traits_of(device)._replace(leased=True)
            assert (remote.timing.label, remote.timing.revision) == (label, profile.revision)
            assert timing_of(remote) == profile
        assert not device.leased


def test_a_simulator_that_does_not_say_has_no_timing_guessed_for_it():
    device = Fsim(timing=None)
    with rpc.Server(device, "tsim", ANY_PORT) as server, rpc.connect(server.address) as remote:
        assert remote.timing is None and timing_of(remote) is None


@pytest.mark.parametrize(
    ("fabric", "board", "profile"),
    [("published", "ultra96", PynqTiming()), ("rtl", "pynq", RtlTiming())],
)
def test_a_board_says_what_it_is_and_holds(fabric, board, profile):
    bitstream = Bitstream.parse(stand_in_bitstream(Config(), board))
    server = board_server(VirtualBoard(fabric, board), ANY_PORT)
    with server, rpc.connect(server.address) as remote:
        assert traits_of(remote) == Traits("pynq", None, True, fabric, board)
        RemoteBoard(remote).flash(bitstream, Config())
        assert traits_of(remote) == ("pynq", None, True, fabric, board, bitstream.sha256, fabric)
        assert timing_of(remote) == timing_of(server.device) == profile


def test_an_agent_that_cannot_say_what_board_it_is_is_refused(monkeypatch):
    welcome, known = rpc.Server._welcome, ("backend", "config", "idle_seconds", "virtual")
    monkeypatch.setattr(rpc.Server, "_welcome", lambda s: {k: welcome(s)[k] for k in known})
    refused = pytest.raises(rpc.ProtocolMismatch, match="run `vtasim agent` again")
    with board_server(VirtualBoard(), ANY_PORT) as server, refused:
        rpc.connect(server.address)


def test_a_device_that_says_nothing_is_timed_as_a_board():
    device = Bare()
    device.timing = "an attribute of its author's"
    assert traits_of(device) == Traits("pynq", None, False, None)
    with rpc.Server(device, "pynq", ANY_PORT) as server, rpc.connect(server.address) as remote:
        assert traits_of(remote) == Traits("pynq", None, True, None)


def test_a_profile_of_a_later_release_is_refused():
    device = Bare()
    device.timing = StatedTiming("rtl:banks=2", 9, {"banks": 2})
    with pytest.raises(ConfigError, match="one version of vtasim"):
        timing_of(device)


def test_a_real_boards_server_takes_no_timing(cli):
    outcome = cli("server", "--backend", "pynq", "--timing", "pynq", "--port", 0)
    assert outcome.code == 1 and "drop --timing" in outcome.err
