"""Finding Yosys, and running it on a design's sources."""

import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from vtasim.cli.reports.terminal import note
from vtasim.tsim.cache import cache_root, locked
from vtasim.tsim.conda import install_packages, restore_replaced
from vtasim.tsim.sources import write_sources
from vtasim.tsim.verilator import COMPLETE, ToolError

#: Its `read_slang` reads the SystemVerilog that Yosys's older reader cannot.
PACKAGE = "yosys>=0.69"
_LOG_LINES_SHOWN = 5


def find_yosys(program: str | None = None) -> Path:
    """The given program, or else conda-forge's, which is installed into the cache on first use."""
    if program:
        if not (found := shutil.which(program)):
            raise ToolError(f"there is no program {program}; name none, and one is installed")
        return Path(found).absolute()
    prefix = cache_root() / "yosys"
    with locked(prefix.with_suffix(".lock"), lambda: note("waiting for another installation")):
        restore_replaced(prefix)
        if not (prefix / COMPLETE).exists():
            note(f"installing Yosys from conda-forge into {prefix}")
            install_packages([PACKAGE], prefix, progress=note)
    return prefix / "bin" / "yosys"


def run(command: Iterable[object], folder: Path, log: str) -> None:
    """Runs a tool with its output in `log`, the end of which is the error if it fails."""
    words = [str(word) for word in command]
    with (folder / log).open("w") as output:
        failed = subprocess.run(words, cwd=folder, stdout=output, stderr=output).returncode
    if failed:
        ending = (folder / log).read_text().splitlines()[-_LOG_LINES_SHOWN:]
        raise ToolError("\n".join([f"{Path(words[0]).name} failed:", *ending]))


def map_design(
    files: Mapping[str, str], top: str, bus_bits: int, mapping: str, folder: Path, yosys: str | None
) -> Path:
    """Reads the files, runs the commands in `mapping`, and returns the netlist's JSON file."""
    write_sources(dict(files), folder)
    reading = f"read_slang --top {top} -G BusBits={bus_bits} {' '.join(files)}"
    script = f"{reading}; {mapping}; delete t:$scopeinfo; write_json netlist.json"
    run([find_yosys(yosys), "-p", script], folder, "yosys.log")
    return folder / "netlist.json"
