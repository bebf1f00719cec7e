"""Each recipe in docs/extending.md is applied to a copy of the source, and its example is run."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import nanobind
import pytest

from tests.support.shared import ROOT
from vtasim._native import core

_, *SECTIONS = re.split(r"^## ", (ROOT / "docs/extending.md").read_text(), flags=re.MULTILINE)


def blocks(section, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```$", section, re.DOTALL | re.MULTILINE))


def apply(diff, tree):
    """Hunks are found by their text, since line numbers would go stale with every edit."""
    for name, hunk in re.findall(r"^(?:---|\+\+\+) (\S+)\n((?:(?!---|\+\+\+).*\n)+)", diff, re.M):
        lines, path = hunk.splitlines(keepends=True), tree / name
        before, after = ("".join(line[1:] for line in lines if line[0] != drop) for drop in "+-")
        text = path.read_text() if before else ""
        assert text.count(before) == 1, f"{name} no longer has:\n{before}"
        path.write_text(text.replace(before, after))


def build_extension(tree, environment):
    settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dnanobind_DIR={nanobind.cmake_dir()}"]
    for arguments in (
        ["-B", "build", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=None", *settings],
        ["--build", "build"],
    ):
        subprocess.run(["cmake", *arguments], cwd=tree, env=environment, check=True)
    return tree / "build" / Path(core.__file__).name


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.splitlines()[0])
def test_recipe(section, tmp_path):
    for folder in ("vtasim", "hw/rtl", "tuning"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "CMakeLists.txt", tmp_path)
    diff = blocks(section, "diff")
    apply(diff, tmp_path)
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": sysconfig.get_path("platlib"),
    }
    if "vtasim/isa/table.py" in diff:
        generate = [sys.executable, "-S", "-m", "vtasim.isa.header"]
        subprocess.run(generate, cwd=tmp_path, env=environment, check=True)
    extension = build_extension(tmp_path, environment) if ".h\n" in diff else core.__file__
    shutil.copy(extension, tmp_path / "vtasim" / "_native")
    # With -S the installed vtasim's import hook stays off, and the copy is the one imported.
    example = [sys.executable, "-S", "-c", blocks(section, "py")]
    subprocess.run(example, cwd=tmp_path, env=environment, check=True)
