"""What a paper's table and figure share: the order of the designs, their names, and the notes."""

from __future__ import annotations

import re

from vtasim.display import counted, escaped
from vtasim.errors import FileError
from vtasim.estimate.objectives import ENERGY
from vtasim.sweep.point import SINGLE_LAYERS, Point
from vtasim.sweep.result import NOT_A_NETWORK, WIDER, Sweep

DAGGER, TIMES = "\N{DAGGER}", "\N{MULTIPLICATION SIGN}"
UNCHECKED = f"{DAGGER} In int8, with its accuracy unchecked. {WIDER}"
_FAILURES_NAMED = 3


def in_order(result: Sweep) -> list[Point]:
    """The points that ran, the best first. With a baseline they go by memory, each after that."""
    points = result.best_first()
    if not points:
        raise FileError("no design ran the work, so there is nothing to show")
    if not result.baseline:
        return points
    if result.objective != ENERGY:
        points.sort(key=lambda point: -(point.speedup or 0))
    memories = {x: at for at, x in enumerate(dict.fromkeys(p.memory for p in result.points))}
    return sorted(points, key=lambda point: (memories[point.memory], not point.baseline))


def label_of(result: Sweep, point: Point) -> str:
    marks = {
        "baseline": point.baseline,
        "too big": point.fits is False,
        f"{counted(len(point.refused_layers), 'layer')} on the host": point.refused_layers,
    }
    name = ", ".join(filter(None, (point.short_name, result.memory_of(point))))
    held = ", ".join(mark for mark, holds in marks.items() if holds)
    return f"{name} ({held})" if held else name


def wrapped(text: str, letters: int) -> list[str]:
    """Its lines, which break at spaces, or else after a + or a _."""
    lines = [""]
    for word in re.findall(r"\S*\s*", escaped(text)):
        is_long = len(word.rstrip()) > letters
        for part in re.findall(rf"[^+_]{{0,{letters - 1}}}.", word) if is_long else [word]:
            if lines[-1] and len(lines[-1] + part.rstrip()) > letters:
                lines.append("")
            lines[-1] += part
    return [line.rstrip() for line in lines]


def subject_names(result: Sweep) -> dict[str, str]:
    """What to call each network, by its name."""
    unchecked = result.unchecked
    return {
        name: name + DAGGER * (name in unchecked) for name in result.networks or [SINGLE_LAYERS]
    }


def notes_on(result: Sweep) -> list[str]:
    found = ["The recommended design is in bold."] * bool(result.recommended)
    found += result.readings() + [NOT_A_NETWORK] * (not result.networks)
    if result.chip and any(point.fits is False for point in result.quickest_first()):
        found.append(f"A design that is too big does not fit {result.chip.name}.")
    failed = {point.short_name: point for point in result.points if point.reason}
    real = [point for point in failed.values() if point.area]
    found += [f"Left out: {x.short_name}: {x.reason}." for x in real[:_FAILURES_NAMED]]
    if others := len(real[_FAILURES_NAMED:]):
        found.append(f"Also left out, as unable to run all the work: {counted(others, 'design')}.")
    if impossible := len(failed) - len(real):
        found.append(f"The grid also has {counted(impossible, 'design')} that VTA cannot encode.")
    return found + [UNCHECKED] * bool(result.unchecked)
