"""The RTL against recorded results, NumPy and fsim."""

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT, ODD, SMALL
from tests.support.random_programs import random_image
from tests.support.shared import SHARED, needs_shared, recorded
from vtasim.fsim import Fsim
from vtasim.isa import AluOp, Builder, Image, Memory, Unit, execute
from vtasim.timing import cycles
from vtasim.tsim import Tsim


def assert_verifies(image, device):
    after, result = image.run(device)
    assert after.mismatches(result) == []
    return result


# benchmarks/rtl_recorded.py runs the others.
@pytest.mark.parametrize(
    "path", [*recorded("small/1x16-*"), *recorded("small/4x8-*"), *recorded("small/small-*")]
)
def test_recorded_programs(path):
    image = Image.load(path)
    with Tsim(image.program.config) as device:
        assert assert_verifies(image, device).cycles == cycles(image.program)


@needs_shared
def test_the_recorded_layers_verify_within_their_cycles():
    taken = {}
    with Tsim() as device:
        for path in (SHARED / "programs/resnet18").glob("1x16-*.npz"):
            image = Image.load(path)
            taken[path.stem] = assert_verifies(image, device).cycles
            assert taken[path.stem] == cycles(image.program)
    assert len(taken) == 10
    assert taken["1x16-C2"] <= 550_000
    assert sum(taken.values()) <= 3_050_000


def test_every_layer_verifies_in_the_cycles_that_fsim_predicts(cli):
    layers = [word for number in range(1, 12) for word in ("--layer", f"C{number}")]
    rtl, model = (
        cli("bench", "conv2d", *layers, "--backend", backend, "--json").json()
        for backend in ("tsim", "fsim")
    )
    assert [row["correct"] for row in rtl] == [True] * 11
    for key in ("cycles", "counters"):
        assert [row[key] for row in rtl] == [row[key] for row in model]


@pytest.mark.parametrize(
    ("config", "bus_bits"),
    [(DEFAULT, 64), (BATCHED, 64), (SMALL, 64), (ODD, 512)],
    ids=lambda value: getattr(value, "name", value),
)
def test_random_programs_on_a_bus_that_stalls(config, bus_bits):
    with Tsim(config, bus_bits=bus_bits, latency=3, stalls=0.4, seed=1) as device:
        assert device.identity == (config, bus_bits)
        for seed in range(10):
            assert_verifies(random_image(config, seed), device)


def test_the_extreme_products_survive_being_packed_two_to_a_multiplier():
    corners = np.array([-128, -127, -1, 0, 1, 127], np.int8)
    inputs = np.repeat(corners, 16).reshape(-1, 16)
    weights = np.stack([np.tile([[a], [b]], (8, 16)) for a in corners for b in corners])
    build = Builder()
    build.load(Memory.INP, build.buffer("inputs", data=inputs))
    build.load(Memory.WGT, build.buffer("weights", data=weights), push_next=1)
    loops = {"iter_out": 6, "iter_in": 36, "dst_factor_out": 36, "dst_factor_in": 1}
    build.gemm(build.micro_ops([(0, 0, 0)]), src_factor_out=1, wgt_factor_in=1, pop_prev=1, **loops)
    with Tsim() as device:
        execute(device, build.build())
        actual = device.core.scratchpad(Memory.ACC)[: 6 * 36].view("<i4")
    expected = np.einsum("si,woi->swo", inputs.astype(int), weights.astype(int))
    assert np.array_equal(actual, expected.reshape(-1, 16))


def test_steps_on_one_accumulator_follow_each_other_without_a_stall():
    def run(steps):
        build = Builder()
        build.load(Memory.INP, build.buffer("one", data=np.ones(16, np.int8)))
        build.load(Memory.WGT, build.buffer("ones", data=np.ones(256, np.int8)), push_next=1)
        same = build.micro_ops([(7, 0, 0)])
        build.gemm(same, iter_in=steps, pop_prev=1)
        build.alu(AluOp.ADD, same, 3, iter_in=steps)
        with Tsim() as device:
            taken = execute(device, build.build())[1].cycles
            assert (device.core.scratchpad(Memory.ACC)[7].view("<i4") == 19 * steps).all()
        return taken

    assert run(1100) - run(100) == 2 * 1000


def test_runs_do_not_affect_each_other():
    image = random_image(DEFAULT, 3)
    litter = Builder()
    litter.load(Memory.ACC, litter.buffer("noise", data=np.full(4096, 77, np.uint8)), push_prev=1)
    litter.finish(push_next=1)
    peek = Builder()
    peek.store(peek.buffer("out", 64))
    with Tsim() as device:
        first = assert_verifies(image, device)
        execute(device, litter.build())
        assert assert_verifies(image, device).cycles == first.cycles
        assert not execute(device, peek.build())[0]["out"].any()
    with Tsim(keep_state=True) as device, Fsim(keep_state=True) as fsim:
        for each in (device, fsim):
            execute(each, litter.build())
            assert (execute(each, peek.build())[0]["out"] == 77).all()


def test_stalls_follow_their_seed():
    image = random_image(DEFAULT, 0)

    def taken(seed):
        with Tsim(stalls=0.3, seed=seed) as device:
            return assert_verifies(image, device).cycles

    assert taken(1) == taken(1) != taken(2)


def test_the_counters_of_each_unit():
    build = Builder()
    build.gemm(range(1), iter_in=500, reset=1, push_next=1)
    build.store(build.buffer("out", 160), pop_prev=1)
    with Tsim() as device:
        total, activity = execute(device, build.build())[1].cycles, device.activity
    assert [activity[f"{unit.name.lower()}_retired"] for unit in Unit] == [0, 1, 1]
    assert activity["load_busy"] == activity["load_stalled"] == activity["compute_stalled"] == 0
    assert activity["compute_busy"] == 500 + 10
    assert activity["store_busy"] == 20 + 20 + 8
    # The STORE comes two beats after the GEMM, and waits from then on.
    assert activity["store_stalled"] == activity["compute_busy"] - 2
    assert activity["cycles"] == total
