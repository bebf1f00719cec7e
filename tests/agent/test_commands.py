"""From the host's command line to a virtual board."""

import contextlib
import hashlib

import pytest

from tests.agent.test_virtual import assert_computes, both_fabrics, flashed
from tests.rpc.peers import ServerPeer
from tests.support.bit_files import bit_file, payload
from tests.support.designs import BATCHED, DEFAULT, OLD
from tests.support.random_programs import random_image
from tests.support.services import Service, until
from vtasim import rpc
from vtasim.agent import board_server
from vtasim.agent.virtual import stand_in_bitstream
from vtasim.errors import ProgramError
from vtasim.fsim import Fsim
from vtasim.schedules import read_log

C2 = ["bench", "conv2d", "--layer", "C2", "--backend", "pynq", "--json"]
VIRTUAL = ["server", "--backend", "pynq", "--virtual"]


@pytest.fixture
def server():
    with board_server(flashed(check=False), rpc.ServerSettings(port=0)) as server:
        yield server


@both_fabrics
def test_flash_bench_and_tune_through_a_tracker(fabric, cli, tmp_path):
    with contextlib.ExitStack() as stack:
        tracker = stack.enter_context(Service("tracker", "--port", 0))
        at = ["--tracker", tracker.address, "--key", "z1"]
        stack.enter_context(Service(*VIRTUAL, "--fabric", fabric, "--workers", 2, *at))
        until(lambda: len(rpc.status(tracker.address).servers) == 2)
        assert "no design is loaded" in cli(*C2, *at).err

        boards = cli("flash", *at, "--json").json()["boards"]
        assert len({board["server"] for board in boards if board["flashed"]}) == 2
        assert cli("flash", *at).out.count("already loaded") == 2

        [layer] = cli(*C2, *at).json()
        assert layer["correct"] and (layer["cycles"] is None) == (fabric == "published")

        job = ["tune", "--layer", "C10", "--backend", "pynq", "--trials", 4, "--no-plot", "--json"]
        [tuned] = cli(*job, *at, "--log", tmp_path / "log.jsonl").json()
        assert (tuned["trials"], tuned["failed"]) == (4, 0)
        assert all(record.seconds > 0 for record in read_log(tmp_path / "log.jsonl"))


def test_the_config_was_edited_and_the_board_has_the_default_design(server, cli, tmp_path):
    config = tmp_path / "vta_config.json"
    config.write_text(DEFAULT.to_json().replace('BATCH": 0', 'BATCH": 1').replace("17", "18"))
    refused = cli(*C2, "--remote", server.address, "--config", config)
    assert (refused.code, refused.out) == (1, "")
    assert "LOG_BATCH is 1 here and 0 there; LOG_ACC_BUFF_SIZE is 18 here and 17" in refused.err
    assert "vtasim flash" in refused.err
    assert "These are: 1x16" in cli("flash", "--remote", server.address, "--config", config).err


def test_a_file_is_uploaded_once_and_the_wrong_encoding_is_found(server, cli, tmp_path):
    flash = ["flash", tmp_path / "a.bit", "--remote", server.address]
    (tmp_path / "a.bit").write_bytes(bit_file(payload(frame_words=1_010_808), b"base_wrapper"))
    refused = cli(*flash, "--force")
    assert refused.code == 1 and "named 'base_wrapper'" in refused.err
    assert "--assume-vta" in refused.err and server.device.kernel.loads == 1
    first, second = cli(*flash, "--assume-vta"), cli(*flash, "--assume-vta")
    assert "passed the self-test" in first.out and "uploaded 4,044,920 bytes" in first.err
    assert "already loaded" in second.out and "uploaded" not in second.err
    (tmp_path / "a.bit").write_bytes(stand_in_bitstream(OLD))
    found = cli(*flash)
    assert found.code == 1 and "step 'flash'" in found.err and "0.0.1 in the bitstream" in found.err


def test_a_cut_or_damaged_upload_leaves_the_design_that_was_there(server):
    data = payload()
    header = {"step": "flash", "sha256": hashlib.sha256(data).hexdigest(), "design": OLD.to_dict()}

    class Cut(Exception):
        pass

    def cut(sent):
        raise Cut

    with rpc.connect(server.address) as device, pytest.raises(Cut):
        device.command("flash", header, payload(frame_words=1_000_000), cut)
    with contextlib.closing(ServerPeer(server.address)) as peer:
        peer.greet("client: -vtasim=1")
        peer.call({"step": "open", "user": "by hand"})
        assert "checksum" in peer.call(header, data.replace(b"\x5a", b"\x5b", 1))["cause"]
    with rpc.connect(server.address, DEFAULT) as device:
        assert_computes(device)
    assert server.device.kernel.loads == 1


def test_a_program_is_checked_before_it_is_sent(server):
    program = random_image(DEFAULT, 0).program
    with rpc.connect(server.address) as device:
        regions = {buffer.name: device.allocate(buffer.nbytes) for buffer in program.buffers}
        with pytest.raises(ProgramError, match="would go wrong on the board"):
            device.run(program, regions)
        assert device.bytes_sent == 0


def test_injected_faults_reach_the_user_and_the_agent_keeps_serving(cli, tmp_path):
    random_image(DEFAULT, 1, pynq=True).save(tmp_path / "a.npz")
    faults = ["--inject", "no-done", "--inject", "hang", "--run-timeout", 1]
    with Service(*VIRTUAL, "--port", 0, *faults) as server:
        at = ["--remote", server.address]
        assert "did not raise DONE" in cli("flash", *at).err
        assert cli("flash", *at).code == 0
        run = ["run", tmp_path / "a.npz", "--backend", "pynq", *at]
        assert f"{server.address}, step 'run': the board hung" in cli(*run).err
        assert cli(*run, "--json").json()["correct"]


@pytest.mark.parametrize(("board", "design"), [("pynq", BATCHED), ("ultra96", DEFAULT)])
def test_the_published_bitstreams_of_the_old_encoding(board, design, cli, tmp_path):
    (tmp_path / "vta_config.json").write_text(design.to_json().replace("0.0.2", "0.0.1"))
    with Service(*VIRTUAL, "--port", 0, "--board", board) as server:
        flags = ["--remote", server.address, "--config", tmp_path / "vta_config.json"]
        assert cli("flash", *flags).code == 0
        assert cli(*C2, *flags).json()[0]["correct"]


def test_what_is_no_board(cli):
    assert "--virtual" in cli("flash").err
    assert "--virtual" in cli(*C2).err
    assert "needs both" in cli("server", "--virtual").err
    with rpc.Server(Fsim(), "fsim", rpc.ServerSettings(port=0)) as server:
        assert "no FPGA to flash" in cli("flash", "--remote", server.address).err
