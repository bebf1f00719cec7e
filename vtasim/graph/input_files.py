"""From files of pictures and arrays to batches of a model's inputs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vtasim.errors import FileError
from vtasim.files import note_input
from vtasim.graph import pictures
from vtasim.graph.archive import is_archive, read_arrays
from vtasim.graph.errors import InputError
from vtasim.graph.ir import Array
from vtasim.graph.signature import Input, fitted, named_arrays

_SUFFIXES = (*pictures.SUFFIXES, ".npy", ".npz")


class Batch(NamedTuple):
    """One run's inputs. If `padded`, the last row repeats; `sources` names the real ones."""

    feed: dict[str, Array]
    sources: list[str]
    padded: bool


def files_in(folder: Path) -> list[Path]:
    """The pictures and arrays in a folder and those below it, hidden ones aside."""
    if not folder.is_dir():
        raise FileError(f"{folder} is not a folder; give one of pictures, .npy or .npz files")
    found = [
        Path(parent, name)
        for parent, _, names in os.walk(folder)
        if not any(part.startswith(".") for part in Path(parent).relative_to(folder).parts)
        for name in names
        if name.lower().endswith(_SUFFIXES) and not name.startswith(".")
    ]
    if not found:
        raise FileError(f"{folder} has no pictures, .npy or .npz files; put some there")
    return sorted(found)


def _read_npy(path: Path) -> Array | None:
    """None if it is some other kind of file."""
    try:
        with open(path, "rb") as file:
            if file.read(6) != np.lib.format.MAGIC_PREFIX:
                return None
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # NumPy's header parser raises several kinds.
        raise FileError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None


@contextlib.contextmanager
def _blaming(source: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


class InputFiles:
    """Reads files as they are needed, so that a folder of any size fits in memory.

    A run takes a file for each input in order, or one `.npz` of them all by name. For a model of
    one input, pictures are grouped to fill its batch, and a batch of one takes each row of an
    array in turn. With `regroup`, the rows of any arrays are grouped like pictures.
    """

    def __init__(
        self, paths: Sequence[Path], preprocessing: pictures.Preprocessing, regroup: bool = False
    ) -> None:
        self._paths, self._preprocessing, self._regroup = list(paths), preprocessing, regroup
        for path in self._paths:  # Now, since an output may be written before the last is read.
            note_input(path)

    def bind(self, inputs: Sequence[Input]) -> list[Input]:
        """The inputs, with the dimensions that have no size yet taken from the first run."""
        for source, arrays, loose in self._runs(inputs):
            with _blaming(source):
                return fitted(inputs, _one_batch(inputs[0], arrays) if loose else arrays)
        return list(inputs)

    def batches(self, inputs: Sequence[Input]) -> Iterator[Batch]:
        """For inputs whose dimensions are all bound."""
        waiting: list[tuple[str, Array]] = []
        for source, arrays, loose in self._runs(inputs):
            with _blaming(source):
                fitted(inputs, _one_batch(inputs[0], arrays) if loose else arrays)
            if len(inputs) > 1 or not inputs[0].shape:
                yield Batch(arrays, [source], padded=False)
                continue
            rows = arrays[inputs[0].name]
            for at, row in enumerate(rows):
                waiting.append((f"{source}[{at}]" if len(rows) > 1 else source, row))
                if len(waiting) == inputs[0].shape[0]:
                    yield _stacked(inputs[0], waiting)
                    waiting = []
        if waiting:
            yield _stacked(inputs[0], waiting)

    def _runs(self, inputs: Sequence[Input]) -> Iterator[tuple[str, dict[str, Array], bool]]:
        """Each run's files and arrays, and whether their count of rows is free."""
        sources: list[str] = []
        feed: dict[str, Array] = {}
        for path in self._paths:
            if not inputs:
                raise InputError(f"the model has no inputs; leave out {path}")
            wanted, is_picture = inputs[len(feed)], False
            if is_archive(path):
                named = read_arrays(path)
                feed |= {wanted.name: named["arr_0"]} if list(named) == ["arr_0"] else named
            elif (array := _read_npy(path)) is not None:
                feed[wanted.name] = _with_batch_axis(wanted, array, path)
            else:
                picture, is_picture = pictures.read_picture(path), True
                with _blaming(path):
                    feed[wanted.name] = self._preprocessing.array(picture, wanted)
            sources.append(str(path))
            if len(feed) >= len(inputs):
                with _blaming(", ".join(sources)):
                    arrays = named_arrays(inputs, feed)
                loose = is_picture or self._regroup or wanted.shape[:1] == (1,)
                yield ", ".join(sources), arrays, loose and len(inputs) == 1
                sources, feed = [], {}
        if sources:
            missing = next(one for one in inputs if one.name not in feed)
            raise InputError(f"there is no file for {missing}; give one for each input, in order")


def _with_batch_axis(wanted: Input, array: Array, path: Path) -> Array:
    if array.ndim != len(wanted.shape) - 1:
        return array
    if array.ndim and all(isinstance(size, str) for size in wanted.shape[:2]):
        # Sequence models put the batch first or second, and either would run.
        raise InputError(
            f"{path} is {array.shape}, an axis short of {wanted}, and either of the first two "
            "could be the missing one; save it with all its axes"
        )
    return array[None]


def _one_batch(wanted: Input, arrays: dict[str, Array]) -> dict[str, Array]:
    """A stand-in with as many rows as the model takes."""
    shape = arrays[wanted.name].shape
    if not shape or not wanted.shape or isinstance(wanted.shape[0], str) or not shape[0]:
        return arrays
    return {wanted.name: np.broadcast_to(0, (wanted.shape[0], *shape[1:]))}


def _stacked(wanted: Input, rows: list[tuple[str, Array]]) -> Batch:
    missing = wanted.fixed_shape()[0] - len(rows)
    array = np.stack([row for _, row in rows + rows[-1:] * missing])
    return Batch({wanted.name: array}, [source for source, _ in rows], padded=missing > 0)
