"""The one pass in which a run's tensors are sized up, against NumPy."""

import numpy as np
import pytest

from vtasim._native import tally


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1, 7, 8, 1024, 1031, 100_003])
def test_moments_are_numpys(dtype, size):
    random = np.random.default_rng(size)
    for offset in (0, -50, 50):
        x = (random.normal(size=size) + offset).astype(dtype)
        wide = x.astype(float)
        top, bottom, *sums = tally.moments(x)
        assert (top, bottom) == (x.max(), x.min())
        assert sums == pytest.approx([wide.sum(), wide @ wide], rel=1e-5, abs=1e-2)


@pytest.mark.parametrize("place", [0, 5, 16])
def test_a_nan_or_an_infinity_anywhere_shows(place):
    x = np.ones(17, np.float32)
    x[place] = np.nan
    assert np.isnan(tally.moments(x)).all()
    x[place] = -np.inf
    assert tally.moments(x) == [1, -np.inf, -np.inf, np.inf]
