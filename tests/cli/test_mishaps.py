"""Closed pipes, kills, full disks, odd names and folders with edits."""

import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.designs import BATCHED
from vtasim import files
from vtasim.cli.main import main
from vtasim.errors import FileError
from vtasim.isa import Builder, Image, Memory
from vtasim.streams import SafeStream

BENCH = "bench conv2d --workload height=2,width=2,in_filter=1,out_filter=1,hkernel=1,wkernel=1"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("stream", ["pipe", "/dev/full"])
def test_a_file_is_written_though_nothing_can_be_printed(stream, monkeypatch):
    if stream == "pipe":
        reader, stream = os.pipe()
        os.close(reader)
    with open(stream, "w", buffering=1) as broken, pytest.raises(SystemExit) as stop:
        monkeypatch.setattr(sys, "stdout", broken)
        main([*BENCH.split(), "--profile", "--html", "report.html"])
    assert Path("report.html").read_text().rstrip().endswith("</html>")
    assert "disk is full" in stop.value.code if stream == "/dev/full" else not stop.value.code


KILLED = """
import os, sys
from vtasim import files
if sys.argv[2] == "copying":  # As on a disk that has no nameless files.
    del os.O_TMPFILE
    copy = files._copy
    files._copy = lambda *both: (os.kill(os.getpid(), int(sys.argv[1])), copy(*both))
with files.replacing("out") as file:
    file.write(b"new")
    file.flush()
    if sys.argv[2] == "writing":
        os.kill(os.getpid(), int(sys.argv[1]))
"""


@pytest.mark.parametrize(
    ("number", "moment", "left"),
    [
        (signal.SIGTERM, "writing", "old"),
        (signal.SIGKILL, "writing", "old"),
        (signal.SIGTERM, "copying", "new"),
        (signal.SIGHUP, "copying", "new"),
    ],
)
def test_a_killed_writer_leaves_one_whole_file(number, moment, left):
    Path("out").write_text("old")
    done = subprocess.run([sys.executable, "-c", KILLED, str(int(number)), moment])
    assert (done.returncode, os.listdir(), Path("out").read_text()) == (-number, ["out"], left)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_numpy_writes_to_pipes_and_devices(save):
    values, (reader, writer) = np.arange(100), os.pipe()
    for path in (f"/dev/fd/{writer}", os.devnull):
        with files.replacing(path) as file:
            save(file, values)
    os.close(writer)
    with open(reader, "rb") as pipe:
        loaded = np.load(io.BytesIO(pipe.read()))
    assert np.array_equal(loaded if save is np.save else loaded["arr_0"], values)
    with pytest.raises(FileError, match="disk is full"), files.replacing("/dev/full") as file:
        save(file, np.arange(10_000))


def test_an_error_with_no_number_still_has_a_cause():
    with pytest.raises(FileError, match="out: the encoder gave up"), files.replacing("out"):
        raise OSError("the encoder gave up")


@pytest.mark.parametrize("command", ["run {}", "rtl {}", BENCH + " --html {}.html"])
def test_names_are_escaped_wherever_they_are_printed(cli, command):
    outcome = cli(*(word.format("a\x1b[2J\r\x9b\u202e") for word in command.split()))
    shown = outcome.out + outcome.err
    assert r"a\x1b[2J\r\x9b\u202e" in shown and shown.replace("\n", "").isprintable()


def test_a_line_of_progress_keeps_only_its_own_controls():
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    SafeStream(terminal, shows_progress=True).write("\r\x1b[31m: 3/4\x1b[K")
    assert terminal.getvalue() == "\r\\x1b[31m: 3/4\x1b[K"


@pytest.mark.parametrize("edited", ["vta_store.sv", "vta_isa_pkg.sv", "vta_map_pkg.sv"])
@pytest.mark.parametrize("moved", [False, True])
def test_rtl_replaces_no_edit(cli, edited, moved):
    cli("rtl", ".")
    text = Path(edited).read_text() + "// mine\n"
    Path(edited).write_text(text)
    if moved:
        os.rename("vta_top.sv", "my_top.sv")
    outcome = cli("rtl", ".", "--config", BATCHED.name)
    assert Path(edited).read_text() == text
    assert (edited in outcome.err) == (moved or "pkg" in edited) == bool(outcome.code)


@pytest.mark.parametrize("backend", ["fsim", "tsim", "pynq"])
def test_run_refuses_a_race_unless_told(cli, backend):
    build = Builder()
    build.load(Memory.ACC, build.buffer("sums", data=np.arange(16, dtype=np.int32)))
    build.store(build.buffer("out", 16), push_prev=1)
    build.finish(pop_next=1)
    Image(build.build()).save("p.npz")
    refused = cli("run", "p.npz", "--backend", backend, "--out", "after.npz")
    assert refused.code == 1 and "has a race: instruction 1 (STORE OUT)" in refused.err
    assert os.listdir() == ["p.npz"] and cli("run", "p.npz", "--allow-races").code == 0
