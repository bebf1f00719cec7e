"""From its third run in one place, a program is played from a recording of its second."""

import mmap
from pathlib import Path

import numpy as np
import pytest

from tests.support.designs import BATCHED_PLUS, DEFAULT, ROWS, WIDE
from tests.support.interpreter import Interpreter
from tests.support.random_programs import random_image
from tests.support.tile_programs import tile_program
from vtasim.errors import DeviceError, ProgramError
from vtasim.fsim import Fsim, kernels
from vtasim.isa import AluOp, Builder, Loaded, Memory
from vtasim.isa.codec import encode_micro_ops

RUNS = 5
OPERANDS = "dst", "src", "wgt"


def agrees_on_new_data_each_time(device, program, varied, rng):
    with Loaded(device, program) as loaded:
        counters = []
        for _ in range(RUNS):
            now = program.with_data({name: rng.permutation(x) for name, x in varied.items()})
            for buffer in now.buffers:
                loaded.write(buffer.name, buffer.data)
            counters.append(loaded.run().counters)
            for name, expected in Interpreter(now).run().dram.items():
                assert np.array_equal(loaded.read(name), expected), name
        assert counters == counters[:1] * RUNS


@pytest.mark.parametrize("config", [DEFAULT, WIDE], ids=lambda config: config.name)
def test_new_inputs_weights_and_shifts_count(config):
    rng = np.random.default_rng(0)
    for seed in range(6):
        program = tile_program(config, seed)
        varied = {name: program.buffer(name).data for name in ("inputs", "weights")}
        values = program.buffer("values").data.view(np.int32).reshape(512, -1)
        varied["values"] = values % 33 if seed % 2 else values  # A shift of 32 is not fused.
        kernel = kernels()[seed % len(kernels())]
        agrees_on_new_data_each_time(Fsim(config, kernel=kernel), program, varied, rng)


@pytest.mark.parametrize("config", [DEFAULT, ROWS, BATCHED_PLUS], ids=lambda config: config.name)
@pytest.mark.parametrize("interleave", [None, 1])
def test_every_instruction_can_be_played(config, interleave):
    device, rng = Fsim(config, interleave=interleave), np.random.default_rng(0)
    for seed in range(8):
        program = random_image(config, seed, expected=False).program
        inputs = [b for b in program.buffers[:-1] if b.data is not None]  # The last has micro-ops.
        agrees_on_new_data_each_time(device, program, {b.name: b.data for b in inputs}, rng)


def marking(b, table):
    """It adds one to the accumulator that the micro-op in `table` names, and stores eight."""
    b.load(Memory.UOP, table, x_size=1)
    b.alu(AluOp.ADD, range(1), 1)
    b.store(b.buffer("out", 8 * 16))
    b.finish()
    return b.build()


def marked(loaded):
    loaded.run()
    return np.flatnonzero(loaded.read("out")[::16]).tolist()


def test_micro_ops_that_the_host_changes_count():
    b = Builder()
    with Loaded(Fsim(), marking(b, b.buffer("table", 4))) as loaded:
        for dst in [0] * RUNS + [3] * RUNS + [1, 2, 3, 4] * RUNS:
            loaded.write("table", encode_micro_ops(DEFAULT, [dst], [0], [0]))
            assert marked(loaded) == [dst]
        loaded.write("table", encode_micro_ops(DEFAULT, [2047], [0], [0]))
        assert marked(loaded) == []


@pytest.mark.parametrize("aliased", [False, True])
def test_micro_ops_that_the_program_stores_count(aliased):
    b, device = Builder(), Fsim()
    table, alias, source = b.buffer("table", 16), b.buffer("alias", 16), b.buffer("source", 64)
    b.load(Memory.ACC, source, sram_base=100)
    b.store(alias if aliased else table, sram_base=100)
    shared = dict.fromkeys(("table", "alias"), device.allocate(16))
    with Loaded(device, marking(b, table), shared) as loaded:
        for dst in [5] * RUNS + [6]:
            loaded.write("source", np.array([dst] + [0] * 15, np.int32))
            assert marked(loaded) == [dst]


def test_one_program_runs_in_many_places():
    b, device = Builder(), Fsim()
    program = marking(b, b.buffer("table", 4))
    places = [Loaded(device, program) for _ in range(300)]
    for at, loaded in enumerate(places):
        loaded.write("table", encode_micro_ops(DEFAULT, [at % 8], [0], [0]))
    for _ in range(RUNS):
        assert [marked(loaded) for loaded in places] == [[at % 8] for at in range(300)]


@pytest.mark.parametrize("kernel", kernels())
@pytest.mark.parametrize("width", [1, 14, 700])
def test_extremes_are_counted_from_when_they_are_watched(kernel, width):
    b, device, rng = Builder(), Fsim(kernel=kernel), np.random.default_rng(0)
    b.load(Memory.ACC_8BIT, b.buffer("values", 2 * width * 16))
    store = b.store(b.buffer("out", 64 * width), y_size=2, x_size=width, x_stride=2 * width)
    with Loaded(device, b.build()) as loaded:
        for _ in range(RUNS):
            loaded.run()
        device.watch_saturation(loaded.program)
        for share in np.linspace(1, 0.5, RUNS):
            values = rng.choice([127, -128, 126], 32 * width, p=[share, *[(1 - share) / 2] * 2])
            loaded.write("values", values.astype(np.int8))
            counts = [(values == 127).sum(), (values == -128).sum()]
            assert loaded.run().extremes.tolist() == [[store, *counts]]


def test_a_fault_and_a_deadlock_recur():
    for fields, message in [({"sram_base": 2048}, "reaches"), ({"pop_prev": 1}, "deadlock")]:
        b = Builder()
        b.store(b.buffer("out", 16), **fields)
        with Loaded(Fsim(), b.build()) as loaded:
            for _ in range(RUNS):
                with pytest.raises(ProgramError, match=message):
                    loaded.run()


def test_a_played_run_can_be_stopped():
    b, device = Builder(), Fsim()
    micro_op = b.micro_ops([(0, 0, 0)])
    for _ in range(50):  # Long enough, on any CPU, for the run to look at the clock.
        b.gemm(micro_op, iter_out=16000, iter_in=1000, dst_factor_in=1, src_factor_in=1)
    with Loaded(device, b.build()) as loaded:
        loaded.run(), loaded.run()
        device._timeout = 1e-9
        with pytest.raises(DeviceError, match=r"stopped after .* in instruction"):
            loaded.run()


def test_all_of_a_devices_recordings_share_one_limit():
    def resident_mebibytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20

    b, device = Builder(), Fsim(timing=None)
    b.load(Memory.INP, b.buffer("ones", data=np.ones(1000 * 16, np.int8)))
    b.load(Memory.WGT, b.buffer("weights", data=np.ones(1000 * 256, np.int8)))
    # A loop that moves all three operands is an action for each turn: over 30 MiB in all.
    moves = {f"{operand}_factor_{loop}": 1 for operand in OPERANDS for loop in ("out", "in")}
    for _ in range(2):
        b.gemm(b.micro_ops([(0, 0, 0)]), iter_out=500, iter_in=500, **moves)
    b.store(b.buffer("out", 16), sram_base=2)
    program, before = b.build(), resident_mebibytes()
    for loaded in [Loaded(device, program) for _ in range(10)]:
        for _ in range(3):
            loaded.write("out", np.zeros(16, np.uint8))
            loaded.run()
            assert loaded.read("out").tolist() == [2 * 3 * 16] * 16
        assert resident_mebibytes() - before < 200
