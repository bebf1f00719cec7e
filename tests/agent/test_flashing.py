"""Flashing a pool, flashes that fail, and boards that someone else has loaded."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.agent.test_virtual import assert_computes, bitstream, both_fabrics, flashed
from tests.support.bit_files import bit_file, payload, swapped
from tests.support.designs import BATCHED, DEFAULT, OLD
from tests.support.services import VTASIM, process, until
from vtasim import rpc
from vtasim.agent.virtual import VirtualBoard, stand_in_bitstream
from vtasim.board import Bitstream, BitstreamError, SelfTestError
from vtasim.board.kernel_log import KernelLog
from vtasim.errors import DeviceError
from vtasim.rpc.roster import Roster, following


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lease_of(lab, server):
    others = frozenset(listed.address for listed in lab.servers()) - {server.name}
    with following(Roster(others)):
        return lab.lease()()


def test_every_board_is_flashed_once_and_has_a_line(lab, cli, dead_address):
    simulator = lab.serve()
    bad = {
        "did not raise DONE": lab.serve(VirtualBoard(faults=["no-done"])),
        "cannot reach": lab.serve(VirtualBoard(), advertise=dead_address),
        "needs a token": lab.serve(VirtualBoard(), token="theirs"),
        "another chip": lab.serve(VirtualBoard(board="ultra96")),
    }
    good = [lab.serve(VirtualBoard()) for _ in range(3)]
    Path("vta.bit").write_bytes(stand_in_bitstream(DEFAULT))
    with lease_of(lab, simulator):  # Nobody waits for a busy simulator.
        done = cli("flash", "vta.bit", "--force", *lab.flags)
    lines = dict(line.split(", ", 1) for line in done.out.splitlines())
    assert done.code == 1 and len(lines) == len(done.out.splitlines()) == 7
    assert "4 of 7 boards failed" in done.err and f"passed over {simulator.name}" in done.err
    assert all(cause in lines[server.name] for cause, server in bad.items())
    assert all("passed the self-test" in lines[server.name] for server in good)
    assert [server.device.kernel.loads for server in good] == [1, 1, 1]


def test_a_board_that_stays_busy_or_leaves_fails_alone(lab, cli):
    busy, leaving, free = (lab.serve(VirtualBoard()) for _ in range(3))
    with lease_of(lab, busy), lease_of(lab, leaving), ThreadPoolExecutor() as pool:
        pool.submit(lambda: until(lambda: free.device.bitstream) and lab.kill(leaving))
        done = cli("flash", *lab.flags, "--wait", 1, "--json")
    rows = {row["server"]: row for row in done.json()["boards"]}
    assert done.code == 1 and rows[free.name]["flashed"] and not rows[free.name]["error"]
    assert "within 1 s" in rows[busy.name]["error"] and "left" in rows[leaving.name]["error"]


def test_a_key_without_boards_is_an_error(lab, cli):
    lab.serve()
    done = cli("flash", *lab.flags)
    assert done.code == 1 and "there is no board under the key" in done.err


def test_two_flashes_at_once_both_end(lab):
    boards = [lab.serve(VirtualBoard()) for _ in range(3)]
    busy = [lab.lease()() for _ in boards]
    command = (*VTASIM, "flash", "--force", *lab.flags)
    with process(*command) as first, process(*command) as second:
        until(lambda: rpc.status(lab.tracker).keys[0].pending == 2)
        for device in busy:
            device.close()
        assert (first.wait(60), second.wait(60)) == (0, 0)
    assert [server.device.kernel.loads for server in boards] == [2, 2, 2]


def test_a_board_that_reboots_before_its_turn_is_waited_for(lab, cli):
    first, second = (lab.serve(VirtualBoard()) for _ in range(2))
    rebooted = VirtualBoard()

    def reboot():
        until(lambda: first.device.bitstream)
        lab.kill(second)
        threading.Event().wait(2.5)
        lab.serve(rebooted, port=second.address.port)

    with lease_of(lab, second), ThreadPoolExecutor() as pool:
        pool.submit(reboot)
        assert cli("flash", *lab.flags, "--wait", 60).code == 0
    assert rebooted.bitstream == first.device.bitstream


@pytest.mark.parametrize("before", [VirtualBoard, lambda: flashed(config=OLD)])
def test_a_flash_that_another_has_overtaken_says_so(lab, cli, before):
    first, second = (lab.serve(before()) for _ in range(2))
    held = lease_of(lab, second)

    def overtake():
        until(lambda: first.device.bitstream == bitstream().sha256)
        with lease_of(lab, first):
            first.device.flash(bitstream(OLD), OLD)
        news = first.name, bitstream(OLD).sha256
        until(lambda: news in [(listed.address, listed.bitstream) for listed in lab.servers()])
        held.close()

    threading.Thread(target=overtake).start()
    done = cli("flash", *lab.flags)
    assert done.code == 1 and f"{first.name}, failed: someone else has flashed it" in done.out


@both_fabrics
def test_a_failed_self_test_puts_back_the_bitstream_that_worked(fabric):
    device = flashed(fabric)
    with pytest.raises(SelfTestError, match=r"design from before, 1x16.* has been put back"):
        device.flash(bitstream(BATCHED), DEFAULT)
    assert device.loaded == bitstream().sha256
    assert_computes(device)


def test_if_that_fails_too_the_board_is_empty_until_it_restarts(tmp_path):
    with flashed(state=tmp_path) as device:
        device.inject("dma-error"), device.inject("no-done")
        with pytest.raises(DeviceError, match=r"EIO.*could not be put back.*DONE"):
            device.flash(bitstream(OLD), OLD)
        assert device.loaded is None
    with VirtualBoard(state=tmp_path) as device:
        assert device.loaded == bitstream().sha256


@pytest.mark.parametrize(
    ("name", "data", "is_taken"),
    [
        ("a.bit", bit_file(), True),
        ("vta.bit", bit_file(design=b"base_wrapper;UserID=0XFFFFFFFF;Version=vta"), False),
        ("vta/base.bin", swapped(payload()), False),
        ("My_VTA.bin", swapped(payload()), True),
        ("1x16_i8w8a32_15_15_18_17.bin", payload(), True),
        ("a.bin", bitstream().to_bin(), True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_look_like_a_vta_needs_the_flag(name, data, is_taken):
    device, given = VirtualBoard(), Bitstream.parse(data, name)
    if not is_taken:
        with pytest.raises(BitstreamError, match=r"does not look like a VTA.*--assume-vta"):
            device.flash(given, DEFAULT, force=True)
        assert device.kernel.loads == 0
    assert device.flash(given, DEFAULT, assume_vta=not is_taken)


@both_fabrics
@pytest.mark.parametrize("how", ["no VTA", "another VTA", "by JTAG"])
def test_another_programs_overlay_is_noticed_before_a_run(fabric, how):
    device = flashed(fabric)
    assert_computes(device)
    if how == "no VTA":
        device.kernel.load_other_overlay()  # A register access would now be a BusError.
    elif how == "another VTA":
        device.kernel.load_firmware(bitstream(BATCHED).to_bin())
    else:
        device.kernel.fabric.restart()
    with pytest.raises(DeviceError, match=r"another program.*vtasim flash"):
        assert_computes(device)
    assert device.flash(bitstream(), DEFAULT)
    assert_computes(device)


def test_a_flash_does_not_take_a_replaced_bitstream_for_loaded(lab, cli):
    server = lab.serve(flashed())
    server.device.kernel.load_other_overlay()
    assert "passed the self-test" in cli("flash", *lab.flags).out


def test_loads_are_counted_from_the_kernels_log():
    os.mkfifo("kmsg")
    log = KernelLog("kmsg")
    with open("kmsg", "wb", buffering=0) as kernel:
        kernel.write(b"6,411,52000,-;macb e000b000.ethernet eth0: Link is Up\n")
        assert log.loads() == 0
        kernel.write(
            b"6,412,93000,-;fpga_manager fpga0: writing base.bin to Xilinx Zynq FPGA Manager\n"
        )
        assert log.loads() == log.loads() == 1
