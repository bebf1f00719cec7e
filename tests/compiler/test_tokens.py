import numpy as np
import pytest

from tests.support.designs import DEFAULT, SMALL
from tests.support.random_programs import random_image
from tests.support.shared import recorded
from vtasim.check import check
from vtasim.compiler import insert_tokens
from vtasim.errors import ProgramError
from vtasim.fsim import Fsim
from vtasim.isa import AluOp, Builder, Image, Memory, execute


@pytest.mark.parametrize("path", recorded("small/*conv*.npz"))
def test_tokens_derived_for_tvm_s_programs_keep_their_results(path):
    image = Image.load(path)
    program = insert_tokens(image.program)
    assert check(program).findings == ()
    after, result = Image(program, image.expected).run(Fsim(program.config, interleave=3))
    assert after.mismatches(result) == []


@pytest.mark.parametrize("seed", range(20))
def test_random_programs_get_tokens_that_leave_no_race(seed):
    program = insert_tokens(random_image((DEFAULT, SMALL)[seed % 2], seed, expected=False).program)
    assert check(program).findings == ()


@pytest.mark.parametrize("seed", range(3))
def test_hundreds_of_small_ranges_among_long_ones_leave_no_race(seed):
    build, random = Builder(), np.random.default_rng(seed)
    data = build.buffer("data", 1 << 16)
    micro_ops = build.micro_ops([(cell, cell, 0) for cell in range(1000)])
    build.load(Memory.WGT, data, x_size=1)
    build.load(Memory.INP, data, x_size=2000)
    build.gemm(micro_ops[:1], reset=1, iter_in=2000, dst_factor_in=1)
    for kind, cell, place, luck in random.integers((3, 1000, 2000, 100), size=(3000, 4)).tolist():
        length = 1 + luck % 3 if luck else 900
        if kind == 0:
            build.load(Memory.INP, data, place, sram_base=cell, x_size=length)
        elif kind == 1:
            build.gemm(micro_ops[cell : cell + 1], iter_in=length, dst_factor_in=1, src_factor_in=1)
        else:
            build.store(data, place, sram_base=cell, x_size=length)
    assert check(insert_tokens(build.build())).findings == ()


def test_a_load_of_stored_data_is_relayed_through_compute():
    build = Builder()
    ones = build.buffer("ones", data=np.ones(16, np.int32))
    identity = build.buffer("identity", data=3 * np.eye(16, dtype=np.int8))
    middle, output = build.buffer("middle", 16), build.buffer("output", 16)
    first = build.micro_ops([(0, 0, 0)])
    build.load(Memory.ACC, ones)
    build.alu(AluOp.ADD, first, imm=1)
    build.store(middle)
    build.load(Memory.INP, middle)
    build.load(Memory.WGT, identity)
    build.gemm(first)
    build.store(output)
    program = insert_tokens(build.build())
    assert check(program).findings == ()
    for seed in range(8):
        assert execute(Fsim(interleave=seed), program)[0]["output"].tolist() == [8] * 16


def test_a_unit_that_runs_far_ahead_does_not_fill_a_token_queue():
    build = Builder()
    data = build.buffer("data", 256)
    micro_ops = build.micro_ops([(0, cell, 0) for cell in range(2000)])
    build.gemm(micro_ops[:1], reset=1)
    build.load(Memory.WGT, data)
    for cell in range(2000):
        build.load(Memory.INP, data, x_size=1, sram_base=cell)
    for cell in range(2000):
        build.gemm(micro_ops[cell : cell + 1])
    assert check(insert_tokens(build.build())).findings == ()


def test_micro_ops_must_be_known():
    build = Builder()
    build.load(Memory.UOP, build.buffer("micro_ops", 4))
    with pytest.raises(ProgramError, match="instruction 0 loads micro-ops"):
        insert_tokens(build.build())
