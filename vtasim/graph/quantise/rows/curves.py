"""Fitting an activation with the 64 straight segments of CURVE's table."""

import functools
from typing import NamedTuple

import numpy as np

from vtasim.compiler.ops.row_map import SEGMENT_BITS
from vtasim.graph import ir
from vtasim.graph.ir import Array
from vtasim.graph.quantise.rows.forms import HEADROOM
from vtasim.graph.reference.interpreter import on_curve
from vtasim.isa import curve_table
from vtasim.isa.rows import LEAST_WIDE, MOST_WIDE, SEGMENTS

#: What the input may be multiplied by. With the least, the table spans all that the input holds.
_FACTORS = np.rint(np.geomspace(16, 1 << 14, 31))
#: Where a fit is judged, as shares of the input's peak: evenly, and finely near zero.
_PROBES = np.concatenate([np.linspace(-1, 1, 513), np.sinh(np.linspace(-7, 7, 1025)) / np.sinh(7)])
_MOST_IN_TABLE, _MOST_IN_ACCUMULATOR = (1 << 15) - 1, 1 << 30


class Fit(NamedTuple):
    """The input is multiplied by `factor`, and the result counts in `unit`s."""

    factor: int
    table: Array
    unit: float
    #: The largest, in the activation's own terms.
    error: float


def fitted(curve: ir.Curve, peak: float) -> Fit | None:
    """For an input on `forms.uniform`. None if the curve is not finite over all of that."""
    step, function = HEADROOM * peak / MOST_WIDE, functools.partial(on_curve, curve)
    widths = step / _FACTORS * (1 << SEGMENT_BITS)
    starts = np.outer(widths, np.arange(SEGMENTS + 1) - SEGMENTS // 2)
    knots = starts.copy()  # The two outer segments lead to the ends of the input.
    knots[:, 0], knots[:, -1] = LEAST_WIDE * step, -LEAST_WIDE * step
    heights, middles = (
        function(x.ravel()).reshape(x.shape).astype(float)
        for x in (knots, (knots[:, 1:] + knots[:, :-1]) / 2)
    )
    wanted = function(peak * _PROBES)
    if not all(np.isfinite(x).all() for x in (heights, middles, wanted)):
        return None
    # A chord lies to one side of its arc, by two thirds of its gap in the middle on average.
    gaps = ((heights[:, 1:] + heights[:, :-1]) / 2 - middles)[:, 1:-1]
    heights[:, 2:-2] -= (gaps[:, 1:] + gaps[:, :-1]) / 3
    errors = [
        np.abs(np.interp(peak * _PROBES, *one) - wanted).max()
        for one in zip(knots, heights, strict=True)
    ]
    best = int(np.argmin(errors))
    values = np.interp(starts[best], knots[best], heights[best])
    slopes = np.diff(values)
    in_table = max(np.abs(values).max(), np.abs(slopes).max()) / _MOST_IN_TABLE
    unit = max(in_table, np.abs(heights[best]).max() / _MOST_IN_ACCUMULATOR) or 1.0
    table = curve_table(*(np.rint(x / unit).astype(int) for x in (values[:-1], slopes)))
    return Fit(int(_FACTORS[best]), table, float(unit), float(errors[best] + unit))
