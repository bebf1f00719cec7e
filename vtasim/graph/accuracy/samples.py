"""Arrays by name, kept so that they can be gone through again: they may come from a stream."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from vtasim.errors import FileError, cause_of
from vtasim.graph.ir import Arrays

#: Any more go to a temporary file.
_MOST_IN_MEMORY = 1 << 26


class Samples:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        #: Where each one starts, and the names of its arrays.
        self._index: list[tuple[int, list[str]]] = []

    def append(self, arrays: Arrays) -> None:
        try:
            start = self._file.seek(0, os.SEEK_END)
            for array in arrays.values():
                np.lib.format.write_array(self._file, array, allow_pickle=False)
        except OSError as error:
            raise FileError(
                f"cannot keep the calibration samples in {tempfile.gettempdir()}: "
                f"{cause_of(error)}; give fewer, or set TMPDIR to a folder with more room"
            ) from None
        self._index.append((start, list(arrays)))

    def keeping(self, stream: Iterable[Arrays]) -> Iterator[Arrays]:
        for arrays in stream:
            self.append(arrays)
            # The stream may use its arrays again, while a thread still reads them.
            yield {name: array.copy("K") for name, array in arrays.items()}

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, at: int) -> Arrays:
        start, names = self._index[at]
        self._file.seek(start)
        return {name: np.lib.format.read_array(self._file) for name in names}

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.__getitem__, range(len(self)))
