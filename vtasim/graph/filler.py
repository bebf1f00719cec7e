"""Leaving out the rows that only fill a batch, and refusing an output that they have changed."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from vtasim.caching import cached_property
from vtasim.data.signature import Batch
from vtasim.errors import InputError
from vtasim.graph.ir import Array, Arrays, Shape
from vtasim.graph.model import CompiledModel

#: Values are the same to within this share of the largest.
_SAME = 1e-5
#: Made-up filler can move a scale that is found at run time, and with it all rounding. So real rows
#: may then change by this share of what the filler's own rows do.
_ROUNDING = 0.1


class _Place(NamedTuple):
    """Where the batch lies in an output: along `axis`, which is `at` once the shape is `split`."""

    axis: int
    split: Shape
    at: int

    def rows(self, output: Array) -> Array:
        return np.moveaxis(output.reshape(self.split), self.at, 0)


class Filler:
    """Finds what the filler does by running the batch on the host with other filler in its place.

    `others` has any inputs that are not the batch's own, alike for every row.
    """

    def __init__(self, model: CompiledModel, batch: Batch, others: Arrays | None = None) -> None:
        run = model.float_outputs if model.has_floats else model.reference
        self._run: Callable[[Arrays], Arrays] = lambda feed: run({**feed, **(others or {})})
        self._batch, self._real = batch, len(batch.sources)

    def removed(self, name: str, output: Array) -> Array:
        """That output of the batch, as the real samples alone give it."""
        if not self._batch.padded or not (place := self._place(name, output.shape)):
            return output
        shape = list(output.shape)
        shape[place.axis] = shape[place.axis] // self._size * self._real
        return np.moveaxis(place.rows(output)[: self._real], 0, place.at).reshape(shape)

    @property
    def _size(self) -> int:
        return len(next(iter(self._batch.feed.values())))

    @cached_property
    def _feed(self) -> dict[str, Array]:
        """Ones stand in for a batch of zeros, which would hide every product."""
        feed = self._batch.feed
        return {name: rows if rows.any() else np.ones_like(rows) for name, rows in feed.items()}

    @cached_property
    def _with_copies(self) -> Arrays:
        return self._run(self._feed)

    @cached_property
    def _trials(self) -> list[tuple[Arrays, float]]:
        """The outputs with other filler, and how much of its effect may reach the real rows."""
        trials = []
        fillers = (_other_rows(rows[: self._real]) for rows in self._feed.values())
        for at, filler in enumerate(zip(*fillers, strict=True)):
            feed = {name: rows.copy() for name, rows in self._feed.items()}
            for rows, row in zip(feed.values(), filler, strict=True):
                rows[self._real :] = row
            with contextlib.suppress(InputError):  # Made-up values may be beyond its domain.
                trials.append((self._run(feed), _ROUNDING if at else 0))
        return trials

    def _place(self, name: str, shape: Shape) -> _Place | None:
        """None for an output that has nothing to do with the filler."""
        output, real = self._with_copies[name], self._real
        if all(other[name].shape == output.shape == shape for other, _ in self._trials):
            changes = [(_change(output, other[name]), share) for other, share in self._trials]
            places = [
                place
                for place in _places(shape, self._size)
                if all(_spares(place.rows(change), real, share) for change, share in changes)
            ]
            for place in places:  # The filler repeats the last real row, which shows where it is.
                rows = place.rows(output)
                if not _change(rows[real:], rows[real - 1]).any():
                    return place
            if not any(change.any() for change, _ in changes):
                return None
            if places:
                return places[0]
        raise InputError(
            f"output {name!r} mixes the rows of the model's batch of {self._size}, so the batch "
            f"cannot be filled out with copies; give a multiple of {self._size} samples"
        )


def _other_rows(rows: Array) -> tuple[Array, Array, Array, Array]:
    """The real row that is least like the last, and three that are made up."""
    farthest = rows[np.argmax([_change(rows[-1], row).sum() for row in rows])]
    some = farthest if farthest.any() else rows[-1]
    if rows.dtype.kind != "f":  # These may be indices, of which 0 and 1 are the safest.
        return farthest, np.zeros_like(some), np.flip(some), np.ones_like(some)
    return farthest, np.zeros_like(some), np.flip(some) / 2, -some


def _change(before: Array, after: Array) -> Array:
    """The size of each difference. One to or from a value that is not finite counts as large."""
    before, after = before.astype(np.float64), after.astype(np.float64)
    largest = np.abs(before[np.isfinite(before)]).max(initial=0)
    same = np.isclose(before, after, rtol=0, atol=_SAME * largest, equal_nan=True)
    with np.errstate(invalid="ignore"):
        sizes = np.nan_to_num(np.abs(after - before), nan=largest + 1, posinf=largest + 1)
    return np.where(same, 0, sizes)


def _spares(changes: Array, real: int, allowance: float) -> bool:
    return bool(changes[:real].mean() <= allowance * changes[real:].mean())


def _places(shape: Shape, size: int) -> Iterator[_Place]:
    for axis, length in enumerate(shape):
        if 0 not in shape and length % size == 0:
            before, after = shape[:axis], shape[axis + 1 :]
            yield _Place(axis, (*before, size, length // size, *after), axis)
            yield _Place(axis, (*before, length // size, size, *after), axis + 1)
