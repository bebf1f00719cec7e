"""The board's side as one file that any Python from 3.8 on can run."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path

import vtasim
from vtasim.files import PathLike, replacing

_MODULES = (
    "__init__.py",
    "caching.py",
    "display.py",
    "errors.py",
    "files.py",
    "streams.py",
    "isa/*.py",
    "board/*.py",
    "rpc/*.py",
    "agent/__init__.py",
    "agent/choice.py",
    "agent/flashing.py",
    "agent/remote.py",
    "agent/service.py",
)

# Older Pythons must be able to parse this.
_MAIN = """\
import sys

if sys.version_info < (3, 8):
    sys.exit("error: the agent needs Python 3.8 or later; use a PYNQ image from 2.7 on")

from agent_main import main

main()
"""


def write_agent(path: PathLike) -> None:
    """The same sources give the same bytes."""
    package = Path(vtasim.__file__).parent
    sources = {"__main__.py": _MAIN.encode()}
    # Outside its package, which imports NumPy, it can still say that NumPy is missing.
    sources["agent_main.py"] = (package / "agent" / "main.py").read_bytes()
    for pattern in _MODULES:
        for source in sorted(package.glob(pattern)):
            sources[f"vtasim/{source.relative_to(package).as_posix()}"] = source.read_bytes()
    with replacing(path) as file:
        file.write(b"#!/usr/bin/env python3\n")
        with zipfile.ZipFile(file, "w") as archive:
            for name, text in sources.items():
                archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    if os.path.isfile(path):
        mode = os.stat(path).st_mode
        os.chmod(path, mode | (mode & 0o444) >> 2)  # whoever may read it may run it
