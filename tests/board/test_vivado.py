"""The Vivado flow, as far as it can go without Vivado: a Tcl shell records the script's calls."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.bit_files import bit_file
from tests.support.designs import BATCHED
from tests.support.shared import ROOT
from vtasim.tsim.sources import sources, write_sources
from vtasim.tsim.verilator import find_verilator

RECORDER = """#!/usr/bin/env tclsh
set argv [lrange $argv [expr {[lsearch $argv -tclargs] + 1}] end]
proc unknown {args} { puts $args; return [lindex $args end] }
proc get_property {name of} { expr {$name eq "SLACK" ? $::env(SLACK) : "100%"} }
proc write_bitstream {force name} { file copy $::env(BITSTREAM) $name }
source vivado.tcl
"""


def vivado_command(folder, *flags):
    command = [sys.executable, "-m", "hw.syn.vivado", "--work", folder, "-o", folder / "a.bit"]
    return subprocess.run([*command, *flags], cwd=ROOT, capture_output=True, text=True)


def test_it_says_that_vivado_is_missing(tmp_path):
    failed = vivado_command(tmp_path, "--vivado", tmp_path / "vivado")
    assert failed.returncode == 1 and failed.stderr.startswith("error: Vivado is missing")


@pytest.mark.skipif(not shutil.which("tclsh"), reason="there is no tclsh")
def test_the_script_gives_a_bitstream_only_when_timing_is_met(tmp_path, monkeypatch):
    (tmp_path / "made.bit").write_bytes(bit_file())
    (tmp_path / "vivado").write_text(RECORDER)
    (tmp_path / "vivado").chmod(0o755)
    monkeypatch.setenv("BITSTREAM", str(tmp_path / "made.bit"))
    flags = ["--vivado", tmp_path / "vivado", "--config", BATCHED.name]

    monkeypatch.setenv("SLACK", "0.2")
    calls = vivado_command(tmp_path, *flags).stdout
    assert "-offset 0x43c00000 -range 0x4000" in calls
    assert "PCW_FPGA0_PERIPHERAL_FREQMHZ 100" in calls
    assert " ".join([*sources(BATCHED), "vta_shell.v"]) in calls
    assert (tmp_path / "a.bit").read_bytes() == bit_file()

    monkeypatch.setenv("SLACK", "-0.2")
    failed = vivado_command(tmp_path, *flags)
    assert failed.returncode == 1 and "misses 100 MHz" in failed.stderr


def test_the_shell_connects_every_port_of_the_core(tmp_path):
    files = write_sources(sources(BATCHED), tmp_path)
    verilator = find_verilator()
    lint = [verilator.path, "--lint-only", "-Wall", "--top-module", "vta_shell"]
    command = [*lint, *files, ROOT / "hw/syn/vta_shell.v"]
    result = subprocess.run(command, capture_output=True, text=True, env=verilator.environment())
    assert (result.returncode, result.stderr) == (0, "")


def test_the_shell_tells_vivado_how_the_core_uses_the_bus():
    shell = (ROOT / "hw/syn/vta_shell.v").read_text()
    (stated,) = re.findall(r'X_INTERFACE_PARAMETER = "([^"]*)" \*\)\s+output wire\s+m_axi_', shell)
    told = {name: int(value) for name, value in map(str.split, stated.split(","))}
    rtl = sources(BATCHED)
    (log_reads,) = re.findall(r"\.LogInFlight\((\d+)\)", rtl["vta_read_port.sv"])
    (top_length_bit,) = re.findall(r"logic \[(\d+):0\] len;", rtl["vta_pkg.sv"])
    assert told["SUPPORTS_NARROW_BURST"] == 1
    assert told["NUM_READ_OUTSTANDING"] == 1 << int(log_reads)
    assert told["MAX_BURST_LENGTH"] == 2 << int(top_length_bit)
