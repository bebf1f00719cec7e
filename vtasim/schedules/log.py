"""Logs: JSON lines, a record on each, which survive a crash at any byte."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, Self

from vtasim.errors import FileError, cause_of
from vtasim.files import NOT_UTF8, PathLike, read_bytes, require_appendable, write_text
from vtasim.isa import Config
from vtasim.schedules import autotvm
from vtasim.schedules.records import FORMAT_FAMILY, KEYS, Record

MAX_LOG_BYTES = 1 << 30
#: How the line of a record begins, without its spaces. Tools reorder the keys.
_OPENINGS = [
    start.encode()
    for start in (
        f'{{"format":"{FORMAT_FAMILY}',
        *(f'{{"{key}":' for key in (*KEYS, *autotvm.KEYS) if key != "format"),
    )
]
#: The workers of a killed job share its lock until they notice that it is gone.
_LOCK_SECONDS = 2.0
#: Whatever rewrites a log in mid-job has finished when it has been still for so long.
_QUIET_SECONDS = 0.1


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
            text = line.removeprefix(codecs.BOM_UTF8).decode().strip()  # Joined logs have several.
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
    bare = last.removeprefix(codecs.BOM_UTF8).replace(b" ", b"")
    begun = bare and any(start[: len(bare)] == bare[: len(start)] for start in _OPENINGS)
    return data.removesuffix(last) if begun and _object(last) is None else data


class LogWriter:
    """Holds a log for one job. `records` is what it held when it was opened.

    If the file is replaced, rewritten or deleted meanwhile, it gets back the records that it lacks.
    """

    def __init__(self, path: PathLike) -> None:
        require_appendable(path)
        self._path, self._place = path, os.path.abspath(path)
        self._file, self.records = self._open()
        self._all = list(self.records)
        self._left_as = _state(self._file.fileno())

    def _open(self) -> tuple[IO[bytes], list[Record]]:
        if os.path.exists(self._place) and not os.path.isfile(self._place):
            raise FileError(f"cannot keep a log in {self._path}: give an ordinary file")
        file = self._locked()
        try:
            data = _contents(self._place)
            records = _records(self._path, data, lambda _: None, ours_only=True)
            whole = _without_torn_end(data)
            if len(whole) < os.fstat(file.fileno()).st_size:
                file.truncate(len(whole))
            if whole and not whole.endswith((b"\n", b"\r")):
                self._write(file, b"\n")
        except BaseException:
            _unlock(file)
            raise
        return file, records

    def _locked(self) -> IO[bytes]:
        deadline = time.monotonic() + _LOCK_SECONDS
        try:
            file = open(self._place, "a+b", buffering=0)  # noqa: SIM115
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return file
                except BlockingIOError:
                    time.sleep(0.05)
        except OSError as error:
            raise FileError(f"cannot write {self._path}: {cause_of(error)}") from None
        file.close()
        raise FileError(f"another job is writing {self._path}; wait for it, or give another --log")

    def append(self, record: Record) -> None:
        self._all.append(record)
        if _state(self._place) == self._left_as:
            self._add([record])
        else:
            self._restore()

    def _add(self, records: list[Record]) -> None:
        for record in records:
            self._write(self._file, record.to_json().encode() + b"\n")
        self._left_as = _state(self._file.fileno())

    def _write(self, file: IO[bytes], data: bytes) -> None:
        try:
            while data:
                data = data[file.write(data) :]
        except OSError as error:
            raise FileError(f"cannot write {self._path}: {cause_of(error)}") from None

    def _restore(self) -> None:
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            before = _state(self._place)
            time.sleep(_QUIET_SECONDS)
            if _state(self._place) == before:
                break
        _unlock(self._file)
        with contextlib.suppress(OSError):  # Opening the log says what is wrong.
            os.makedirs(os.path.dirname(self._place), exist_ok=True)
        try:
            self._file, held = self._open()
        except FileError as error:
            raise self._rescue(error) from None
        kept = set(map(_trial, held))
        self._add([record for record in self._all if _trial(record) not in kept])

    def _rescue(self, error: FileError) -> FileError:
        copy = f"{self._place}.{os.getpid()}.rescued"
        write_text(copy, "".join(f"{record.to_json()}\n" for record in self._all), own=True)
        return FileError(
            f"the log was changed in mid-job, and cannot be added to: {error}. "
            f"All its records are in {copy}, which --log can resume"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file.closed:
            return
        if _state(self._place) != self._left_as:
            self._restore()
        try:
            os.fsync(self._file.fileno())
        finally:
            _unlock(self._file)


def _state(file: str | int) -> tuple[int, ...] | None:
    try:
        found = os.stat(file)
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns


def _trial(record: Record) -> tuple[object, ...]:
    """What stays the same of a record when someone corrects its other keys by hand."""
    return (record.task, record.schedule, record.time) if record.time else (record,)


def _unlock(file: IO[bytes]) -> None:
    with file:
        fcntl.flock(file, fcntl.LOCK_UN)  # Workers that were forked meanwhile have it open too.
