"""GEMMs that are joined, and passes that are fused with them."""

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT, PLUS, WIDE
from tests.support.interpreter import Interpreter
from tests.support.tile_programs import LoadedWriter, crowded_program, tile_program
from vtasim.fsim import Fsim, kernels
from vtasim.isa import Config, Loaded, Memory, execute

DESIGNS = [DEFAULT, PLUS, WIDE, BATCHED, Config(1, 4, 15, 15, 16, 17)]


def hold_to_interpreter(*programs):
    devices = [Fsim(programs[0].config, kernel=kernel) for kernel in kernels()]
    for seed, program in enumerate(programs):
        expected = Interpreter(program).run().dram
        for device in devices:
            for name, found in execute(device, program)[0].items():
                assert np.array_equal(found, expected[name]), (seed, device.kernel, name)


@pytest.mark.parametrize("config", DESIGNS, ids=lambda config: config.name)
def test_tiles_that_take_turns_give_the_interpreters_memory(config):
    seeds = range(60 if config is DEFAULT else 10)
    hold_to_interpreter(*(tile_program(config, seed) for seed in seeds))


def test_tiles_that_read_one_another_keep_their_order():
    hold_to_interpreter(*(crowded_program(DEFAULT, seed) for seed in range(4)))


@pytest.mark.parametrize("rest", [[20, 21, 22], [20, 21, 22, 30, 31, 32]])
def test_a_window_slides_only_if_every_run_of_rows_is_like_the_first(rest):
    writer = LoadedWriter(DEFAULT)
    writer.rows(0, [*range(6), *rest], taps=3)
    hold_to_interpreter(writer.finish())


def test_a_reset_that_skips_an_element_leaves_it():
    writer = LoadedWriter(DEFAULT)
    writer.b.gemm(writer.b.micro_ops([(dst, 0, 0) for dst in (0, 1, 3)]), reset=1)
    hold_to_interpreter(writer.finish())


def test_a_load_with_a_pad_value_spares_a_waiting_products_inputs():
    writer = LoadedWriter(PLUS)
    writer.rows(0, range(6))
    writer.b.load(Memory.INP, writer.inputs, 100, x_size=4, x_pad_0=2, pad_value=7)
    hold_to_interpreter(writer.finish())


#: The planner's hash adds up the micro-ops, so a plan for either of these evicts the other's.
RIVALS = [0, 1, 4], [0, 2, 3]


def with_products(*sources):
    writer = LoadedWriter(DEFAULT)
    for at, rows in enumerate(sources):
        writer.rows(10 * at, rows)
    return writer.finish()


def test_a_waiting_product_is_done_before_its_plan_is_evicted():
    hold_to_interpreter(with_products(*RIVALS))


def test_a_recording_ends_when_another_program_evicts_its_plan():
    device, (program, rival) = Fsim(), map(with_products, RIVALS)
    with Loaded(device, program) as loaded, Loaded(device, rival) as other:
        for each in (loaded, loaded, loaded, other, loaded):
            each.run()
        assert np.array_equal(loaded.read("out"), Interpreter(program).run().dram["out"])
