import itertools

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT, WIDE
from tests.support.interpreter import Interpreter
from tests.support.matrix_programs import light_product, matrix_program
from vtasim.fsim import Fsim, kernels
from vtasim.isa import Builder, Config, Loaded, Memory, execute

DESIGNS = [DEFAULT, BATCHED, WIDE, Config(0, 3, 15, 14, 16, 16), Config(1, 3, 15, 15, 16, 17)]


@pytest.mark.parametrize("config", DESIGNS, ids=lambda config: config.name)
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_any_loop_nest_gives_the_interpreters_sums(config, sparse):
    devices = [Fsim(config, kernel=kernel) for kernel in kernels()]
    for seed in range(60):
        program = matrix_program(config, seed, sparse)
        expected = Interpreter(program).run().dram["out"]
        for device in devices:
            assert np.array_equal(execute(device, program)[0]["out"], expected), (
                seed,
                device.kernel,
            )


def accumulators(device, builder):
    with Loaded(device, builder.build()) as loaded:
        debugger = device.debug(loaded.program, loaded.regions)
        debugger.run()
        return debugger.scratchpad(Memory.ACC)


@pytest.mark.parametrize("kernel", kernels())
@pytest.mark.parametrize("config", [DEFAULT, BATCHED], ids=lambda config: config.name)
@pytest.mark.parametrize("rows", [1, 256])
def test_every_pair_of_int8_values_is_exact(kernel, config, rows):
    """Every lane holds the same value, so a kernel that saturates on pairs of products fails."""
    values, device = np.arange(-128, 128), Fsim(config, kernel=kernel)
    for first in range(0, 256, 8):
        b = Builder(config)
        for memory in (Memory.INP, Memory.WGT):
            data = values.astype(np.int8).repeat(config.element_bytes(memory))
            b.load(memory, b.buffer(memory.name, data=data))
        if rows == 1:  # An instruction for each input, so that no weight is used twice within one.
            for at in range(8):
                loops = {"iter_in": 256, "dst_factor_in": 1, "wgt_factor_in": 1}
                b.gemm(b.micro_ops([(256 * at, first + at, 0)]), **loops)
        else:
            steps = b.micro_ops([(256 * at, 0, first + at) for at in range(8)])
            b.gemm(steps, iter_in=256, dst_factor_in=1, src_factor_in=1)
        expected = np.outer(values[first : first + 8], values).reshape(-1, 1, 1) * config.block
        assert (accumulators(device, b) == expected).all()


@pytest.mark.parametrize("kernel", kernels())
def test_large_inputs_by_any_four_weights_of_one_sign_are_exact(kernel):
    """AVX2 adds four such products as int16, up to the most that it can."""
    rows, groups = (
        7,
        [(64, 64, 65, 65), (64, 65, 65, 65), (127,) * 4, (127, 127, 5, 0), (1, 1, 1, 1)],
    )
    tiles = np.zeros((1 + 4 * len(groups) + 1, 16, 16), np.int8)  # The first and last are light.
    for at, (group, sign, first) in enumerate(itertools.product(groups, (1, -1), (0, 10))):
        tiles[1 + at, 5 * at % 16, first + np.array([0, 1, 4, 5])] = sign * np.array(group)
    tiles[0], tiles[tiles == -127] = 1, -128
    b = Builder()
    b.load(Memory.INP, b.buffer("inp", data=np.full((rows, 16), 127, np.int8)))
    b.load(Memory.WGT, b.buffer("wgt", data=tiles))
    columns = {"iter_out": len(tiles), "dst_factor_out": rows, "wgt_factor_out": 1}
    b.gemm(b.micro_ops([(0, 0, 0)]), iter_in=rows, dst_factor_in=1, src_factor_in=1, **columns)
    found = accumulators(Fsim(kernel=kernel), b)[: rows * len(tiles), 0]
    assert np.array_equal(found, 127 * tiles.sum(2, np.int32).repeat(rows, 0))


@pytest.mark.parametrize(
    ("name", "rows", "columns", "taps"),
    [
        ("plus", 13, 10, 80),
        ("plus", 131, 9, 15),
        ("plus", 100, 17, 20),
        ("2x32_i8w8a32_15_17_18_18+plus", 8, 5, 3),
    ],
)
@pytest.mark.parametrize("ends_large", [False, True])
def test_mostly_small_inputs_are_exact(name, rows, columns, taps, ends_large):
    config = Config.load(name)
    b, expected = light_product(config, rows, columns, taps, ends_large)
    for kernel in kernels():
        found = accumulators(Fsim(config, kernel=kernel), b)[: columns * rows]
        assert np.array_equal(found.reshape(expected.shape), expected), kernel


@pytest.mark.parametrize("kernel", kernels())
def test_one_weight_anywhere_beside_a_diagonal_counts(kernel):
    inputs = np.random.default_rng(0).integers(-128, 128, (5, 16)).astype(np.int8)
    weights = (3 * np.eye(16).ravel() - 128 * np.eye(256)).astype(np.int8).reshape(256, 16, 16)
    b = Builder()
    b.load(Memory.INP, b.buffer("inp", data=inputs))
    b.load(Memory.WGT, b.buffer("wgt", data=weights))
    for tile in range(256):
        b.gemm(b.micro_ops([(5 * tile, 0, tile)]), iter_in=5, dst_factor_in=1, src_factor_in=1)
    expected = np.einsum("ri,toi->tro", inputs, weights, dtype=np.int32).reshape(-1, 1, 16)
    assert np.array_equal(accumulators(Fsim(kernel=kernel), b)[: len(expected)], expected)


@pytest.mark.parametrize("kernel", kernels())
@pytest.mark.parametrize("rows", [1, 3])
def test_sums_wrap_at_32_bits_in_loops_too_long_to_unroll(kernel, rows):
    b = Builder()
    b.load(Memory.INP, b.buffer("inp", data=np.full(16, -128, np.int8)))
    b.load(Memory.WGT, b.buffer("wgt", data=np.full(256, -127, np.int8)))
    b.gemm(b.micro_ops([(dst, 0, 0) for dst in range(rows)]), iter_out=15, iter_in=16383)
    expected = np.array(15 * 16383 * 16 * 128 * 127).astype(np.int32)
    assert (accumulators(Fsim(kernel=kernel), b)[:rows] == expected).all()


def test_kernels_with_the_same_hash_are_told_apart():
    """These lists have the same length, first micro-op and sum."""
    b = Builder()
    b.load(Memory.INP, b.buffer("inp", data=np.ones(16, np.int8)))
    b.load(Memory.WGT, b.buffer("wgt", data=np.ones(256, np.int8)))
    for destinations in ([0, 1, 4], [0, 2, 3], [0, 1, 4]):
        b.gemm(b.micro_ops([(dst, 0, 0) for dst in destinations]))
    assert accumulators(Fsim(), b)[:5, 0, 0].tolist() == [48, 32, 16, 16, 32]
