"""A sweep as a figure: bars against a baseline, or else each design's time against its size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vtasim.display import percent
from vtasim.estimate.objectives import ENERGY
from vtasim.files import PathLike
from vtasim.plots import new_figure, saved
from vtasim.sweep.comparison import (
    DAGGER,
    TIMES,
    UNCHECKED,
    in_order,
    label_of,
    notes_on,
    subject_names,
    wrapped,
)
from vtasim.sweep.point import Point
from vtasim.sweep.result import Sweep, ratio

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: In inches: the text of a page with two columns, a bar's row, what a row of panels needs besides,
#: the narrowest panel, and a letter of a label.
_PAGE, _ROW, _FRAME, _PANEL, _LETTER = 7.0, 0.17, 0.7, 1.15, 0.062
_FONT, _SMALL_FONT = 8, 7
_LONGEST_LABEL, _MOST_BARS = 48, 64
#: The room after the longest bar, for its speed-up.
_ROOM_FOR_TEXT = 0.42
#: They differ in lightness and pattern too, for a page in black and white.
_DEVICE = {"color": "#2a6099", "label": "device"}
_HOST = {"color": "#f3c387", "hatch": "/////", "edgecolor": "#b9772a", "label": "host"}
_MEAN = {"color": "#9a9a9a"}

_COLOURS, _MARKERS = 10, "os^Dv<>PX*"
_MOST_SERIES, _SERIES_IN_A_COLUMN = _COLOURS * len(_MARKERS), 25


def plot_sweep(result: Sweep, path: PathLike | None = None) -> Figure:
    """With a baseline, each network's time on each design, split into the device's and the host's.

    Without one, the time or the energy against the multipliers and the scratchpads. A `path` ends
    in .png, .svg or .pdf.
    """
    return saved(_bars(result) if result.baseline else _against_size(result), path)


def _bars(result: Sweep) -> Figure:
    points, names = in_order(result), subject_names(result)
    notes = notes_on(result)
    if len(points) > _MOST_BARS:
        ranks = sorted(result.best_first(), key=lambda p: not (p.recommended or p.baseline))
        kept = set(map(id, ranks[:_MOST_BARS]))
        notes.append(f"These are the best {_MOST_BARS} of {len(points):,} points.")
        points = [point for point in points if id(point) in kept]
    labels = [_bar_label(result, point) for point in points]
    lines = [line for label in labels for line in label.splitlines()]
    room = _PAGE - _LETTER * max(map(len, lines))
    panels = len(names) + (len(names) > 1)
    rows = math.ceil(panels / (room // _PANEL))
    columns = math.ceil(panels / rows)
    letters = int(room / columns / _LETTER) - 1
    titles = [_wrapped(name, letters) for name in names.values()]
    footer = _wrapped(" ".join(notes), int(_PAGE / _LETTER * _FONT / _SMALL_FONT))
    pitch = _ROW * max(1, 0.8 * _most_lines(labels))
    height = rows * (pitch * len(points) + _FRAME + _ROW * (_most_lines(titles) - 1))
    height += _ROW * (1 + _most_lines([footer]))

    figure = new_figure(figsize=(_PAGE, height), dpi=200, layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, name, title in zip(grid, names, titles, strict=False):
        totals, hosts = zip(*(point.times()[name] for point in points), strict=True)
        device = [1e3 * (total - host) for total, host in zip(totals, hosts, strict=True)]
        axes.barh(range(len(points)), device, linewidth=0, **_DEVICE)
        axes.barh(range(len(points)), [1e3 * x for x in hosts], left=device, linewidth=0, **_HOST)
        speedups = [point.network_speedups[name] for point in points]
        _finish(axes, title, "time (ms)", [1e3 * x for x in totals], speedups, room / columns)
    if len(names) > 1:
        axes, means = grid[len(names)], [point.speedup or 1 for point in points]
        axes.barh(range(len(points)), times := [1 / mean for mean in means], **_MEAN)
        title = f"geometric mean{DAGGER * bool(result.unchecked)}"
        _finish(axes, title, "time / baseline's", times, means, room / columns)
    grid[0].set_yticks(range(len(points)), labels)
    grid[0].set_ylim(len(points) - 0.4, -0.6)
    for axes in grid[::columns]:
        for label, point in zip(axes.get_yticklabels(), points, strict=True):
            label.set(fontweight="bold" if point.recommended else "normal", parse_math=False)
    for axes in grid[panels:]:
        axes.remove()
    legend = grid[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper right", ncols=2, frameon=False, fontsize=_FONT)
    figure.supxlabel(footer, x=0.01, ha="left", fontsize=_SMALL_FONT, parse_math=False)
    return figure


def _bar_label(result: Sweep, point: Point) -> str:
    error = f", error {percent(point.float_error)}" if point.network_errors else ""
    return _wrapped(label_of(result, point) + error, _LONGEST_LABEL)


def _finish(
    axes: Axes,
    title: str,
    unit: str,
    lengths: Sequence[float],
    speedups: Sequence[float],
    inches: float,
) -> None:
    from matplotlib.ticker import MaxNLocator

    for row, (length, speedup) in enumerate(zip(lengths, speedups, strict=True)):
        text = f" {ratio(speedup, TIMES)}"
        axes.text(length, row, text, va="center_baseline", fontsize=_SMALL_FONT)
    axes.set_xlim(0, max(lengths) * inches / (inches - _ROOM_FOR_TEXT))
    axes.set_title(title, fontsize=_FONT, parse_math=False)
    axes.set_xlabel(unit, fontsize=_FONT)
    axes.xaxis.set_major_locator(MaxNLocator(round(2 * inches), steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.tick_params(labelsize=_SMALL_FONT, left=False)
    axes.spines[["top", "right"]].set_visible(False)


def _wrapped(text: str, letters: int) -> str:
    return "\n".join(wrapped(text, letters))


def _most_lines(texts: Sequence[str]) -> int:
    return 1 + max(text.count("\n") for text in texts)


def _against_size(result: Sweep) -> Figure:
    from matplotlib.ticker import AutoLocator, LogLocator, NullFormatter

    series: dict[str, list[Point]] = {}
    for point in in_order(result):
        shape = "+".join([point.design.split("_")[0], *point.short_name.split("+")[1:]])
        label = f"{shape}, {result.memory_of(point) or f'{point.bus_bits}-bit bus'}"
        series.setdefault(label, []).append(point)
    shown = list(series)[:_MOST_SERIES]
    columns = math.ceil(len(shown) / _SERIES_IN_A_COLUMN)
    width = 8 + columns * (0.7 + _LETTER * max(map(len, shown)))

    figure = new_figure(figsize=(width, 5), dpi=120, layout="constrained")
    by_multipliers, by_bytes = figure.subplots(1, 2, sharey=True)
    for at, label in enumerate(shown):
        members = sorted(series[label], key=lambda point: point.scratchpad_bytes or 0)
        spent = [1e3 * point.spent(result.objective) for point in members]
        # Neighbours differ in both, and no pair comes twice.
        marker = _MARKERS[(at + at // _COLOURS) % len(_MARKERS)]
        look = {"color": f"C{at % _COLOURS}", "marker": marker, "alpha": 0.8}
        by_multipliers.plot([p.multipliers for p in members], spent, linestyle="", **look)
        by_bytes.plot(
            [(p.scratchpad_bytes or 0) / 1024 for p in members], spent, label=label, **look
        )

    work = "a run" if result.networks else "an image"
    measure = f"time for {work}, with the host's (ms)"
    if result.objective == ENERGY:
        measure = f"the device's energy for {work} (mJ)"
    by_multipliers.set(xlabel="multipliers", ylabel=measure, yscale="log")
    by_bytes.set(xlabel="scratchpads (KiB)")
    for axes in (by_multipliers, by_bytes):
        axes.set_xscale("log", base=2)
        axes.set_xlim(axes.dataLim.xmin / 1.5, axes.dataLim.xmax * 1.5)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    low, high = by_bytes.get_ylim()
    ticks = LogLocator(subs=(1, 2, 3, 5, 7) if high < 100 * low else (1,))
    by_bytes.yaxis.set_major_locator(ticks if high > 4 * low else AutoLocator())
    by_bytes.yaxis.set_major_formatter("{x:,g}")
    by_bytes.yaxis.set_minor_formatter(NullFormatter())
    title = f"the best {len(shown)} of {len(series):,}" if len(shown) < len(series) else None
    figure.legend(
        loc="outside right upper", frameon=False, ncols=columns, fontsize=_FONT, title=title
    )
    if result.unchecked:
        names = ", ".join(subject_names(result).values())
        footer = _wrapped(f"{names}. {UNCHECKED}", int(width / _LETTER))
        figure.supxlabel(footer, fontsize=_FONT, parse_math=False)
    return figure
