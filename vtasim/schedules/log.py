"""Logs: JSON lines, a record on each, which survive a crash at any byte."""

from __future__ import annotations

import codecs
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from vtasim.errors import FileError
from vtasim.files import PathLike, decode_text, read_bytes, require_writable, write_text
from vtasim.schedules import autotvm
from vtasim.schedules.records import FORMAT, Record

MAX_LOG_BYTES = 1 << 30
_OPENING = json.dumps({"format": FORMAT})[:-1]
#: The workers of a killed job share its lock until they notice that it is gone.
_LOCK_SECONDS = 2.0


def read_log(path: PathLike, on_skip: Callable[[str], object] | None = None) -> list[Record]:
    """The records of one of our logs, or of an AutoTVM log in either of its formats.

    Blank lines, `#` comments and a last line that a crash cut short are ignored. `on_skip` hears
    why each AutoTVM record that is of no use here was left out.
    """
    return _records(path, _text(path), on_skip or (lambda _: None), ours_only=False)


def holds_our_records(path: PathLike) -> bool:
    """Even in a log that is damaged, which can still be mended."""
    try:
        return os.path.isfile(path) and f'"{FORMAT}"' in _text(path)
    except FileError:
        return False


def _text(path: PathLike) -> str:
    # A power cut can leave a file's last block unwritten, which reads as zeros.
    text = decode_text(read_bytes(path, MAX_LOG_BYTES)).rstrip("\0")
    if "\0" in text:
        raise FileError(f"{path} is not a tuning log: it is not text")
    return text


def _records(
    path: PathLike, text: str, on_skip: Callable[[str], object], ours_only: bool
) -> list[Record]:
    records = []
    for number, values in _objects(path, text):
        try:
            if not autotvm.is_record(values):
                records.append(Record.from_dict(values))
            elif ours_only:
                raise FileError(
                    "it is AutoTVM's, and nothing is added to such a log; "
                    "give it as --warm-start, or convert it with `vtasim log import`"
                )
            else:
                records.append(autotvm.to_record(values))
        except autotvm.Unsupported as reason:
            on_skip(str(reason))
        except FileError as error:
            raise FileError(f"{path}, line {number}: {error}") from None
    return records


def _objects(path: PathLike, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(_without_torn_end(text).split("\n"), start=1):
        line = line.strip()
        if line and not line.startswith("#"):
            if (values := _object(line)) is None:
                raise FileError(
                    f"{path}, line {number}: {line[:40]!r} is not a whole JSON record; "
                    "mend or delete the line if this is a tuning log"
                )
            yield number, values


def _object(line: str) -> dict[str, Any] | None:
    try:
        values = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return values if isinstance(values, dict) else None


def _without_torn_end(text: str) -> str:
    """Only the beginning of a record counts as torn, so no other kind of file is ever cut."""
    last = text[text.rfind("\n") + 1 :]
    begun = any(start[: len(last)] == last[: len(start)] for start in (_OPENING, *autotvm.OPENINGS))
    return text.removesuffix(last) if begun and _object(last) is None else text


class LogWriter:
    """Holds a log for one job. `records` is what it held when it was opened."""

    def __init__(self, path: PathLike) -> None:
        require_writable(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise FileError(f"cannot keep a log in {path}: give an ordinary file")
        self._path = path
        self._file = self._locked()
        try:
            text = _text(path)
            self.records = _records(path, text, lambda _: None, ours_only=True)
            self._prepare_end(text)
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

    def _prepare_end(self, text: str) -> None:
        """Leave the file as UTF-8 that ends with a whole line."""
        self._file.seek(0)
        data, whole = self._file.read(), _without_torn_end(text)
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            write_text(self._path, whole)
            self._file.close()
            self._file = self._locked()
        elif len(whole) < len(text):
            self._file.truncate(max(data.rfind(b"\n"), data.rfind(b"\r")) + 1)
        elif data.endswith(b"\0"):
            self._file.truncate(len(data.rstrip(b"\0")))
        if whole and not whole.endswith("\n"):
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
