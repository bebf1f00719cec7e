"""A copy of the source that a test may edit, and run in place of the installed vtasim."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support.shared import ROOT
from vtasim._native import core

#: With -S the installed vtasim's import hook stays off, and the copy is the one imported.
PYTHON = [sys.executable, "-S"]


class Copy:
    """Nothing is compiled: it has the installed extension module."""

    def __init__(self, tree):
        self.tree = tree
        for folder in ("vtasim", "hw/rtl", "tuning"):
            shutil.copytree(ROOT / folder, tree / folder)
        shutil.copy(core.__file__, tree / "vtasim" / "_native")
        self.environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join([str(tree), sysconfig.get_path("platlib")]),
        }

    def apply(self, diff):
        """Hunks are found by their text, since line numbers would go stale with every edit."""
        hunks = re.findall(r"^(?:---|\+\+\+) (\S+)\n((?:(?!---|\+\+\+).*\n)+)", diff, re.M)
        for name, hunk in hunks:
            lines, path = hunk.splitlines(keepends=True), self.tree / name
            before, after = ("".join(x[1:] for x in lines if x[0] != drop) for drop in "+-")
            text = path.read_text() if before else ""
            assert text.count(before) == 1, f"{name} no longer has:\n{before}"
            path.write_text(text.replace(before, after))

    def add_rows(self, *rows):
        table = self.tree / "vtasim/isa/table.py"
        (last,) = re.findall(r"^    MUL = .*\n", table.read_text(), re.M)
        added = "".join(f"    {row}\n" for row in rows)
        table.write_text(table.read_text().replace(last, last + added))

    def run(self, *command, succeeds=True):
        """What it printed, on both streams."""
        done = subprocess.run(
            command, cwd=self.tree, env=self.environment, capture_output=True, text=True
        )
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr
