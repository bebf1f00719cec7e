"""The built agent under Python 3.8, where vtasim is not installed."""

import contextlib
import json
import shlex
import socket
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.agent.test_virtual import assert_computes, bitstream
from tests.support.board_tools import python38
from tests.support.designs import DEFAULT, OLD
from tests.support.services import Service
from vtasim import rpc
from vtasim.agent import RemoteBoard
from vtasim.agent.virtual import VirtualBoard, stand_in_bitstream


@pytest.fixture
def agent(cli, tmp_path):
    assert cli("agent", "-o", tmp_path / "vtasim agent.pyz").code == 0
    return tmp_path / "vtasim agent.pyz"


def run(*command, **options):
    return subprocess.run(
        [python38(), *map(str, command)], capture_output=True, text=True, **options
    )


@contextlib.contextmanager
def board_image(folder):
    """The options of a process whose `pynq` reaches a virtual board here, through shared files."""
    kernel = VirtualBoard().kernel
    pynq = kernel.import_pynq()

    def allocate(nbytes):
        address = kernel.allocate(nbytes).address
        path = str(folder / f"{address:x}.memory")
        kernel.fabric.memory[address] = np.asarray(np.memmap(path, np.uint8, "w+", shape=nbytes))
        return address, path

    calls = {
        "allocate": allocate,
        "clock": lambda name, value: setattr(pynq.Clocks, name, value),
        "download": lambda path: pynq.Bitstream(path).download(),
        "read_word": kernel.read_word,
        "write_word": kernel.write_word,
    }

    def answer():
        with ours, ours.makefile() as requests:
            for name, *arguments in map(json.loads, requests):
                ours.sendall(json.dumps(calls[name](*arguments)).encode() + b"\n")

    ours, theirs = socket.socketpair()
    threading.Thread(target=answer, daemon=True).start()
    image = Path(__file__).parent / "board_image"
    environment = {"PYTHONPATH": str(image), "PYTHONDONTWRITEBYTECODE": "1"}
    with theirs:
        environment["BOARD_LINK"] = str(theirs.fileno())
        yield {"env": environment, "pass_fds": [theirs.fileno()], "cwd": folder}


def test_it_serves_through_a_tracker_and_remembers_its_design(agent, tmp_path):
    assert "No module named 'vtasim'" in run("-c", "import vtasim", cwd=tmp_path, env={}).stderr
    with rpc.Tracker(port=0) as tracker, board_image(tmp_path) as image:
        flags = ["--tracker", tracker.address, "--key", "z1", "--token", "t", "--state", "state"]
        for first in (True, False):
            with Service(agent, *flags, command=[python38()], **image) as service:
                with pytest.raises(rpc.AccessDenied):
                    rpc.lease(tracker.address, "z1", token="wrong")
                with rpc.lease(tracker.address, "z1", token="t") as device:
                    assert RemoteBoard(device).flash(bitstream(), DEFAULT) == first
                    assert_computes(device)
                service.process.terminate()
                assert service.process.wait() == 0 and "Traceback" not in service.log


def test_it_flashes_on_the_board_itself(agent, tmp_path):
    (tmp_path / "old.bit").write_bytes(stand_in_bitstream(OLD))
    (tmp_path / "vta_config.json").write_text(OLD.to_json())
    command = [agent, "--state", "state", "flash", "old.bit"]
    with board_image(tmp_path) as image:
        assert "HW_VER is 0.0.2 in the configuration and 0.0.1" in run(*command, **image).stderr
        assert (
            "passed the self-test" in run(*command, "--config", "vta_config.json", **image).stdout
        )


def test_it_names_what_is_missing(agent):
    assert run("-S", agent, "--help").returncode == 0
    for flags, missing in ((["-S"], "pynq environment is missing"), ([], "is no PYNQ-Z1")):
        failed = run(*flags, agent, "--port", 0)
        assert failed.returncode == 1 and failed.stderr.startswith("error:")
        assert missing in failed.stderr


def test_the_systemd_unit(agent):
    unit = run(agent, "--systemd", "--tracker", "desk:9190", "--key", '50%"$x', "--host", "0.0.0.0")
    settings = dict(line.split("=", 1) for line in unit.stdout.splitlines() if "=" in line)
    assert settings["Environment"] == "XILINX_XRT=/usr"
    assert shlex.split(settings["ExecStart"])[1:] == [
        str(agent),
        "--tracker=desk:9190",
        '--key=50%%"$$x',
        "--host=0.0.0.0",
    ]
    refused = run(agent, "--systemd", "--token", "secret")
    assert refused.returncode == 1 and "secret" not in refused.stdout + refused.stderr


def test_the_same_sources_give_the_same_file(agent, cli, tmp_path):
    cli("agent", "-o", tmp_path / "again.pyz")
    assert (tmp_path / "again.pyz").read_bytes() == agent.read_bytes()
