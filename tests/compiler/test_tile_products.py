"""Kernels that multiply two tiles, value by value."""

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT, OLD, PLUS, SMALL
from vtasim.check import check
from vtasim.compiler import KernelError
from vtasim.compiler.lang import Knobs, kernel
from vtasim.fsim import Fsim
from vtasim.isa import AluOp, execute
from vtasim.timing import cycles
from vtasim.tsim import Tsim

EXTREMES = [-(2**31), 1 - 2**31, -65537, -65536, -32768, -128, -1, 0, 1, 127, 65535, 2**31 - 1]


@kernel
def product_bytes(k):
    """Every pair of a row's number and a column's, with all four bytes of its product."""
    a, b = k.input("a", (12, 20), dtype="int32"), k.per_channel("b", 20)
    out = k.output((12, 20, 4))
    for i, j in k.loop(k.split(out.blocks[0], "tile_i"), k.split(out.blocks[1], "tile_j")):
        product = k.acc(b[j]) * k.acc(a[i, j])
        for byte in range(4):
            out[i, j, byte] = product >> 8 * byte


@kernel(reference=lambda op, a: (a.prod(2) ** 2 * -3 >> 9).astype(np.int8))
def squared_product(k):
    a, out = k.input("a", (5, 40, 3)), k.output((5, 40))
    for i, j in k.loop(k.split(out.blocks[0], "tile_i"), k.split(out.blocks[1], "tile_j")):
        total = k.acc.full(1, i, j)
        for r in k.loop(k.split(3, "tile_r")):
            total *= k.acc(a[i, j, r])
        total *= total
        out[i, j] = total.apply("mul", -3).apply(AluOp.SHR, 9)


@pytest.mark.parametrize(
    ("backend", "config"), [(Tsim, DEFAULT), *((Fsim, c) for c in (DEFAULT, BATCHED, SMALL, PLUS))]
)
def test_products_wrap_as_numpys_do(backend, config):
    a = np.array(EXTREMES, np.int32)[:, None].repeat(20, 1)
    b = np.array([*EXTREMES, *np.random.default_rng(0).integers(-(2**31), 2**31, 8)], np.int32)
    wanted = (a * b).view(np.int8).reshape(12, 20, 4)
    assert np.array_equal(product_bytes().interpret({"a": a, "b": b}, config), wanted)
    case = squared_product().example(config)
    assert np.array_equal(squared_product().interpret(case.inputs, config), case.expected)
    with backend(config) as device:
        assert np.array_equal(product_bytes().run({"a": a, "b": b}, device), wanted)
        for schedule in (None, Knobs(), Knobs(tile_i=2, tile_j=1, tile_r=2)):
            program = squared_product().compile(config, schedule)
            outputs, result = execute(device, program, case.inputs)
            assert np.array_equal(outputs["output"], case.expected)
            assert result.cycles == pytest.approx(cycles(program), rel=0.01)
            assert not check(program).findings


def test_the_estimate_counts_muls_cycles():
    space = squared_product().space(DEFAULT)
    exact = cycles(squared_product().compile(DEFAULT, space.best()))
    assert space.costs["cycles"].min() == pytest.approx(exact, rel=0.15)


def test_hardware_without_mul_refuses():
    with pytest.raises(KernelError, match=r"use HW_VER 0\.0\.2"):
        product_bytes().compile(OLD)
    findings = check(product_bytes().compile(DEFAULT), target="pynq").findings
    assert "the board has no MUL" in findings[0].message
