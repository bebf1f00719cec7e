"""Transformers on a design with `rows`, beside `plus`.

It needs the same folder as `transformer_accuracy`, and has the same inputs.
"""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import transformer_accuracy
from benchmarks.harness import Figure, report
from benchmarks.models import ROWS_DESIGN, write_built_in
from benchmarks.transformer_accuracy import embedding
from benchmarks.whole_networks import on_rtl
from vtasim.fsim import Fsim
from vtasim.graph import AccuracyWarning, compile_model
from vtasim.graph.evaluation import cosine
from vtasim.isa import Config

#: With `rows` at `fast`: the most cycles, the host's most milliseconds, and the least cosine.
GOALS = {
    "vit_tiny": (7_000_000, 15, None),
    "MiniLM": (4_000_000, None, 0.99),
    "DINOv2 (dynamo)": (None, None, 0.985),
}
MOST_LAUNCHES = 2


class Run:
    """A line of the table. On tsim it must be exact, and take the timing model's cycles."""

    def __init__(self, case: tuple, design: str, precision: str) -> None:
        name, path, calibration, tests, *_ = case
        model = compile_model(path, calibration, Config.load(design), precision=precision)
        with Fsim(model.config) as device, model.open(device) as session:
            runs = [session.run(feed) for feed in tests]
        last = runs[-1]
        assert model.verify(tests[-1], last), "fsim differs from NumPy"
        pairs = zip(runs, map(model.float_outputs, tests), tests, strict=True)
        self.cosine = np.mean(
            [cosine(*(embedding(x, f) for x in (r.output, *y.values()))) for r, y, f in pairs]
        )
        self.cycles, self.launches = last.cycles, last.launches
        self.host = 1e3 * last.board.host_seconds
        is_goal = design == ROWS_DESIGN and precision == "fast" and name in GOALS
        self.goals = GOALS[name] if is_goal else None
        if is_goal and self.goals[0]:
            assert on_rtl(model, tests[-1], None).cycles == self.cycles, "tsim takes other cycles"
        self.what = f"{name}, {'`rows`' if design == ROWS_DESIGN else '`plus`'}, `{precision}`"

    def _bounds(self) -> list[Figure]:
        if not self.goals:
            return []
        cycles, host, least_cosine = self.goals
        figures = (
            Figure("", self.cycles, "cycles", at_most=cycles),
            Figure("", self.host, "ms", at_most=host),
            Figure("", self.launches, "launches", at_most=MOST_LAUNCHES),
            Figure("", self.cosine, at_least=least_cosine),
        )
        return [figure for figure in figures if figure.met is not None]

    @property
    def met(self) -> bool | None:
        return all(figure.met for figure in self._bounds()) if self.goals else None

    def cells(self) -> dict[str, str]:
        return {
            "what": self.what,
            "cycles": f"{self.cycles:,}",
            "host, ms": f"{self.host:,.1f}",
            "launches": str(self.launches),
            "cosine": f"{self.cosine:.4f}",
            "target": ", ".join(figure.cells()["target"] for figure in self._bounds()),
        }


def cases(folder: Path) -> Iterator[tuple]:
    path, image = write_built_in("vit_tiny", folder)
    noise = np.random.default_rng(1).standard_normal((12, *np.load(image).shape), "f")
    feeds = [{"image": x} for x in noise]
    yield "vit_tiny", path, feeds[:8], feeds[8:]
    trained = transformer_accuracy.cases(transformer_accuracy.exports())
    yield from (case for case in trained if "torchscript" not in case[0])


def measure() -> list[Run]:
    warnings.simplefilter("ignore", AccuracyWarning)
    ways = ("plus", "fast"), (ROWS_DESIGN, "fast"), ("plus", "auto"), (ROWS_DESIGN, "auto")
    with tempfile.TemporaryDirectory() as folder:
        return [Run(case, *way) for case in cases(Path(folder)) for way in ways]


if __name__ == "__main__":
    report(measure())
