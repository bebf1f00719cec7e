import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT, WIDE
from tests.support.epilogue_programs import epilogue_program
from tests.support.interpreter import Interpreter
from vtasim.errors import ProgramError
from vtasim.fsim import Fsim, kernels
from vtasim.isa import AluOp, Builder, Config, Loaded, Memory, execute

DESIGNS = [DEFAULT, BATCHED, WIDE, Config(0, 3, 15, 14, 16, 16), Config(0, 1, 10, 10, 10, 12)]


@pytest.mark.parametrize("config", DESIGNS, ids=lambda config: config.name)
def test_passes_made_together_give_what_they_give_one_by_one(config):
    devices = [Fsim(config, kernel=kernel, timing=None) for kernel in kernels()]
    for seed in range(25):
        program = epilogue_program(config, seed)
        expected = Interpreter(program).run().dram["out"]
        for device in devices:
            actual = execute(device, program)[0]["out"]
            assert np.array_equal(actual, expected), (seed, device.kernel)


def test_passes_before_a_fault_have_been_made():
    b = Builder()
    first = b.micro_ops([(0, 0, 0)])
    for _ in range(11):
        b.alu(AluOp.ADD, first, 2, iter_in=5, dst_factor_in=1)
    b.alu(AluOp.ADD, first, 2, iter_in=5, dst_factor_in=1000)
    with Loaded(Fsim(), b.build()) as loaded:
        debugger = loaded.device.debug(loaded.program, loaded.regions)
        with pytest.raises(ProgramError, match="reaches ACC element 4000"):
            debugger.run()
        assert debugger.scratchpad(Memory.ACC)[:6, 0, 0].tolist() == [22] * 5 + [0]
