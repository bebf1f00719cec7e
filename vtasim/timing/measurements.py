"""Reading a table of programs and the times that they took on a board."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from vtasim.errors import FileError
from vtasim.files import read_text

MAX_MEASUREMENTS = 1000

_SECONDS = {"board_ms": 1e-3, "board_us": 1e-6, "board_s": 1.0}
_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_JSON_LINE, _TOP_BYTES = re.compile(rb'^(\xef\xbb\xbf)?[ \t]*{[ \t]*"', re.MULTILINE), 1 << 16


class Measurement(NamedTuple):
    name: str
    image: Path
    seconds: float


def holds_records(path: Path) -> bool:
    """Whether it is a tuning log, by its name or else by a line of JSON near its top."""
    if path.suffix.lower() in (".jsonl", ".csv") or not path.is_file():
        return path.suffix.lower() == ".jsonl"
    try:
        with path.open("rb") as file:
            return bool(_JSON_LINE.search(file.read(_TOP_BYTES)))
    except OSError:  # Reading it as a table says what is wrong.
        return False


def read_measurements(path: Path, folder: Path | None = None) -> list[Measurement]:
    """From a CSV with `program` and `board_ms`. Images are in `folder`, or beside it."""
    rows, header_line, delimiter = _rows_from_header(path)
    header = [_key(cell) for cell in rows[0][1]]
    times = [key for key in header if key in _SECONDS]
    if len(times) != 1 or header.count("program") != 1:
        raise FileError(
            f"{path}, line {header_line}: there must be one column named program, and one named "
            "board_ms, board_us or board_s"
        )
    measurements = []
    for line, cells in rows[1:]:
        if not any(cells) or cells[0].startswith("#") or list(map(_key, cells)) == header:
            continue
        where = f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise FileError(
                f"{where} has more cells than the header; quote any that holds {delimiter!r}"
            )
        row = dict(zip(header, cells, strict=False))
        name = row.get("program", "")
        image = (folder or path.parent) / (name if name.lower().endswith(".npz") else f"{name}.npz")
        seconds = _number(row.get(times[0], ""), where) * _SECONDS[times[0]]
        measurements.append(Measurement(name, image, seconds))
        if not name:
            raise FileError(f"{where} names no program; give the name of its .npz image")
    if len(measurements) > MAX_MEASUREMENTS:
        raise FileError(f"{path} has over the limit of {MAX_MEASUREMENTS:,} measurements")
    return measurements


def _key(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def _rows_from_header(path: Path) -> tuple[list[tuple[int, list[str]]], int, str]:
    """Numbered rows, from the first that has a `program` column under any usual delimiter."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise FileError(f"{path}, line {reader.line_num}: {error}") from None
        for at, (line, cells) in enumerate(rows):
            if len(cells) > 1 and "program" in map(_key, cells):
                return rows[at:], line, delimiter
    raise FileError(f"{path} has no header; its first line should be like: program,board_ms")


def _number(text: str, where: str) -> float:
    if _MAYBE_THOUSANDS.fullmatch(text):
        raise FileError(f"{where}: {text} can be read in two ways; write it with a decimal point")
    if not _NUMBER.fullmatch(text) or not (value := float(text.replace(",", "."))):
        raise FileError(f"{where}: the time is {text!r}; give a positive number, such as 5.69")
    return value
