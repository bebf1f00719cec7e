"""Reading NumPy's `.npz` archives: never by pickle, and never beyond a limit."""

from __future__ import annotations

import zipfile
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from vtasim.errors import FileError, cause_of
from vtasim.files import PathLike, require_regular

if TYPE_CHECKING:
    from numpy.typing import NDArray


def read_npz(
    path: PathLike, limit: int, key_of: Callable[[str], str | None], unreadable: str
) -> dict[str, NDArray[Any]]:
    """The members for whose names `key_of` gives a key. The others may hold anything.

    `unreadable` is the message for a damaged file, with `{path}` and `{error}` in it.
    """
    require_regular(path)
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limit:
                raise FileError(f"{path} unpacks to over the limit of {limit:,} bytes")
            for name in archive.namelist():
                if (key := key_of(name)) is not None:
                    with archive.open(name) as member:
                        arrays[key] = np.lib.format.read_array(member, allow_pickle=False)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot read {path}: {cause_of(error)}") from None
    except Exception as error:  # zipfile, zlib and NumPy's header parser each raise their own.
        raise FileError(unreadable.format(path=path, error=error)) from None
    return arrays
