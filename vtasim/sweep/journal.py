"""The points that sweeps have measured, kept in the cache so that a sweep can resume.

There is a file for each set of circumstances: the work, the costs, the logs, and vtasim's own
files. So nothing is reused after a change to the compiler.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import vtasim
from vtasim._native import core
from vtasim.errors import cause_of
from vtasim.schedules.lookup import SHIPPED
from vtasim.sweep.jobs import users_files
from vtasim.sweep.point import Point, as_stored, from_stored
from vtasim.tsim.cache import SETTING, cache_root

FORMAT = "vta-sweep-1"
_FILES_KEPT = 16


class Journal:
    """`points` has the earlier ones by their keys. Several sweeps may add to one file at once."""

    def __init__(self, circumstances: Iterable[object]) -> None:
        digest = hashlib.sha256(repr([*circumstances, *_stamps()]).encode()).hexdigest()
        self.path = cache_root() / "sweeps" / f"{FORMAT}-{digest[:32]}.jsonl"
        self.points: dict[str, Point] = {}
        self._is_writable = True
        self._append("")
        for line in self.path.read_bytes().splitlines() if self._is_writable else ():
            with contextlib.suppress(ValueError, TypeError, LookupError):  # A crash tore it.
                key, values = json.loads(line)
                self.points[key] = from_stored(values)
        self._forget_old_files()

    def add(self, key: str, point: Point) -> None:
        self._append(json.dumps([key, as_stored(point)]))

    def _append(self, line: str) -> None:
        if not self._is_writable:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab", buffering=0) as file:
                file.write(f"{line}\n".encode())
        except OSError as error:
            self._is_writable = False
            warnings.warn(
                f"cannot write to {self.path.parent} ({cause_of(error)}), so this sweep could not "
                f"resume; set {SETTING} to another folder",
                stacklevel=2,
            )

    def _forget_old_files(self) -> None:
        with contextlib.suppress(OSError):  # Another sweep may be doing the same.
            files = sorted(self.path.parent.glob("vta-sweep-*.jsonl"), key=os.path.getmtime)
            for old in files[:-_FILES_KEPT]:
                old.unlink()


def _stamps() -> list[tuple[str, int, int]]:
    package = Path(vtasim.__file__).parent
    own = [path for path in package.rglob("*") if path.suffix in (".py", ".json")]
    files = sorted(map(str, [*own, core.__file__, SHIPPED, *users_files()]))
    return [(file, (found := os.stat(file)).st_mtime_ns, found.st_size) for file in files]
