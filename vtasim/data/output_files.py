"""Writing arrays by name, each in its own type: in one `.npz`, or in a `.npy` for each."""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vtasim.data.arrays import Arrays, Names
from vtasim.errors import FileError
from vtasim.files import replacing, require_writable

#: How much of an array's name goes into its file's.
_LONGEST_NAME = 60


class OutputFiles:
    """Refuses at once whatever cannot be written. A suffix other than these two means `usual`."""

    def __init__(self, path: Path, names: Iterable[str], usual: str) -> None:
        suffix = path.suffix.lower() if path.suffix.lower() in (".npy", ".npz") else usual
        self._path, self._is_archive = path, suffix == ".npz"
        first, *others = names
        #: The file of each array, by name.
        self.paths = dict.fromkeys((first, *others), path)
        if self._is_archive or not others:
            return
        if path.exists() and not path.is_file():
            raise FileError(f"{path} can take one array, and there are several; write to a .npz")
        taken: set[str] = set()
        for name in others:
            # In lower case, since some file systems do not tell the cases apart.
            word = re.sub(r"[^\w.-]+", "_", name.lower()).strip("._")[:_LONGEST_NAME]
            taken.add(word := Names(taken).unused(word or "output"))
            self.paths[name] = path.with_name(f"{path.stem}.{word}.npy")
        require_writable(*self.paths.values())

    def write(self, arrays: Arrays) -> None:
        if not self._is_archive:
            for name, path in self.paths.items():
                with replacing(path) as file:
                    np.save(file, arrays[name], allow_pickle=False)
            return
        # NumPy's own writer would take an array named `file` for its argument.
        with replacing(self._path) as file, zipfile.ZipFile(file, "w") as archive:
            for name in self.paths:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, arrays[name], allow_pickle=False)
