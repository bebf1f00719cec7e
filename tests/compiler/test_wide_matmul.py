"""The product whose sums are read out a byte at a time."""

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT, SMALL
from vtasim.check import check
from vtasim.compiler import WideMatMul
from vtasim.fsim import Fsim
from vtasim.isa import execute
from vtasim.tsim import Tsim


def joined(sum_bytes):
    return np.ascontiguousarray(np.moveaxis(sum_bytes, 0, -1)).view("<i4")[..., 0]


@pytest.mark.parametrize("config", [DEFAULT, BATCHED, SMALL], ids=lambda config: config.name)
def test_four_bytes_are_the_whole_sum_on_the_published_bitstream(config):
    operator = WideMatMul(stack=3, rows=9, depth=70, columns=37)
    inputs, program = operator.example(config).inputs, operator.compile(config)
    outputs, _ = execute(Fsim(config, quirks="pynq", interleave=1), program, inputs)
    sums = inputs["data"].astype(int) @ inputs["kernel"].astype(int).swapaxes(1, 2)
    np.testing.assert_array_equal(joined(outputs["output"]), sums)
    assert not check(program, target="pynq").findings


def test_the_rtl_gives_the_middle_bytes():
    operator = WideMatMul(stack=2, rows=20, depth=48, columns=20, bytes=2, shift=5)
    example = operator.example(DEFAULT)
    with Tsim() as device:
        np.testing.assert_array_equal(operator.run(example.inputs, device), example.expected)
