"""What a device says of itself reaches its clients, whichever side is of the first release."""

import pytest

from vtasim import rpc
from vtasim.agent import board_server
from vtasim.agent.virtual import VirtualBoard
from vtasim.errors import ConfigError
from vtasim.fsim import Fsim
from vtasim.isa import Config, StatedTiming, Traits, traits_of
from vtasim.timing import PynqTiming, RtlTiming, timing_of
from vtasim.tsim import Tsim

ANY_PORT = rpc.ServerSettings(port=0)


class Bare:
    config = Config()


@pytest.fixture
def first_release(monkeypatch):
    welcome = rpc.Server._welcome
    known = ("backend", "config", "idle_seconds")
    monkeypatch.setattr(rpc.Server, "_welcome", lambda s: {k: welcome(s)[k] for k in known})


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


def test_a_server_of_the_first_release_has_no_timing_guessed_for_it(first_release):
    with rpc.Server(Fsim(), "tsim", ANY_PORT) as server, rpc.connect(server.address) as remote:
        assert remote.timing is None and timing_of(remote) is None


@pytest.mark.parametrize("old", [False, True])
def test_a_virtual_board_says_so(old, request):
    if old:
        request.getfixturevalue("first_release")
    with board_server(VirtualBoard(), ANY_PORT) as server, rpc.connect(server.address) as remote:
        assert traits_of(remote) == Traits("pynq", None, True, "published")
        assert timing_of(remote) == PynqTiming()


def test_a_device_that_says_nothing_is_timed_as_a_board(first_release):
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


def test_a_boards_server_takes_no_timing(cli):
    outcome = cli("server", "--backend", "pynq", "--virtual", "--timing", "pynq", "--port", 0)
    assert outcome.code == 1 and "drop --timing" in outcome.err
