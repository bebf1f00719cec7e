"""A folder of build products, safe under concurrent builds and interruptions."""

import contextlib
import fcntl
import hashlib
import os
import platform
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from vtasim.errors import FileError, cause_of
from vtasim.files import replacing, write_text
from vtasim.tsim.cleanup import scratch_folder

SETTING = "VTASIM_CACHE"

Progress = Callable[[str], None]


def cache_root() -> Path:
    if os.environ.get(SETTING):
        return Path(os.environ[SETTING]).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vtasim"


def cache_folder() -> Path:
    return cache_root() / "tsim"


@contextlib.contextmanager
def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Holds a lock file of the cache. The lock dies with the process that holds it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("w")
    except OSError as error:
        raise FileError(
            f"cannot write to {path.parent}: {cause_of(error)}; set {SETTING} to another folder"
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(
    name: str, inputs: Iterable[str], make: Callable[[Path], Path], progress: Progress
) -> Path:
    """The file that `make` produces in an empty folder, made once for these inputs.

    It is made again if it no longer matches the checksum beside it: loading a library that was
    cut short would kill the process.
    """
    key = "\0".join([platform.system(), platform.machine(), *inputs])
    stem, suffix = os.path.splitext(name)
    product = cache_folder() / f"{stem}-{_checksum(key.encode())[:20]}{suffix}"
    if _is_whole(product):
        return product
    waiting = f"waiting for another build of {stem}"
    with locked(product.with_suffix(".lock"), lambda: progress(waiting)):
        if not _is_whole(product):
            if product.exists():
                progress(f"{product} is damaged or has no checksum, so it is made again")
            with scratch_folder() as work:
                data = make(work).read_bytes()
            with replacing(product, own=True) as file:
                file.write(data)
            write_text(product.with_suffix(".sha256"), _checksum(data), own=True)
    return product


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _is_whole(product: Path) -> bool:
    try:
        recorded = product.with_suffix(".sha256").read_bytes()
        return recorded == _checksum(product.read_bytes()).encode()
    except OSError:
        return False
