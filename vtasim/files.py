"""Reading files, and writing them without leaving half of one or losing another."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import signal
import stat
import sys
import threading
from pathlib import Path
from typing import IO, Any, Collection, Iterable, Iterator, Union, cast

from vtasim.errors import FileError, cause_of

PathLike = Union[str, "os.PathLike[str]"]

MAX_SETTINGS_BYTES = 1 << 20
#: What to say of a file whose bytes are not text to us.
NOT_UTF8 = "it is not UTF-8 text; save it as UTF-8"
_ENCODING = "utf-8-sig"
_PIECE_BYTES = 1 << 20
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Ledger:
    """The files of one command: those that its arguments name, it reads, and it is to write."""

    def __init__(self) -> None:
        self.named: list[PathLike] = []
        self.inputs: set[PathLike] = set()
        self.outputs: set[PathLike] = set()


_ledger: _Ledger | None = None


@contextlib.contextmanager
def guarding_inputs() -> Iterator[None]:
    """Within this, no file may be both an input and an output, under whatever names.

    Every command runs within it. Whichever of the two uses comes second is refused.
    """
    global _ledger
    outer, _ledger = _ledger, _Ledger()
    try:
        yield
    finally:
        _ledger = outer


def note_arguments(paths: Iterable[PathLike]) -> None:
    """A file that two arguments name may not be written, even before either has been used."""
    if _ledger:
        _ledger.named += paths


def note_input(path: PathLike) -> None:
    """For a file that a library will read. The readers in this module do it themselves."""
    if _ledger:
        for output in _aliases(path, _ledger.outputs):
            raise _would_be_lost(output, path)
        _ledger.inputs.add(path)


def _note_output(path: PathLike) -> None:
    if _ledger:
        named = _aliases(path, _ledger.named)  # One of these is the output's own argument.
        rivals = (named if len(named) > 1 else []) + _aliases(path, _ledger.inputs)
        if rivals:
            raise _would_be_lost(path, *rivals)
        _ledger.outputs.add(path)


def _aliases(path: PathLike, others: Collection[PathLike]) -> list[PathLike]:
    """Those of `others` that lead to the same file. A pipe or a device has no contents to lose."""
    if not others or _is_special(path):
        return []
    identity = _identity(path)
    return [other for other in others if _identity(other) == identity]


def _identity(path: PathLike) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _is_special(path: PathLike) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _would_be_lost(output: PathLike, *rivals: PathLike) -> FileError:
    alias = next((f" as {rival}" for rival in rivals if Path(rival) != Path(output)), "")
    return FileError(
        f"{output} is also being read or written{alias}, and would be lost; write to another file"
    )


@contextlib.contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    note_input(path)
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot read {path}: {cause_of(error)}") from None
    except UnicodeDecodeError:
        raise FileError(f"cannot read {path}: {NOT_UTF8}") from None


def _over_limit(path: PathLike, limit: int) -> FileError:
    return FileError(f"{path} is over the limit of {limit:,} bytes for this kind of file")


def read_bytes(path: PathLike, limit: int = MAX_SETTINGS_BYTES) -> bytes:
    """The file's contents, refused if there are more than `limit` bytes."""
    pieces: list[bytes] = []
    size = 0
    with _reading(path), open(path, "rb") as file:
        # One read of the limit would reserve it all, and a pipe does not tell its size.
        wanted = max(min(os.fstat(file.fileno()).st_size, limit + 1), _PIECE_BYTES)
        while size <= limit and (piece := file.read(_PIECE_BYTES if pieces else wanted)):
            pieces.append(piece)
            size += len(piece)
    if size > limit:
        raise _over_limit(path, limit)
    return b"".join(pieces)


def read_lines(path: PathLike, limit: int = MAX_SETTINGS_BYTES) -> Iterator[str]:
    """A UTF-8 file's lines as they are needed, each ending in a plain newline or in none."""
    with _reading(path), open(path, "rb") as file:
        yield from _lines(file, path, limit)


def read_standard_input(limit: int) -> Iterator[str]:
    with _reading("/dev/stdin"):
        yield from _lines(sys.stdin.buffer, "/dev/stdin", limit)


def _lines(file: IO[bytes], path: PathLike, limit: int) -> Iterator[str]:
    size, parts = 0, []
    with io.TextIOWrapper(file, _ENCODING) as text:
        while part := text.readline(_PIECE_BYTES):
            size += len(part)
            if "\0" in part:
                raise FileError(f"cannot read {path}: {NOT_UTF8}")
            if size > limit:
                raise _over_limit(path, limit)
            parts.append(part)
            if part.endswith("\n"):
                yield "".join(parts)
                parts.clear()
    if parts:
        yield "".join(parts)


def read_text(path: PathLike, limit: int = MAX_SETTINGS_BYTES) -> str:
    return "".join(read_lines(path, limit))


def require_regular(path: PathLike) -> None:
    """For archives, which are read from their end: a pipe or a device may never have one."""
    note_input(path)
    if _is_special(path):
        raise FileError(f"cannot read {path}: it is a folder, a pipe or a device; give a file")


def require_writable(*paths: PathLike | None) -> None:
    """Fail before a long job, not after it, if its outputs have nowhere to go or would do harm."""
    outputs = [path for path in paths if path is not None]
    for at, path in enumerate(outputs):
        # A file is replaced by way of another beside it.
        _require_permission(path, in_folder=not _is_special(path))
        if twins := _aliases(path, outputs[:at]):
            raise _would_be_lost(path, *twins)
        _note_output(path)


def require_appendable(path: PathLike) -> None:
    """A log loses nothing by growing, so it may be read as well. No output may replace it."""
    _require_permission(path, in_folder=not os.path.exists(path))
    note_input(path)


def _require_permission(path: PathLike, in_folder: bool) -> None:
    folder = Path(os.path.realpath(path) if os.path.islink(path) else path).parent
    if os.path.isdir(path):
        raise FileError(f"cannot write {path}: it is a folder; give a file name")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise FileError(f"cannot write {path}: permission denied")
    if in_folder and not os.path.isdir(folder):
        raise FileError(f"cannot write {path}: the folder {folder} does not exist")
    if in_folder and not os.access(folder, os.W_OK):
        raise FileError(f"cannot write {path}: permission denied in the folder {folder}")


@contextlib.contextmanager
def replacing(path: PathLike, own: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it has been written in full.

    It keeps the mode, owner, extended attributes and links of the file that it replaces. `own` is
    for vtasim's own caches and state, which may be read and then replaced, and keep none of those.
    """
    if not own:
        require_writable(path)
    try:
        with open(path, "wb") if _is_special(path) else _replacement(path, own) as file:
            yield cast("IO[bytes]", _Opaque(file))
    except OSError as error:
        raise FileError(f"cannot write {path}: {cause_of(error)}") from None
    if _ledger:
        _ledger.outputs.discard(path)


class _Opaque:
    """Makes NumPy use `write`. Its way with a real file fails on pipes, and hides every cause."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._is_regular = file, stat.S_ISREG(os.fstat(file.fileno()).st_mode)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def tell(self) -> int:
        if not self._is_regular:  # /dev/null has positions, but false ones, which break an archive.
            raise io.UnsupportedOperation("a pipe or a device has no position")
        return self._file.tell()


@contextlib.contextmanager
def _replacement(path: PathLike, own: bool) -> Iterator[IO[bytes]]:
    """It has no name until it is complete, so nothing is left however the process ends."""
    target = Path(os.path.realpath(path))
    hidden = target.with_name(f".vtasim-{os.urandom(6).hex()}.partial")
    inherits = not own and target.exists()
    mode = 0o600 if inherits else 0o666  # The old file may be private.
    with open(_open_nameless(hidden, mode), "rb") as finished:
        with open(finished.fileno(), "wb", closefd=False) as file:
            yield file
        if _give_name(finished, target):
            return
        with _signals_held():
            try:
                if not _give_name(finished, hidden):
                    hidden.touch(mode, exist_ok=False)
                    _copy(finished, hidden)
                if not inherits or _can_stand_for(hidden, target):
                    os.replace(hidden, target)
                    return
            finally:
                with contextlib.suppress(OSError):
                    hidden.unlink()
            _copy(finished, target)


def _open_nameless(hidden: Path, mode: int) -> int:
    with contextlib.suppress(AttributeError, OSError):  # Only Linux's local disks have these.
        return os.open(hidden.parent, os.O_TMPFILE | os.O_RDWR, mode)
    with _signals_held():
        descriptor = os.open(hidden, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode)
        hidden.unlink()
    return descriptor


def _give_name(file: IO[bytes], name: Path) -> bool:
    """Fails if the name is taken, or if the system cannot name a nameless file."""
    try:  # With any `src_dir_fd`, Python makes the call that follows the link in /proc.
        os.link(f"/proc/self/fd/{file.fileno()}", name, src_dir_fd=file.fileno())
    except OSError:
        return False
    return True


def _copy(file: IO[bytes], path: Path) -> None:
    file.seek(0)
    with open(path, "wb") as copy:
        shutil.copyfileobj(file, copy, _PIECE_BYTES)


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """A request to end takes effect after the block. Only the main thread can arrange that."""
    is_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as afterwards, contextlib.ExitStack() as handlers:
        for number in _ENDING_SIGNALS if is_main else ():
            if (previous := signal.getsignal(number)) is not None:
                handlers.callback(signal.signal, number, previous)
                signal.signal(
                    number, lambda held, _: afterwards.callback(signal.raise_signal, held)
                )
        yield


def _can_stand_for(new: Path, old: Path) -> bool:
    """Gives a new file the attributes of an old one, unless that is linked or another user's."""
    status = old.stat()
    if status.st_nlink > 1:
        return False
    try:
        os.chown(new, status.st_uid, status.st_gid)
        shutil.copystat(old, new)
        os.utime(new)  # copystat took the old times too.
    except OSError:
        return False
    return True


def write_text(path: PathLike, text: str, own: bool = False) -> None:
    with replacing(path, own) as file:
        file.write(text.encode())
