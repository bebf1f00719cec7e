"""A sweep as a table for a paper, in Markdown or LaTeX."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from vtasim.display import escaped, percent
from vtasim.errors import FileError
from vtasim.files import PathLike, write_text
from vtasim.sweep.comparison import (
    DAGGER,
    TIMES,
    in_order,
    label_of,
    notes_on,
    subject_names,
    wrapped,
)
from vtasim.sweep.point import Point
from vtasim.sweep.result import Sweep, amount, ratio, thousandths

_AREAS = {"luts": "LUTs", "dsps": "DSPs", "brams": "BRAMs"}
#: The last columns: the time, the energy and the areas.
_COSTS = 2 + len(_AREAS)
#: What a page holds of a LaTeX table, and the longest line of a header.
_MOST_ROWS, _MOST_LETTERS, _HEADER_LETTERS = 42, 96, 16
#: An underscore within a word is only itself.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = {
    **{sign: rf"\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    TIMES: r"$\times$",
    DAGGER: r"$^\dagger$",
}
#: The accents that every LaTeX font has, by their combining characters.
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030c\u0327", "`'^~=\"vc", strict=True))


class _Sheet(NamedTuple):
    """The first column is text, and the others are numbers. `bold` is the recommended row."""

    caption: str
    headers: list[str]
    rows: list[list[str]]
    bold: int | None
    notes: list[str]


def write_table(result: Sweep, path: PathLike) -> None:
    """Each design's speed-ups, or with no baseline its times. `path` ends in .md or .tex."""
    write_text(path, table_format(path)(_sheet(result)))


def table_format(path: PathLike) -> Callable[[_Sheet], str]:
    formats = {".md": _markdown, ".tex": _latex}
    if (suffix := Path(path).suffix.lower()) not in formats:
        raise FileError(f"cannot write the table {path}; end its name in {' or '.join(formats)}")
    return formats[suffix]


def _sheet(result: Sweep) -> _Sheet:
    points, names = in_order(result), subject_names(result)
    time = thousandths([seconds for point in points for seconds, _ in point.times().values()])
    energy = thousandths([point.comparable(point.energy_joules) for point in points])

    def cells(point: Point) -> list[tuple[str, str]]:
        found = [("design", label_of(result, point))]
        if point.speedup:
            found += [(names[name], ratio(x, TIMES)) for name, x in point.network_speedups.items()]
            found += [
                (f"geomean{DAGGER * bool(result.unchecked)}", ratio(point.speedup, TIMES))
            ] * (len(names) > 1)
        else:
            found += [(names[name], time(seconds)) for name, (seconds, _) in point.times().items()]
        found += [("error", percent(point.float_error) or "")] * bool(point.network_errors)
        found += [("ms", time(point.comparable(point.seconds)))] * bool(
            point.speedup or len(names) > 1
        )
        found.append(("mJ", energy(point.comparable(point.energy_joules))))
        return found + [(_AREAS[name], amount(getattr(point, name))) for name in _AREAS]

    rows = [cells(point) for point in points]
    what = "Each design's speed-up" if result.baseline else "Each design's time in ms"
    work = "one run of each network" if result.networks else "one image"
    caption = (
        f"{what}, with the host's work. Time (ms) and the device's energy (mJ) are for {work} at "
        f"{result.costs.clock_mhz:g} MHz. They and the areas are estimates."
    )
    bold = next((at for at, point in enumerate(points) if point.recommended), None)
    texts = [[text for _, text in row] for row in rows]
    return _Sheet(caption, [header for header, _ in rows[0]], texts, bold, notes_on(result))


def _markdown(sheet: _Sheet) -> str:
    def plain(text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", escaped(text))

    rows = [[*map(plain, row)] for row in (sheet.headers, *sheet.rows)]
    if sheet.bold is not None:
        rows[1 + sheet.bold] = [f"**{text}**" for text in rows[1 + sheet.bold]]
    first, *others = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, [":" + "-" * (first - 1), *("-" * (width - 1) + ":" for width in others)])
    lines = [
        "| " + " | ".join([name.ljust(first), *map(str.rjust, numbers, others)]) + " |"
        for name, *numbers in rows
    ]
    return "\n".join(
        [*lines, "", plain(sheet.caption), "", *(f"- {plain(x)}" for x in sheet.notes), ""]
    )


def _latex(sheet: _Sheet) -> str:
    """What would not fit a page goes on in another table: the costs, and further rows."""
    headers = [wrapped(text, _HEADER_LETTERS) for text in sheet.headers]
    cells = zip(headers, *sheet.rows, strict=True)
    width = sum(max(map(len, [*header, *texts])) + 2 for header, *texts in cells)
    columns = range(1, len(headers))
    is_wide = width > _MOST_LETTERS and len(columns) > _COSTS
    groups = [columns[:-_COSTS], columns[-_COSTS:]] if is_wide else [columns]
    rows = [
        [rf"\textbf{{{x}}}" if at == sheet.bold else x for x in map(_for_latex, row)]
        for at, row in enumerate(sheet.rows)
    ]
    lines = ["% It needs no package. With graphicx, a table that is too wide shrinks to fit."]
    caption, notes = sheet.caption, sheet.notes
    for start in range(0, len(rows), _MOST_ROWS):
        page = [[*map(_stacked, headers)], *rows[start : start + _MOST_ROWS]]
        for group in groups:
            head, *body = (" & ".join(row[at] for at in (0, *group)) + r" \\" for row in page)
            lines += _float(caption, len(group), [head, r"\hline", *body], notes)
            caption, notes = "The same comparison, continued.", []
        lines += [r"\clearpage"] * (start + _MOST_ROWS < len(rows))
    return "\n".join([*lines, ""])


def _float(caption: str, numbers: int, rows: list[str], notes: list[str]) -> list[str]:
    return [
        r"\begin{table*}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_for_latex(caption)}}}\smallskip",
        rf"\sbox0{{\begin{{tabular}}{{l{'r' * numbers}}}",
        *(r"\hline", *rows, r"\hline"),
        r"\end{tabular}}",
        r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
        r"\usebox0\par\smallskip\raggedright",
        *map(_for_latex, notes),
        r"\end{table*}",
    ]


def _stacked(lines: list[str]) -> str:
    text = r"\\".join(map(_for_latex, lines))
    return rf"\shortstack[r]{{{text}}}" if lines[1:] else text


def _for_latex(text: str) -> str:
    """In ASCII, so that any engine takes it. A letter that fonts may lack goes by its number."""

    def letter(char: str) -> str:
        base, *marks = list(unicodedata.normalize("NFD", char))
        if char.isascii() or char in _LATEX:
            return _LATEX.get(char, char)
        if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
            return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
        return f"(U+{ord(char):04X})"

    letters = "".join(map(letter, unicodedata.normalize("NFC", escaped(text))))
    return re.sub("-(?=-)", "-{}", letters)
