"""Utilisation counts the same products for a user's kernel, a built-in and a network's layer."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.networks import Net
from vtasim.autotune import measure
from vtasim.compiler import Conv2D, Pool2D
from vtasim.compiler.lang import kernel, load_kernels
from vtasim.fsim import Fsim
from vtasim.graph import Network, compile_model

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, **settings):
    return load_kernels(EXAMPLES / f"{name}.py")[name](**settings)


@kernel
def overreaching(k, rows, depth, columns, more_rows, more_depth, more_columns):
    x, w = k.input("x", (rows, depth)), k.weights("w", (columns, depth))
    out = k.output((rows, columns))
    for i, j in k.loop(k.split(rows + more_rows), k.split(out.blocks[1] + more_columns)):
        total = k.acc.zeros(i, j)
        for r in k.loop(k.split(x.blocks[1] + more_depth)):
            total += k.inp(x[i, r]) @ k.wgt(w[j, r]).T
        out[i, j] = total


@pytest.mark.parametrize("seed", range(8))
def test_blocks_that_are_part_filled_or_outside_count_only_their_values(seed):
    random = np.random.default_rng(seed)
    sizes = dict(zip(("rows", "depth", "columns"), random.integers(1, 70, 3).tolist(), strict=True))
    more = {f"more_{name}": int(random.integers(3)) for name in sizes}
    assert overreaching(**sizes, **more).operations == 2 * np.prod([*sizes.values()])


def test_a_users_convolution_counts_as_the_built_in_one():
    mine = example("convolution", size=9, inputs=20, outputs=40, stride=2)
    built_in = Conv2D.parse(
        "height=9,width=9,in_filter=20,out_filter=40,hkernel=3,wkernel=3,hpad=1,wpad=1,"
        "hstride=2,wstride=2"
    )
    assert mine.operations == built_in.operations == 2 * 5 * 5 * 40 * 20 * 9
    assert example("attention_scores", heads=3, tokens=21, depth=9).operations == 2 * 3 * 21**2 * 9


def test_carrying_values_through_the_multipliers_is_no_use_of_them():
    pool = Pool2D(height=4, width=4, channels=16, hkernel=2, wkernel=2)
    with Fsim() as device:
        for operator in (example("vector_add"), pool):
            assert measure(operator, device).utilisation == 0 < operator.operations


def test_a_network_counts_the_models_own_products_in_every_report(tmp_path):
    net, path = Net(), tmp_path / "net.onnx"
    features = net.conv(net.input(1, 3, 16, 16), 3, 10, 7, strides=[2, 2])
    pooled = net.AveragePool(features, kernel_shape=[2, 2], strides=[2, 2])
    net.save(path, net.MatMul(net.Flatten(pooled), net.normal(160, 5)))
    products = 8 * 8 * 10 * 3 * 7 * 7 + 160 * 5
    profile = Network(path).profile()
    assert profile.utilisation == pytest.approx(products / 256 / profile.cycles)
    with (
        Fsim() as device,
        compile_model(path, [net.feed], precision="fast").open(device) as session,
    ):
        layers = [layer for layer in session.run(net.feed).layers if layer.cycles]
    assert sum(256 * x.utilisation * x.cycles for x in layers) == pytest.approx(products)
