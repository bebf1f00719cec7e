"""GEMMs that are joined, and passes that are fused with them."""

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT, PLUS, WIDE
from tests.support.interpreter import Interpreter
from tests.support.tile_programs import tile_program
from vtasim.fsim import Fsim, kernels
from vtasim.isa import Config, execute

DESIGNS = [DEFAULT, PLUS, WIDE, BATCHED, Config(1, 4, 15, 15, 16, 17)]


@pytest.mark.parametrize("config", DESIGNS, ids=lambda config: config.name)
def test_tiles_that_take_turns_give_the_interpreters_memory(config):
    devices = [Fsim(config, kernel=kernel) for kernel in kernels()]
    for seed in range(60 if config is DEFAULT else 10):
        program = tile_program(config, seed)
        expected = Interpreter(program).run().dram
        for device in devices:
            for name, found in execute(device, program)[0].items():
                assert np.array_equal(found, expected[name]), (seed, device.kernel, name)
