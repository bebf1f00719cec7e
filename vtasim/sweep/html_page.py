"""A sweep as one HTML page. Its markup and script are in page/."""

from __future__ import annotations

import json
import math
from pathlib import Path

from vtasim.display import Table, joules, milliseconds, percent
from vtasim.errors import FileError
from vtasim.estimate import Chip
from vtasim.files import PathLike
from vtasim.graph.profiling.network_profile import LAYER_HEADERS, layer_row
from vtasim.sweep.point import Point
from vtasim.sweep.ranking import USUAL_CHIP, share_of
from vtasim.sweep.result import RESOURCES, Sweep, amount, describe, ratio, refusal
from vtasim.timing.pages import fill_page, packed

_FOLDER = Path(__file__).with_name("page")


def write_html(result: Sweep, path: PathLike) -> None:
    """The Pareto front, and for any design that is chosen there, each layer's costs."""
    points = result.best_first()
    if not points:
        raise FileError(f"cannot write {path}: no design ran the work, so there is nothing to show")
    chip = result.chip or Chip(USUAL_CHIP.name)
    work = "a run" if result.networks else "an image"
    limits = {
        f"estimated share of {chip.name} (%)": 100 if result.chip else math.inf,
        f"estimated energy for {work} (mJ)": math.inf,
        **{f"estimated {title}": getattr(chip, name) for name, title in RESOURCES.items()},
    }
    data = {
        "title": result.title,
        "verdict": result.verdict(),
        "caveats": result.caveats(),
        "time": f"estimated time for {work}, with the host's (ms)",
        "axes": [{"title": title, "limit": _finite(limit)} for title, limit in limits.items()],
        "designs": [_design(result, point) for point in points],
        "table": result.table(points).texts(),
        "left_out": result.left_out().texts(),
    }
    fill_page(_FOLDER / "sweep.html", [_FOLDER / "sweep.js"], data, path)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _design(result: Sweep, point: Point) -> dict[str, object]:
    area = {title: getattr(point, name) for name, title in RESOURCES.items()}
    figures = {
        **({"speed-up": ratio(point.speedup)} if point.speedup else {}),
        **({"error": percent(point.float_error)} if point.network_errors else {}),
        "cycles": f"{point.cycles:,}",
        "utilisation": percent(point.utilisation),
        "time, estimated": milliseconds(point.seconds or 0),
        "of which the host's": milliseconds(point.host_seconds or 0),
        "energy, estimated": joules(point.energy_joules or 0),
        **{f"{title}, estimated": amount(used) for title, used in area.items()},
    }
    layers = Table(LAYER_HEADERS, [layer_row(layer) for layer in point.layers])
    share, energy = share_of(point, result.chip), point.comparable(point.energy_joules)
    return {
        "name": describe(point),
        "milliseconds": 1e3 * point.comparable(point.seconds),
        "costs": [_finite(100 * share), 1e3 * energy, *area.values()],
        **{flag: getattr(point, flag) for flag in ("fits", "pareto", "recommended")},
        "figures": list(figures.items()),
        "warning": refusal(point),
        "config": result.config_of(point).to_json(),
        "layers": packed(json.dumps(layers.texts()).encode()),
    }
