"""From files of pictures and arrays to batches of a model's inputs."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from vtasim.data import pictures
from vtasim.data.arrays import Array, is_archive, read_arrays
from vtasim.data.file_names import UNNAMED, File, runs_of
from vtasim.data.signature import Batch, Input, fitted, named_arrays
from vtasim.errors import FileError, InputError
from vtasim.files import note_input
from vtasim.parallel.threads import mapped

_SUFFIXES = (*pictures.SUFFIXES, ".npy", ".npz")
#: A file of arrays is held whole, so a larger one is read only when its turn comes.
_MOST_BYTES_AHEAD = 1 << 22
#: One run's files in words, their arrays, and the inputs as those bind them.
_Read = tuple[str, dict[str, Array], list[Input]]


def joined(outputs: Sequence[Array]) -> Array:
    """The outputs of all runs, along the axis whose length differs among them, or the first."""
    if len(outputs) == 1:
        return outputs[0]
    outputs = [np.atleast_1d(output) for output in outputs]
    shapes = sorted({output.shape for output in outputs})
    uneven = [at for at, lengths in enumerate(zip(*shapes, strict=False)) if len({*lengths}) > 1]
    if len(uneven) > 1 or len({*map(len, shapes)}) > 1:
        raise InputError(
            f"outputs from {shapes[0]} to {shapes[-1]} cannot be joined into one array; "
            "run each input on its own"
        )
    return np.concatenate(outputs, uneven[0] if uneven else 0)


def files_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """The pictures and arrays in a folder and in those below it, and then the other files.

    Linked ones are included, and hidden ones are not.
    """

    def refuse(error: OSError) -> None:
        raise FileError(f"cannot read {error.filename}: {error.strerror}")

    if not folder.is_dir():
        raise FileError(f"{folder} is not a folder; give one of pictures, .npy or .npz files")
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # A link may lead back up.
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    samples = {path for path in found if path.name.lower().endswith(_SUFFIXES)}
    if not samples:
        raise FileError(f"{folder} has no pictures, .npy or .npz files; put some there")
    return sorted(samples), sorted(set(found) - samples)


def read_npy(path: Path) -> Array | None:
    """None if it is some other kind of file."""
    try:
        with open(path, "rb") as file:
            if file.read(6) != np.lib.format.MAGIC_PREFIX:
                return None
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # NumPy's header parser raises several kinds.
        raise FileError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None


def arrays_in(path: Path) -> dict[str, Array] | None:
    """Those of a `.npz`, or the one of a `.npy`. None if it is some other kind of file."""
    if is_archive(path):
        return read_arrays(path)
    return None if (array := read_npy(path)) is None else {UNNAMED: array}


@contextlib.contextmanager
def blaming(source: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


class InputFiles:
    """Reads files as they are needed, so that a folder of any size fits in memory.

    A run takes a file for each input, or one `.npz` of them all, as `file_names` says. For a model
    of one input, pictures are grouped to fill its batch, and a batch of one takes each row of
    an array in turn. With `regroup`, the rows of any arrays are grouped like pictures.
    `workers` threads read a few pictures or small files ahead.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        preprocessing: pictures.Preprocessing,
        regroup: bool = False,
        workers: int = 1,
    ) -> None:
        self._workers = workers
        self._paths, self._preprocessing, self._regroup = list(paths), preprocessing, regroup
        for path in self._paths:  # Now, since an output may be written before the last is read.
            note_input(path)

    def bind(self, inputs: Sequence[Input]) -> list[Input]:
        """The inputs, with the dimensions that have no size yet taken from the first run."""
        for files in runs_of(self._paths, inputs):
            _, _, bound = self._read(files, inputs)
            return bound
        return list(inputs)

    def batches(self, inputs: Sequence[Input]) -> Iterator[Batch]:
        """For inputs whose dimensions are all bound."""
        waiting: list[tuple[str, Array]] = []
        for source, arrays, _ in self._read_all(inputs):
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

    def feeds(self, inputs: Sequence[Input]) -> Iterator[dict[str, Array]]:
        return (batch.feed for batch in self.batches(inputs))

    def _read_all(self, inputs: Sequence[Input]) -> Iterator[_Read]:
        def ahead(files: list[File]) -> tuple[list[File], _Read | None]:
            is_light = all(_is_light(file.path) for file in files)
            return files, self._read(files, inputs) if is_light else None

        for files, read in mapped(ahead, runs_of(self._paths, inputs), self._workers):
            yield read or self._read(files, inputs)

    def _read(self, files: Sequence[File], inputs: Sequence[Input]) -> _Read:
        by_name, feed, saved_shapes = {one.name: one for one in inputs}, {}, {}
        loose = self._regroup or inputs[0].shape[:1] == (1,)  # Then any count of rows does.
        for path, keys in files:
            if (held := arrays_in(path)) is None:
                picture, loose = pictures.read_picture(path), True
                with blaming(path):
                    held = {UNNAMED: self._preprocessing.array(picture, by_name[keys[UNNAMED]])}
            for key, name in keys.items():
                saved_shapes[name] = held[key].shape
                feed[name] = _with_batch_axis(by_name[name], held[key], path)
        source = ", ".join(str(file.path) for file in files)
        with blaming(source):
            arrays = named_arrays(inputs, feed)
        to_fit = _one_batch(inputs[0], arrays) if loose and len(inputs) == 1 else arrays
        try:
            return source, arrays, fitted(inputs, to_fit)
        except InputError:
            given = " and ".join(str(saved_shapes[name]) for name in arrays)
            raise InputError(
                f"{source}: the model has {' and '.join(map(str, inputs))}, but was given "
                f"{'an array' if len(arrays) == 1 else 'arrays'} of {given}"
            ) from None


def _is_light(path: Path) -> bool:
    """Whether it takes little memory once it is read. A picture shrinks to its input's size."""
    with contextlib.suppress(OSError):  # Reading it will say what is wrong.
        is_picture = path.name.lower().endswith(pictures.SUFFIXES)
        return is_picture or path.stat().st_size <= _MOST_BYTES_AHEAD
    return False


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
