"""Every command says which design and device gave its figures."""

import numpy as np
import pytest

from tests.agent.test_virtual import flashed
from tests.rpc.peers import add_three
from tests.support.designs import DEFAULT, PLUS
from tests.support.networks import Net
from tests.support.tuning import WORKLOAD
from vtasim.fsim import Fsim
from vtasim.isa import Image

COMMANDS = [
    ("bench", "conv2d", "--workload", WORKLOAD),
    ("run", "image.npz"),
    ("infer", "net.onnx", "x.npy"),
    ("gradient", "net.onnx", "x.npy"),
    ("evaluate", "net.onnx", "x.npy", "--no-accuracy", "--calibrate", "others.npz"),
    ("tune", "--workload", WORKLOAD, "--trials", 1, "--workers", 1, "--no-plot"),
]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image(add_three()[0]).save("image.npz")
    net = Net()
    net.save("net.onnx", net.conv(net.input(1, 16, 4, 4), 16, 16))
    x = np.random.default_rng(0).standard_normal((1, 16, 4, 4), np.float32)
    np.save("x.npy", x)
    np.savez("others.npz", x0=-x)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_virtual_board_is_named_in_text_and_in_json(cli, lab, command):
    board = lab.serve(flashed()).device
    assert f"design {DEFAULT.name} on virtual PYNQ-Z1" in cli(*command, *lab.flags).out
    document = cli(*command, *lab.flags, "--json").json()
    row = document[0] if isinstance(document, list) else document
    (device,) = row.get("devices") or [row.get("device", row)]
    assert (row["design"], device["virtual"]) == (DEFAULT.name, "published")
    assert (device["board"], device["bitstream"]) == ("pynq", board.bitstream)


@pytest.mark.parametrize("command", COMMANDS[2:5], ids=lambda command: command[0])
def test_a_network_runs_on_the_kind_of_device_that_it_was_compiled_for(cli, lab, command):
    lab.serve(flashed()), lab.serve()
    assert " on virtual PYNQ-Z1" in cli(*command, *lab.flags).out


def test_a_simulators_timing_is_named(cli):
    assert "on fsim (rtl:latency=50 timing)" in cli(*COMMANDS[0], "--latency", 50).out
    profiled = cli("profile", "image.npz", "--latency", 50).out
    assert f"on {DEFAULT.name} under rtl:latency=50 timing" in profiled


def test_a_server_with_more_extensions_measures_the_design_that_is_named(cli, lab):
    lab.serve(Fsim(PLUS))
    command = ("bench", "depthwise", "--workload", "height=8,width=8", "--json")
    here, there = (cli(*command, *flags).json()[0] for flags in ((), lab.flags))
    assert (there["design"], there["cycles"]) == (DEFAULT.name, here["cycles"])
    assert cli(*command, *lab.flags, "--config", "plus").json()[0]["cycles"] < here["cycles"]
