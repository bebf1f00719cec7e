"""fsim's core, compiled for 64-bit Arm and run by qemu."""

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.shared import ROOT
from tests.support.standalone import SOURCES, standard_input

COMPILER = shlex.split(os.environ.get("VTASIM_ARM_CXX", "aarch64-linux-gnu-g++"))
QEMU = "qemu-aarch64"
#: Two of qemu's CPUs: one with the dot-product instructions, and one on which they are illegal.
WITH_DOTS, WITHOUT_DOTS = "neoverse-n1", "cortex-a72"
#: The module's own optimisation, since the kernels' assembly must hold under it.
_FLAGS = ["-std=c++17", "-O3", "-Wall", "-Wextra", f"-I{ROOT}"]


def missing_tools():
    """What to say if they are not installed, or else None."""
    if absent := [tool for tool in (COMPILER[0], QEMU) if not shutil.which(tool)]:
        return f"there is no {' or '.join(absent)}; install g++-aarch64-linux-gnu and qemu-user"
    return None


def build(folder):
    def compiled(source):
        target = folder / f"{source.stem}.o"
        subprocess.run([*COMPILER, *_FLAGS, "-c", source, "-o", target], check=True)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compiled, [*SOURCES, Path(__file__).with_suffix(".cpp")]))
    subprocess.run([*COMPILER, "-static", *objects, "-o", folder / "fsim"], check=True)
    return folder / "fsim"


def run(binary, cpu, config, programs):
    """The kernel that was chosen, and the memory that the programs left, end to end."""
    command = [QEMU, "-cpu", cpu, binary]
    done = subprocess.run(command, input=standard_input(config, programs), capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    kernel, memory = done.stdout.split(b"\n", 1)
    return kernel.decode(), memory
