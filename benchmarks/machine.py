"""What the page of times says of the machine, and whether anything else is running on it."""

import os
import platform
import re
import subprocess
import time
from pathlib import Path

import onnxruntime

from benchmarks.harness import ROOT
from benchmarks.versions import children_seconds
from vtasim.fsim import kernels

#: The cores' worth of other work above which the machine is busy.
MOST_OTHER_WORK = 0.2


def _said(*command: str) -> str:
    try:
        return subprocess.check_output(command, cwd=ROOT, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _processor() -> str:
    if platform.system() == "Darwin":
        return _said("sysctl", "-n", "machdep.cpu.brand_string")
    facts = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = re.sub(r"\((R|TM)\)", "", facts.get("model name", platform.machine()))
    if "cpu family" not in facts:
        return name
    return f"{name} (family {facts['cpu family']}, model {facts['model']})"


def description() -> str:
    return (
        f"All these times are from one run, on {os.cpu_count()} idle cores of an {_processor()}, "
        f"where fsim's kernel is `{kernels()[0]}`.\nIt had {platform.system()}, "
        f"Python {platform.python_version()} and onnxruntime {onnxruntime.__version__}.\n"
    )


class OtherWork:
    """How many cores' worth of work others have done since this was made."""

    def __init__(self) -> None:
        self._start, self._before = time.monotonic(), self._seconds()

    @staticmethod
    def _seconds() -> float | None:
        if not (stat := Path("/proc/stat")).exists():
            return None
        user, nice, system = map(int, stat.read_text().split()[1:4])
        every = (user + nice + system) / os.sysconf("SC_CLK_TCK")
        return every - children_seconds() - time.process_time()

    def cores(self) -> float:
        if (now := self._seconds()) is None:  # The system's own average has to do.
            return max(0, os.getloadavg()[0] - 2)
        return (now - self._before) / (time.monotonic() - self._start)
