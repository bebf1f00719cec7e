"""A sweep's results as CSV and as a plot."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vtasim.errors import FileError
from vtasim.files import PathLike, write_text
from vtasim.plots import new_figure, saved
from vtasim.sweep.point import Point

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NESTED = ("layer_cycles", "schedules", "network_cycles", "layers")
_MARKERS = {64: "o", 128: "s", 256: "^", 512: "D"}
_LINES = {64: "-", 128: "--", 256: "-.", 512: ":"}


def write_csv(points: Sequence[Point], path: PathLike) -> None:
    """A row for each point, with a column of cycles for each layer."""
    layers = list(dict.fromkeys(name for point in points for name in point.layer_cycles))
    columns = [name for name in Point.__annotations__ if name not in _NESTED]
    networks = list(dict.fromkeys(name for point in points for name in point.network_cycles))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        [*columns, *(f"cycles_{name}" for name in layers), *(f"total_{name}" for name in networks)]
    )
    for point in points:
        cells = [*(getattr(point, name) for name in columns), *map(point.layer_cycles.get, layers)]
        writer.writerow(map(_cell, [*cells, *map(point.network_cycles.get, networks)]))
    write_text(path, text.getvalue())


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    value = ", ".join(value) if isinstance(value, list) else value
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value
    return float(f"{value:.6g}") if isinstance(value, float) else value


def write_plot(points: Sequence[Point], path: PathLike | None = None) -> Figure:
    """Cycles against multipliers and scratchpad bytes. A `path` ends in .png, .svg or .pdf."""
    from matplotlib.ticker import AutoLocator, EngFormatter, LogLocator, NullFormatter

    has_memories = len({(p.latency, p.bandwidth) for p in points}) > 1
    series: dict[tuple[int, str, int], list[tuple[float, int]]] = {}
    for p in points:
        if p.cycles_per_image and p.multipliers and p.scratchpad_bytes:
            shape = "+".join([p.design.split("_")[0], *p.short_name.split("+")[1:]])
            if has_memories:
                shape += f", latency {p.latency}" + f", {p.bandwidth} B/cycle" * bool(p.bandwidth)
            key = (p.multipliers, shape, p.bus_bits)
            series.setdefault(key, []).append((p.scratchpad_bytes / 1024, p.cycles_per_image))
    if not series:
        raise FileError("no design ran the layers, so there is no plot")

    figure = new_figure(figsize=(11, 4.6), dpi=120, layout="constrained")
    by_multipliers, by_bytes = figure.subplots(1, 2, sharey=True)
    shapes = list(dict.fromkeys(shape for _, shape, _ in sorted(series)))
    for (multipliers, shape, bus), members in sorted(series.items()):
        sizes, counts = zip(*sorted(members), strict=True)
        colour, marker = f"C{shapes.index(shape) % 10}", _MARKERS[bus]
        by_multipliers.plot([multipliers] * len(counts), counts, marker, color=colour, alpha=0.7)
        label = f"{shape}, {bus}-bit bus"
        by_bytes.plot(sizes, counts, marker + _LINES[bus], color=colour, label=label)

    by_multipliers.set(xlabel="multipliers", ylabel="cycles for each image", yscale="log")
    by_bytes.set(xlabel="scratchpads (KiB)")
    for axes in (by_multipliers, by_bytes):
        axes.set_xscale("log", base=2)
        axes.set_xlim(axes.dataLim.xmin / 1.5, axes.dataLim.xmax * 1.5)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    low, high = by_bytes.get_ylim()
    ticks = LogLocator(subs=(1, 2, 3, 5, 7) if high < 100 * low else (1,))
    by_bytes.yaxis.set_major_locator(ticks if high > 4 * low else AutoLocator())
    by_bytes.yaxis.set_major_formatter(EngFormatter())
    by_bytes.yaxis.set_minor_formatter(NullFormatter())
    figure.legend(loc="outside right upper", frameon=False, ncols=1 + len(series) // 20)
    return saved(figure, path)
