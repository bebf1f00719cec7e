"""A folder of build products, safe under concurrent builds and interruptions."""

import fcntl
import hashlib
import os
import platform
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from vtasim.errors import FileError
from vtasim.files import replacing

SETTING = "VTASIM_CACHE"

Progress = Callable[[str], None]


def cache_folder() -> Path:
    if os.environ.get(SETTING):
        return Path(os.environ[SETTING]).expanduser().absolute() / "tsim"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vtasim" / "tsim"


def cached(
    name: str, inputs: Iterable[str], make: Callable[[Path], Path], progress: Progress
) -> Path:
    """The file that `make` produces in an empty folder, made once for these inputs.

    A product appears whole or not at all, and a lock dies with the process that holds it.
    """
    key = "\0".join([platform.system(), platform.machine(), *inputs])
    stem, suffix = os.path.splitext(name)
    product = cache_folder() / f"{stem}-{hashlib.sha256(key.encode()).hexdigest()[:20]}{suffix}"
    if os.path.exists(product):
        return product
    try:
        product.parent.mkdir(parents=True, exist_ok=True)
        lock = product.with_suffix(".lock").open("w")
    except OSError as error:
        raise FileError(
            f"cannot write to {product.parent}: {error.strerror}; set {SETTING} to another folder"
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"waiting for another build of {stem}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not product.exists():
            # Not in the cache itself: Verilator's makefiles refuse a path with a space in it.
            with tempfile.TemporaryDirectory(prefix="vtasim-", ignore_cleanup_errors=True) as work:
                data = make(Path(work)).read_bytes()
            with replacing(product, own=True) as file:
                file.write(data)
    return product
