"""Each case gives lane 0 of what it stores: by the instruction set, and on the bitstream."""

import numpy as np
import pytest

from vtasim.compiler import insert_tokens
from vtasim.fsim import Fsim, kernels
from vtasim.isa import AluOp, Builder, Image, Memory, execute

GARBAGE = 0x5A


class Case(Builder):
    def fill(self, memory, values, **fields):
        dtype = np.int32 if memory == Memory.ACC else np.int8
        lanes = self.config.element_bytes(memory) // np.dtype(dtype).itemsize
        data = np.array(values, dtype).repeat(lanes)
        self.load(memory, self.buffer(f"data{len(self.buffers)}", data=data), **fields)

    def apply(self, op, imm, *steps, **loops):
        self.alu(op, self.micro_ops(steps or [(0, 0)], sram_base=100), imm, **loops)

    def expose(self, count=1):
        self.apply(AluOp.ADD, 0, iter_in=count, dst_factor_in=1)

    def multiply(self, *steps, **fields):
        self.gemm(self.micro_ops(steps or [(0, 0, 0)], sram_base=100), **fields)

    def ones(self):
        self.fill(Memory.INP, [1])
        self.fill(Memory.WGT, [1])


def bare_load(b):
    b.fill(Memory.ACC, [5])
    return [5], [0]


def reset_sends_the_sum_out(b):
    b.ones()
    b.fill(Memory.ACC, [5])
    b.multiply(reset=1)
    return [0], [21]


def reset_still_zeroes(b):
    reset_sends_the_sum_out(b)
    b.expose()
    return [0], [0]


def mul(b):
    b.fill(Memory.ACC, [5, 5])
    b.apply(AluOp.MUL, 3, (0, 0), (1, 0))
    b.expose()
    return [15, 15], [5, GARBAGE]


def narrow_load(b):
    b.fill(Memory.ACC, [5])
    b.fill(Memory.ACC_8BIT, [-9])
    b.expose()
    return [-9], [5]


def padded_accumulators(b):
    b.fill(Memory.ACC, [1, 2, 3])
    b.fill(Memory.ACC, [9], x_pad_0=1, x_pad_1=1)
    b.expose(3)
    return [0, 9, 0], [9, 2, 3]


def padded_weights(b):
    b.fill(Memory.INP, [1])
    b.fill(Memory.WGT, [2], y_pad_0=1)
    b.multiply((0, 0, 0), (1, 0, 1))
    return [0, 32], [32, 0]


def rows_of_micro_ops(b):
    table = b.buffer("table", data=np.array([1, 2], np.uint32))
    b.load(Memory.UOP, table, y_size=2, x_size=1, x_stride=1)
    b.alu(AluOp.ADD, range(2), 7)
    return [0, 7, 7], [7, 7, 0]


def shifts(b):
    b.fill(Memory.ACC, [64 << 16, 64, 1, 1])
    for dst, amount in enumerate((16, 33, -3, -32)):
        b.apply(AluOp.SHR, amount, (dst, 0))
    return [64, 0, 8, 0], [0, 32, 8, 1]


def gemm_on_its_own_heels(b):
    b.ones()
    b.multiply(iter_in=4)  # The fourth step is the first to see the first's sum.
    b.multiply((1, 0, 0), (2, 0, 0), iter_in=2)
    b.multiply((3, 0, 0), (4, 0, 0), (5, 0, 0), iter_in=2)
    return [64, 32, 32, 32, 32, 32], [32, 16, 16, 32, 32, 32]


def alu_reads_a_stale_source(b):
    b.fill(Memory.ACC, [1, 10, 20, 30, 40])
    b.apply(AluOp.ADD, None, (1, 0), (2, 1), (3, 1), (4, 1))
    return [1, 11, 31, 41, 51], [0, 11, 30, 40, 51]


def pads_without_data(b):
    b.ones()
    b.fill(Memory.INP, [1], x_size=0, x_pad_0=1)
    b.multiply()
    return [16], [0]


CASES = [
    bare_load,
    reset_sends_the_sum_out,
    reset_still_zeroes,
    mul,
    narrow_load,
    padded_accumulators,
    padded_weights,
    rows_of_micro_ops,
    shifts,
    gemm_on_its_own_heels,
    alu_reads_a_stale_source,
    pads_without_data,
]


def built(case):
    b = Case()
    specified, on_the_board = case(b)
    b.store(b.buffer("out", 16 * len(specified)))
    b.finish()
    return b.build(), specified, on_the_board


@pytest.mark.parametrize("case", CASES)
def test_quirk(case):
    program, specified, on_the_board = built(case)
    for kernel in kernels():
        for quirks, expected in ((None, specified), ("pynq", on_the_board)):
            out = execute(Fsim(kernel=kernel, quirks=quirks), program)[0]["out"]
            assert out.view(np.int8)[::16].tolist() == expected, (kernel, quirks)


def test_the_flag_shows_the_boards_wrong_answer(cli, tmp_path):
    program = insert_tokens(built(bare_load)[0])
    path = tmp_path / "bare.npz"
    Image(program, {program.buffer("out").address: np.full(16, 5, np.uint8)}).save(path)
    assert cli("run", path).code == 0
    assert cli("run", path, "--quirks", "pynq").code == 1
    assert "only for fsim" in cli("run", path, "--quirks", "pynq", "--backend", "tsim").err
