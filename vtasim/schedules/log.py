"""Logs: JSON lines, a record on each, which survive a crash at any byte."""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from vtasim.errors import FileError
from vtasim.files import NOT_UTF8, PathLike, read_bytes, require_appendable
from vtasim.isa import Config
from vtasim.schedules import autotvm
from vtasim.schedules.records import FORMAT_FAMILY, Record

MAX_LOG_BYTES = 1 << 30
#: How the line of a record begins.
_OPENINGS = [start.encode() for start in (f'{{"format": "{FORMAT_FAMILY}', *autotvm.OPENINGS)]
#: The workers of a killed job share its lock until they notice that it is gone.
_LOCK_SECONDS = 2.0


def read_log(
    path: PathLike, on_skip: Callable[[str], object] | None = None, config: Config | None = None
) -> list[Record]:
    """The records of one of our logs, or of an AutoTVM log in either of its formats.

    Blank lines, `#` comments and a last line that a crash cut short are ignored. `on_skip` hears
    why each AutoTVM record that is of no use here was left out. `config` is the design of
    AutoTVM's records that name only a board.
    """
    return _records(path, _contents(path), on_skip or (lambda _: None), config)


def holds_our_records(path: PathLike) -> bool:
    """Even in a log that is damaged, which can still be mended."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return FORMAT_FAMILY.encode() in file.read(MAX_LOG_BYTES)


def _contents(path: PathLike) -> bytes:
    # A power cut can leave a file's last block unwritten, which reads as zeros.
    data = read_bytes(path, MAX_LOG_BYTES).rstrip(b"\0")
    if b"\0" in data:
        raise FileError(f"cannot read {path} as a tuning log: {NOT_UTF8}")
    return data


def _records(
    path: PathLike,
    data: bytes,
    on_skip: Callable[[str], object],
    config: Config | None = None,
    ours_only: bool = False,
) -> list[Record]:
    records = []
    for number, values in _objects(path, data):
        try:
            if not autotvm.is_record(values):
                records.append(Record.from_dict(values))
            elif ours_only:
                raise FileError(
                    "it is AutoTVM's, and nothing is added to such a log; "
                    "give it as --warm-start, or convert it with `vtasim log import`"
                )
            else:
                records.append(autotvm.to_record(values, config))
        except autotvm.Unsupported as reason:
            on_skip(str(reason))
        except FileError as error:
            raise FileError(f"{path}, line {number}: {error}") from None
    return records


def _objects(path: PathLike, data: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(_without_torn_end(data).splitlines(), start=1):
        try:
            text = line.decode("utf-8-sig").strip()  # Logs that were joined have several BOMs.
        except UnicodeDecodeError:
            raise FileError(f"{path}, line {number}: {NOT_UTF8}") from None
        if text and not text.startswith("#"):
            if (values := _object(text)) is None:
                raise FileError(
                    f"{path}, line {number}: {text[:40]!r} is not a whole JSON record; "
                    "mend or delete the line if this is a tuning log"
                )
            yield number, values


def _object(line: str | bytes) -> dict[str, Any] | None:
    try:
        values = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return values if isinstance(values, dict) else None


def _without_torn_end(data: bytes) -> bytes:
    """Only the beginning of a record counts as torn, so no other kind of file is ever cut."""
    last = data[max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 :]
    begun = any(start[: len(last)] == last[: len(start)] for start in _OPENINGS)
    return data.removesuffix(last) if begun and _object(last) is None else data


class LogWriter:
    """Holds a log for one job. `records` is what it held when it was opened."""

    def __init__(self, path: PathLike) -> None:
        require_appendable(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise FileError(f"cannot keep a log in {path}: give an ordinary file")
        self._path = path
        self._file = self._locked()
        try:
            data = _contents(path)
            self.records = _records(path, data, lambda _: None, ours_only=True)
            self._prepare_end(data)
        except BaseException:
            self._file.close()
            raise

    def _locked(self) -> Any:
        deadline = time.monotonic() + _LOCK_SECONDS
        try:
            file = open(self._path, "a+b", buffering=0)  # noqa: SIM115
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return file
                except BlockingIOError:
                    time.sleep(0.05)
        except OSError as error:
            raise FileError(f"cannot write {self._path}: {error.strerror}") from None
        file.close()
        raise FileError(f"another job is writing {self._path}; wait for it, or give another --log")

    def _prepare_end(self, data: bytes) -> None:
        """Leave the file ending with a whole line."""
        whole = _without_torn_end(data)
        if len(whole) < os.fstat(self._file.fileno()).st_size:
            self._file.truncate(len(whole))
        if whole and not whole.endswith((b"\n", b"\r")):
            self._write(b"\n")

    def append(self, record: Record) -> None:
        self._write(record.to_json().encode() + b"\n")

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise FileError(f"cannot write {self._path}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            os.fsync(self._file.fileno())
