import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT
from tests.support.interpreter import Interpreter
from tests.support.random_programs import random_image
from vtasim.errors import DeviceError, ProgramError
from vtasim.fsim import DeadlockError, Fsim, kernels
from vtasim.isa import Builder, Loaded, Memory, Program, Unit, count
from vtasim.isa.codec import decode_micro_ops


def debug(program, **options):
    loaded = Loaded(Fsim(program.config, **options), program)
    return loaded.device.debug(program, loaded.regions), loaded


@pytest.mark.parametrize("kernel", kernels())
@pytest.mark.parametrize("config", [DEFAULT, BATCHED], ids=lambda config: config.name)
def test_scratchpads_are_the_interpreters_at_each_stop(config, kernel):
    program = random_image(config, 3).program
    debugger, _ = debug(program, kernel=kernel)
    for stop in (0, 20, 21, 45, len(program) - 1):
        debugger.run_to(stop)
        so_far = Program(config, program.insn[:stop], program.buffers)
        expected = Interpreter(so_far).run().scratchpads
        expected[Memory.OUT] = expected[Memory.ACC].astype(np.int8)
        fields = decode_micro_ops(config, expected[Memory.UOP])
        expected[Memory.UOP] = np.column_stack([fields[name] for name in ("dst", "src", "wgt")])
        for memory, values in expected.items():
            np.testing.assert_array_equal(debugger.scratchpad(memory), values, strict=True)
        assert debugger.counters == count(so_far)


def test_stepping_runs_each_instruction_once():
    image = random_image(DEFAULT, 1)
    debugger, loaded = debug(image.program, interleave=5)
    order = list(iter(debugger.step, None))
    assert order != sorted(order) == list(range(len(image.program)))
    assert debugger.done and debugger.upcoming == {}
    dump = image.program.buffer("dump")
    assert np.array_equal(loaded.read("dump"), image.expected[dump.address])


def handover():
    b = Builder()
    b.load(Memory.WGT, b.buffer("wgt", data=np.full(256, 3, np.int8)), push_next=1)
    b.gemm(range(1), pop_prev=1)
    b.store(b.buffer("out", 16))
    b.finish(pop_next=1)
    return b.build()


def test_a_unit_can_be_stepped_once_it_has_its_tokens():
    debugger, _ = debug(handover())
    assert debugger.upcoming == {Unit.LOAD: 0, Unit.COMPUTE: 1, Unit.STORE: 2}
    assert debugger.step(Unit.STORE) == 2
    with pytest.raises(ProgramError, match="no instruction left"):
        debugger.step(Unit.STORE)
    with pytest.raises(ProgramError, match=r"instruction 1 .* waits for a token from load"):
        debugger.step(Unit.COMPUTE)
    assert debugger.step(Unit.LOAD) == 0
    assert [pair for pair, n in debugger.tokens.items() if n] == [(Unit.LOAD, Unit.COMPUTE)]
    assert debugger.step(Unit.COMPUTE) == 1
    with pytest.raises(DeadlockError):
        debugger.step()


def test_loaded_weights_do_not_follow_memory_and_survive_a_deadlock():
    debugger, loaded = debug(handover())
    debugger.step()
    loaded.write("wgt", np.zeros(256, np.int8))
    with pytest.raises(DeadlockError):
        debugger.run()
    assert (debugger.scratchpad(Memory.WGT)[0] == 3).all()


def test_it_runs_only_forwards_to_instructions_that_exist():
    debugger, _ = debug(handover())
    debugger.run_to(2)
    for index, message in ((0, "already run"), (1, "already run"), (4, "no instruction 4")):
        with pytest.raises(ProgramError, match=message):
            debugger.run_to(index)


def test_it_does_not_resume_half_an_instruction():
    b = Builder()
    b.gemm(range(8192), iter_out=16383, iter_in=16383)
    debugger, _ = debug(b.build(), timeout=0.01)
    for message in ("stopped after", "start a new debugger"):
        with pytest.raises(DeviceError, match=message):
            debugger.step()
