"""Arrays by name, and the `.npz` files that hold them."""

from collections import Counter
from collections.abc import Container, Mapping
from typing import Any

from numpy.typing import NDArray

from vtasim.files import PathLike, require_regular
from vtasim.isa.npz import read_npz

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Shape = tuple[int, ...]

MAX_ARCHIVE_BYTES = 1 << 32


class Names:
    """Gives names that are not in `taken`: `stem`, `stem.2`, and so on, each in constant time."""

    def __init__(self, taken: Container[str]) -> None:
        self._taken, self._counts = taken, Counter[str]()

    def unused(self, stem: str) -> str:
        while True:
            self._counts[stem] += 1
            name = stem if self._counts[stem] == 1 else f"{stem}.{self._counts[stem]}"
            if name not in self._taken:
                return name


def is_archive(path: PathLike) -> bool:
    """By content, so that neither kind of model needs a particular suffix."""
    require_regular(path)  # Models and inputs are opened again after this, which a pipe cannot be.
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"PK\x03\x04"
    except OSError:
        return False


def read_arrays(path: PathLike) -> dict[str, Array]:
    """Every array of a `.npz`."""

    def key_of(member: str) -> str | None:
        return member[:-4] if member.endswith(".npy") else None

    return read_npz(path, MAX_ARCHIVE_BYTES, key_of, "cannot read {path}: {error}")
