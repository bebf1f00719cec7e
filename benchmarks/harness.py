"""What the benchmark scripts share. Run one as `uv run python -m benchmarks.<name>`."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from vtasim.cli.reports.tables import print_table

SHARED = Path(__file__).resolve().parents[2] / "shared"
#: The exit status of a benchmark that is nothing but a comparison with absent reference data.
NEEDS_SHARED = 77


@dataclass(frozen=True)
class Figure:
    """One measurement, with the bound that it should keep to, if any."""

    what: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return bool(self.value >= self.at_least)
        return None if self.at_most is None else bool(self.value <= self.at_most)

    def row(self) -> tuple[str, str, str, bool | None]:
        target = ""
        if self.at_least is not None:
            target = f"at least {self._amount(self.at_least)}"
        elif self.at_most is not None:
            target = f"at most {self._amount(self.at_most)}"
        return self.what, self._amount(self.value), target, self.met

    def _amount(self, value: float) -> str:
        places = int(value % 1 == 0.5)  # Block RAMs are counted in halves.
        number = f"{value:,.{places}f}" if abs(value) >= 100 else f"{value:.3g}"
        return number + (self.unit if self.unit in ("", "%", "x") else f" {self.unit}")


def shared(relative: str) -> Path:
    path = SHARED / relative
    if not path.exists():
        print(f"this benchmark needs the reference data: {path} is missing", file=sys.stderr)
        sys.exit(NEEDS_SHARED)
    return path


def recorded_layers() -> list[Path]:
    """TVM's programs for ResNet-18's C2 to C11, or none where there is no reference data."""
    if not (SHARED / "programs").exists():
        return []
    return [shared(f"programs/resnet18/1x16-C{number}.npz") for number in range(2, 12)]


def run_yardstick(*instruction_set: str, copies: int = 1) -> list[list[dict]]:
    """Three rounds, in each of which this many copies run at once."""
    with tempfile.TemporaryDirectory() as folder:
        binary, rounds = Path(folder) / "yardstick", []
        source, command = Path(__file__).with_name("yardstick.c"), [binary, *instruction_set]
        subprocess.run(["gcc", "-O2", source, "-o", binary], check=True)
        for _ in range(3):
            running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(copies)]
            rounds.append([json.loads(process.communicate()[0]) for process in running])
    return rounds


@cache
def yardstick() -> dict:
    """This core's `scalar_gops` and `peak_gops`, and the instruction set of the `peak`."""
    runs = [run for (run,) in run_yardstick()]
    return {key: max(run[key] for run in runs) for key in runs[0]}


def scalar_seconds(operations: float) -> float:
    """How long the scalar yardstick takes for this many operations."""
    return operations / (yardstick()["scalar_gops"] * 1e9)


def best_seconds(action: Callable[[], object], repeat: int = 5) -> float:
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def report(figures: Iterable[Figure]) -> None:
    """Print the figures, and exit 1 if any misses its target."""
    figures = list(figures)
    print_table(["what", "measured", "target", "met"], [figure.row() for figure in figures])
    sys.exit(any(figure.met is False for figure in figures))
