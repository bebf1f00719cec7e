"""Linked kernels give what they give apart."""

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT
from vtasim.check import check
from vtasim.compiler import Concat, Conv2D, Conv2DTranspose, Dense, Elementwise, Pool2D, Upsample
from vtasim.compiler.lang import Within, kernel, link
from vtasim.errors import ProgramError
from vtasim.fsim import Fsim
from vtasim.isa import Loaded, execute


@kernel
def raised(k, rows, columns, by=5):
    x, out = k.input("x", (rows, columns)), k.output((rows, columns))
    for i, j in k.loop(k.split(out.blocks[0]), k.split(out.blocks[1])):
        out[i, j] = k.acc(x[i, j]) + by


@kernel
def folded(k, rows, columns):
    """The sum of all its elements, so that padding of either kind lands on real values."""
    x, out = k.input("x", (rows, columns)), k.output((k.config.batch, k.config.block))
    total = k.acc.zeros()
    for i, j in k.loop(k.split(x.blocks[0]), k.split(x.blocks[1])):
        total += k.acc(x[i, j])
    out[0, 0] = total


def folding(values, config):
    rows, columns = values.shape
    whole = np.pad(values, ((0, -rows % config.batch), (0, -columns % config.block)))
    return whole.reshape(-1, config.batch, whole.shape[1] // config.block, config.block).sum((0, 2))


@pytest.mark.parametrize("place", ["hidden", Within("arena", 0)], ids=["named", "within"])
@pytest.mark.parametrize(
    ("config", "rows", "columns"), [(DEFAULT, 2, 3), (BATCHED, 5, 16), (BATCHED, 6, 11)]
)
def test_padding_that_one_part_stores_is_zero_to_the_next(config, rows, columns, place):
    x = np.random.default_rng(0).integers(-9, 9, (rows, columns))
    first = raised(rows=rows, columns=columns).compile(config).with_data({"x": x})
    second = folded(rows=rows, columns=columns).compile(config)
    both = link([(first, {"output": place}), (second, {"x": place, "output": "result"})])
    assert check(both, "pynq").ok
    assert np.array_equal(execute(Fsim(config), both)[0]["result"], folding(x + 5, config))


def test_a_narrower_view_leaves_the_wider_tensor_whole():
    x, place = np.arange(16)[None], Within("arena", 0)
    wide = raised(rows=1, columns=16).compile(DEFAULT)
    parts = [
        (wide.with_data({"x": x}), {"output": place}),
        (folded(rows=1, columns=3).compile(DEFAULT), {"x": place, "output": "few"}),
        (wide, {"x": place, "output": "all"}),
    ]
    found = execute(Fsim(), link(parts))[0]
    assert np.array_equal(found["few"], (x + 5) * (x < 3)) and np.array_equal(found["all"], x + 10)


def test_a_part_may_store_only_over_input_that_it_has_read():
    x, program = np.arange(32).reshape(2, 16), raised(rows=2, columns=16).compile(DEFAULT)
    in_place = link([(program, {"x": "both", "output": "both"})])
    assert np.array_equal(execute(Fsim(), in_place, {"both": x})[0]["both"], x + 5)
    with pytest.raises(ProgramError, match="stores its output over its x"):
        link([(program, {"x": Within("arena", 0), "output": Within("arena", 16)})])


def test_no_part_stores_another_ones_bias():
    dense, place = Dense(in_features=16, out_features=16).compile(DEFAULT), Within("arena", 0)
    with pytest.raises(ProgramError, match="bias of part1 must be as the host packs it"):
        link([(dense, {"output": place}), (dense, {"bias": place})])


def test_no_part_stores_an_input_whose_range_only_the_host_can_check():
    @kernel
    def small(k):
        k.output((1, 16))[0, 0] = k.acc(k.input("x", (1, 16), within=(0, 7))[0, 0]) + 1

    first = raised(rows=1, columns=16).compile(DEFAULT)
    with pytest.raises(ProgramError, match="clip it in the kernel"):
        link([(first, {"output": "hidden"}), (small().compile(DEFAULT), {"x": "hidden"})])


@pytest.mark.parametrize("place", ["hidden", Within("arena", 0)], ids=["named", "within"])
def test_an_output_that_is_stored_in_part_shows_no_other_tensor(place):
    @kernel
    def halved(k):
        k.output((2, 16))[0, 0] = k.acc(k.input("x", (1, 16))[0, 0]) + 1

    whole, half = raised(rows=2, columns=16).compile(DEFAULT), halved().compile(DEFAULT)
    parts = [(half, {"output": place}), (whole, {"x": place, "output": "result"})]
    assert execute(Fsim(), link(parts))[0]["result"][:, 0].tolist() == [6, 5]
    with pytest.raises(ProgramError, match="part 1 never stores some of its output"):
        link([(whole, {"output": place}), *parts])


IMAGE = {"batch": 3, "height": 3, "width": 3}
FILTER = {**IMAGE, "hkernel": 2, "wkernel": 2}


@pytest.mark.parametrize(
    "operator",
    [
        Conv2D(**FILTER, in_filter=11, out_filter=5),
        Conv2D(**FILTER, in_filter=9, out_filter=6, groups=3),
        Conv2DTranspose(**FILTER, in_filter=5, out_filter=3),
        Pool2D(**IMAGE, channels=11),
        Elementwise(**IMAGE, channels=11, scales=(1, 2), shift=2),
        Concat(**IMAGE, channels=(3, 11, 2)),
        Upsample(**IMAGE, channels=11),
    ],
    ids=lambda operator: operator.kind,
)
def test_the_built_in_operators_ignore_their_padding(operator):
    case, program = operator.example(BATCHED), operator.compile(BATCHED)
    with Loaded(Fsim(BATCHED), program.with_data(case.inputs)) as loaded:
        careless = [b for b in loaded.program.buffers if b.terms and b.terms.ignores_padding]
        for buffer in careless:
            is_real = buffer.pack(np.ones(buffer.tensor.shape, np.int8))
            loaded.device.write(loaded.region(buffer.name), np.where(is_real, buffer.data, 99))
        loaded.run()
        assert careless and np.array_equal(loaded.read("output"), case.expected)
