"""The error of a tensor: its distance from the float one, as a share of what it is judged by."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from vtasim.graph.ir import Array, Graph

#: How far from float the precision `auto` may be, on average, unless the user says.
TOLERANCE = 0.05
#: A tensor whose mean is over this many times its spread is judged by the spread.
_OFFSET = 10
#: Fewer values than this show no spread.
_FEWEST_VALUES = 8
#: Nor do values that differ by less than this many of their type's own steps.
_ROUNDING_STEPS = 256
#: A channel with fewer values other than zero says nothing.
_LEAST_EVIDENCE = 16
#: With up to this many channels, each may be a quantity of its own, as a regressor's are.
_FEW_CHANNELS = 8


def batch_size(graph: Graph, is_named: bool = False) -> int:
    """How many samples a run takes: the length of the first input's first axis.

    The rows of a matrix may be parts of one sample, so they count only if that axis `is_named`.
    """
    shape = graph.shape(graph.inputs[0]) if graph.inputs else ()
    return shape[0] if len(shape) > (1 if is_named else 2) else 1


def judged_tensors(graph: Graph) -> frozenset[str]:
    """The outputs. For a choice, such as a class or a list of boxes, what it was made from: a
    near tie may fall either way without anything being lost."""
    judged, choices = set(), set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if choices.isdisjoint(node.outputs):
            continue
        for name in choices.intersection(node.outputs):
            value = graph.values[name]
            if value.fixed and value.dtype.startswith("float"):
                judged.add(name)
            else:
                choices.update(node.inputs)
    return frozenset(judged)


def by_sample(array: Array, batch: int) -> Array:
    """With a row for each sample of a batch, or as one row if the array has no such axis."""
    return array.reshape(batch if array.shape[:1] == (batch,) else 1, array.size and -1)


def _norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("sv,sv->s", rows, rows)))


class Distances(NamedTuple):
    """For each sample: how far apart two tensors are, and the norms of the two."""

    apart: Array
    wanted: Array
    got: Array

    @classmethod
    def between(cls, wanted: Array, got: Array) -> Distances:
        return cls(*map(_norms, (got - wanted, wanted, got)))


class Yardstick(NamedTuple):
    """`typical` is a sample's mean norm. `fixed` takes the place of each sample's own, unless it
    is zero. It is then the spread around `centre`, or a single score's typical size."""

    typical: float = 0.0
    fixed: float = 0.0
    centre: float = 0.0

    def errors(self, distances: Distances, reach: Array | None = None) -> Array:
        """`reach` is how far from the centre each sample lies, if it may be unlike those seen."""
        apart, wanted, got = distances
        size = np.where(wanted > 0, np.maximum(wanted, got), np.maximum(self.typical, got))
        if self.fixed:
            fixed = np.maximum(self.fixed, 0 if reach is None else reach)
            size = np.minimum(fixed, size) if self.centre else fixed
        return np.asarray(apart / np.maximum(size, np.finfo(float).tiny))

    def error_of(self, wanted: Array, got: Array, batch: int) -> float:
        """That of the worst sample of a run that had no part in making the yardstick."""
        if wanted.shape != got.shape:
            return 1.0
        wanted, got, agree = _finite(by_sample(wanted, batch), by_sample(got, batch))
        errors = self.errors(Distances.between(wanted, got), _norms(wanted - self.centre))
        return float(errors.max()) if agree else 1.0


class Moments:
    """What a yardstick is made from, gathered a run at a time."""

    def __init__(self) -> None:
        self._samples = self._values = 0
        self._norms = self._sum = self._squares = self._step = 0.0
        #: Sums are taken around it, lest a large mean swamp the spread.
        self._origin = 0.0

    def add(self, rows: Array) -> None:
        if not rows.size:
            return
        self._step = float(np.finfo(rows.dtype).eps) if rows.dtype.kind == "f" else 0.0
        rows = np.where(np.isfinite(rows), rows, 0).astype(float)
        self._origin = self._origin if self._values else float(rows.mean())
        self._norms += float(_norms(rows).sum())
        rows -= self._origin
        self._samples, self._values = self._samples + len(rows), self._values + rows.size
        self._sum, self._squares = self._sum + rows.sum(), self._squares + np.vdot(rows, rows)

    @property
    def yardstick(self) -> Yardstick:
        if not self._samples:
            return Yardstick()
        typical, shifted = self._norms / self._samples, self._sum / self._values
        mean = float(self._origin + shifted)
        spread = math.sqrt(max(self._squares / self._values - shifted**2, 0))
        shows = self._values >= _FEWEST_VALUES and spread > _ROUNDING_STEPS * self._step * abs(mean)
        if shows and abs(mean) > _OFFSET * spread:
            return Yardstick(typical, spread * math.sqrt(self._values / self._samples), mean)
        return Yardstick(typical, typical if self._values == self._samples else 0.0)


def _finite(expected: Array, actual: Array) -> tuple[Array, Array, bool]:
    """Both in float64 with zeros for infinities and NaN, and whether they agree on those."""
    expected, actual = expected.astype(float), actual.astype(float)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if finite.all():
        return expected, actual, True
    agree = np.array_equal(expected[~finite], actual[~finite], equal_nan=True)
    return np.where(finite, expected, 0), np.where(finite, actual, 0), agree


class Comparison:
    """One tensor against its float original, over several runs of `batch` samples each.

    Whole numbers, unless they stand for floats, are either right or wrong.
    """

    def __init__(self, batch: int = 1, channel_axis: int | None = None) -> None:
        """The channels are by default an image's axis 1, and otherwise the last."""
        self._batch, self._axis = batch, channel_axis
        self.moments = Moments()
        #: For each run, its distances, or the share of it that is wrong.
        self._runs: list[Distances | float] = []
        self.cosines: list[float] = []
        self.peak_error, self.identical, self.is_whole = 0.0, True, False
        #: By channel: the squares of the differences, of the expected and of the actual values,
        #: the expected values that are not zero, and their sum.
        self._sums: Array | None = None

    def add(self, expected: Array, actual: Array, zero: Array | None = None) -> None:
        self.is_whole = expected.dtype.kind != "f"
        if expected.shape != actual.shape:
            self.identical = False
            self._record(1.0, 0.0)
            return
        if self.is_whole:
            wrong = np.count_nonzero(expected != actual) / max(expected.size, 1)
            self.identical &= not wrong
            if zero is None:
                self._record(wrong, 1 - wrong)
                return
            expected, actual = expected - zero, actual - zero
        self.moments.add(by_sample(expected, self._batch))
        self._add_numbers(*_finite(expected, actual))

    def _record(self, outcome: Distances | float, cosine: float) -> None:
        self._runs.append(outcome)
        self.cosines.append(float(cosine))

    def _add_numbers(self, expected: Array, actual: Array, agree: bool) -> None:
        axis = self._axis or (1 if expected.ndim > 3 else -1)
        wanted, got = (
            np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) if x.size > 1 else x.reshape(-1, 1)
            for x in (expected, actual)
        )
        difference = got - wanted
        squares = [np.einsum("vc,vc->c", x, x) for x in (difference, wanted, got)]
        sums = np.array([*squares, np.count_nonzero(wanted, 0), wanted.sum(0)])
        known = self._sums is not None and self._sums.shape == sums.shape
        self._sums = self._sums + sums if known else sums

        apart, one, other = sums[:3].sum(1)
        sizes = math.sqrt(one) * math.sqrt(other)
        cosine = (one + other - apart) / 2 / sizes if sizes else float(not apart)
        rows = (by_sample(x, self._batch) for x in (expected, actual))
        self._record(Distances.between(*rows) if agree else 1.0, cosine)
        if apart and expected.size > 1:
            peak = np.abs(wanted).max() or np.abs(got).max()
            self.peak_error = max(self.peak_error, np.abs(difference).max() / peak)

    @property
    def errors(self) -> list[Array]:
        """For each run, those of its samples."""
        yardstick = self.moments.yardstick
        return [
            yardstick.errors(run) if isinstance(run, Distances) else np.array([run], float)
            for run in self._runs
        ]

    @property
    def error(self) -> float:
        return float(np.concatenate(self.errors).mean())

    @property
    def worst_error(self) -> float:
        return float(np.concatenate(self.errors).max())

    def _channel_errors(self) -> dict[int, float]:
        if self._sums is None:
            return {}
        apart, one, other, evidence, _ = self._sums
        channels = np.flatnonzero((evidence >= _LEAST_EVIDENCE) & (one > 0))
        errors = np.sqrt(apart[channels] / np.maximum(one, other)[channels])
        return dict(zip(channels.tolist(), errors.tolist(), strict=True))

    @property
    def worst_channel(self) -> tuple[int | None, float | None]:
        return max(self._channel_errors().items(), key=lambda pair: pair[1], default=(None, None))

    @property
    def median_channel_error(self) -> float | None:
        errors = list(self._channel_errors().values())
        return float(np.median(errors)) if errors else None

    @property
    def flattening(self) -> float:
        """Among a few channels that each have an offset, the worst error as a share of a spread."""
        if self._sums is None or self._sums.shape[1] > _FEW_CHANNELS:
            return 0.0
        apart, squares, _, count, total = self._sums[:, self._sums[3] >= _FEWEST_VALUES]
        of_mean = total**2 / count
        of_spread = squares - of_mean
        offset = (of_mean > _OFFSET**2 * of_spread) & (of_spread > 0)
        return float(np.sqrt(apart[offset] / of_spread[offset]).max(initial=0))

    @property
    def severity(self) -> float:
        """A few large channels can hide the ruin of all the rest from the norm."""
        return max(self.worst_error, self.median_channel_error or 0)
