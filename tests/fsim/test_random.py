import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT, OLD, SMALL, WIDE
from tests.support.random_programs import random_image
from vtasim.check import check
from vtasim.fsim import Fsim, kernels
from vtasim.isa import AluOp, Config, Memory, Opcode, decode

DESIGNS = {
    "default": DEFAULT,
    "batched": BATCHED,
    "wide": WIDE,
    "small": SMALL,
    "0.0.1": OLD,
    "0.0.1-few-inputs": Config(0, 4, 15, 10, 14, 17, "0.0.1"),
    "one-of-everything": Config(0, 0, 2, 0, 0, 2),
    "2x4": Config(1, 2, 8, 8, 8, 10),
    "1x8": Config(0, 3, 15, 14, 16, 16),
    "2x16": Config(1, 4, 13, 15, 16, 17),
    "16-KiB-tiles": Config(0, 7, 12, 15, 18, 17),
}
every_design = pytest.mark.parametrize("config", DESIGNS.values(), ids=DESIGNS)


@every_design
def test_every_kernel_and_order_agrees_with_the_interpreter(config):
    devices = [Fsim(config, kernel=kernel) for kernel in kernels()]
    for seed in range(20):
        image = random_image(config, seed)
        for device in (*devices, Fsim(config, interleave=seed)):
            after, result = image.run(device)
            assert after.mismatches(result) == [], (seed, device.kernel)


@every_design
def test_quirks_leave_portable_programs_alone(config):
    devices = [Fsim(config, kernel=kernel, quirks="pynq") for kernel in kernels()]
    for seed in range(8):
        image = random_image(config, seed, pynq=True)
        assert not check(image.program, target="pynq").findings, seed
        for device in devices:
            after, result = image.run(device)
            assert after.mismatches(result) == [], (seed, device.kernel)


def test_the_generator_is_seeded_clean_and_reaches_the_corners():
    programs = [random_image(DEFAULT, seed, expected=False).program for seed in range(60)]
    assert np.array_equal(programs[7].insn, random_image(DEFAULT, 7).program.insn)
    assert all(len(program) >= 50 and not check(program).findings for program in programs)

    c = decode(DEFAULT, np.concatenate([program.insn for program in programs]))
    loads, alus = c["opcode"] == Opcode.LOAD, c["opcode"] == Opcode.ALU
    assert set(c["memory_type"][loads & (c["x_size"] > 0)]) == set(filter(DEFAULT.has, Memory)) - {
        Memory.OUT
    }
    assert set(c["alu_opcode"][alus]) == {op for op in AluOp if op.row.extension is None}
    shifts = c["imm"][alus & (c["alu_opcode"] == AluOp.SHR) & (c["use_imm"] == 1)]
    assert shifts.min() <= -32 and shifts.max() >= 32
    assert (loads & (c["y_size"] == 0) & (c["x_size"] > 0) & (c["y_pad_0"] > 0)).any()
    moves = programs[0].transfers
    assert (moves.start // 4096 != (moves.start + moves.row_bytes - 1) // 4096).any()
