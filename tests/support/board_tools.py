"""What the board's tests need from outside, kept in .tools/: a Python 3.8, and pynq's source.

They fetch it when they first need it. `python -m tests.support.board_tools` does so beforehand.
"""

import contextlib
import fcntl
import functools
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.shared import ROOT
from vtasim.tsim.conda import install_packages

TOOLS = ROOT / ".tools"
PYNQ_VERSIONS = ("2.7.0", "3.1.2")
_IS_BOARD_LIKE = "import sys, numpy; sys.exit(sys.version_info[:2] != (3, 8))"


@contextlib.contextmanager
def _alone():
    TOOLS.mkdir(exist_ok=True)
    with open(TOOLS / "board.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _succeeds(*command):
    if not shutil.which(command[0]):
        return False
    return subprocess.run(command, capture_output=True).returncode == 0


@functools.cache
def python38():
    """A Python 3.8 with NumPy, as on PYNQ 2.7. VTASIM_PYTHON38 names one that you have."""
    if given := os.environ.get("VTASIM_PYTHON38"):
        return given
    folder = TOOLS / "py38"
    python = folder / "bin" / "python"
    with _alone():
        if not _succeeds(python, "-I", "-c", _IS_BOARD_LIKE):
            install_packages(["python=3.8"], folder)
            _succeeds(
                os.environ.get("UV", "uv"),
                "pip",
                "install",
                "--no-config",
                "--python",
                python,
                "numpy",
            )
        if not _succeeds(python, "-I", "-c", _IS_BOARD_LIKE):
            raise RuntimeError("could not get a Python 3.8 with NumPy; set VTASIM_PYTHON38 to one")
    return str(python)


def pynq_source(version):
    """A folder with the Python files and the PYNQ-Z1 bitstream of pynq's source distribution."""
    folder = TOOLS / f"pynq-{version}"
    with _alone():
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=TOOLS) as scratch:
                download = ["-m", "pip", "download", "-q", "--no-deps", "-d", scratch]
                subprocess.run([sys.executable, *download, f"pynq=={version}"], check=True)
                with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                    for member in archive:  # Debian 12's Python has no filters for `extract`.
                        if member.isfile() and member.name.endswith((".py", "Z1/base/base.bit")):
                            target = Path(scratch, member.name).resolve()
                            assert target.is_relative_to(Path(scratch).resolve())
                            target.parent.mkdir(parents=True, exist_ok=True)
                            target.write_bytes(archive.extractfile(member).read())
                (Path(scratch) / folder.name).rename(folder)
    return folder


if __name__ == "__main__":
    print(python38(), *map(pynq_source, PYNQ_VERSIONS), sep="\n")
