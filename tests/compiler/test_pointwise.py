"""A kernel is called pointwise only if shuffling its input shuffles its output alike."""

import numpy as np
import pytest

from vtasim.compiler.lang import kernel
from vtasim.compiler.lang.pointwise import is_pointwise
from vtasim.compiler.lang.tracer import trace
from vtasim.isa import Config

PLUS, SIZE = Config.load("plus"), 48
RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "floors": RANDOM.integers(-50, 50, SIZE, np.int32),
    "mix": RANDOM.integers(-2, 2, (16, 16), np.int8),
}


def mixed(k, x, i, j):
    total = k.acc.zeros(i, j)
    total += k.inp(x[i, j]) @ k.wgt(k.weights("mix", (16, 16))[0, 0]).T
    return total


BODIES = {
    "shift": (True, lambda k, x, i, j: k.acc(x[i, j]) >> 2),
    "large numbers": (True, lambda k, x, i, j: (k.acc(x[i, j]) * 100 + 100_000) >> 12),
    "twice": (True, lambda k, x, i, j: k.acc(x[i, j]).maximise(k.acc(x[i, j]) >> 3)),
    "neighbour": (False, lambda k, x, i, j: k.acc(x[i, j + 1])),
    "first row": (False, lambda k, x, i, j: k.acc(x[i, j]) + k.acc(x[0, j])),
    "by channel": (
        False,
        lambda k, x, i, j: k.acc(x[i, j]) + k.acc(k.per_channel("floors", SIZE)[j]),
    ),
    "across lanes": (False, mixed),
}


@pytest.mark.parametrize("name", BODIES)
def test_the_verdict_is_what_shuffling_shows(name):
    expected, body = BODIES[name]

    def define(k):
        x, out = k.input("x", (3, SIZE)), k.output((3, SIZE))
        for i, j in k.loop(k.split(out.blocks[0], "tile_i"), k.split(out.blocks[1], "tile_j")):
            out[i, j] = body(k, x, i, j)

    define.__name__ = f"shuffled_{name.replace(' ', '_')}"
    made = kernel(define)()
    traced = trace(made, PLUS)
    given = {key: array for key, array in CONSTANTS.items() if key in traced.arrays}
    x, order = RANDOM.integers(-128, 128, (3, SIZE), np.int8), RANDOM.permutation(3 * SIZE)
    plain, shuffled = (
        made.interpret({"x": values.reshape(x.shape), **given}, PLUS).ravel()
        for values in (x, x.ravel()[order])
    )
    assert is_pointwise(traced, ["x"]) == np.array_equal(plain[order], shuffled) == expected
