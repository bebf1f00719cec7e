"""Sweeps on a real Dask scheduler and worker."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.networks import Net
from tests.support.services import dask_cluster
from vtasim.compiler.lang import load_kernels

FLAGS = ("--block", "8,16,32", "--scale", "0.0625,0.25", "--no-resume", "--json")

KERNEL = """
from vtasim.compiler.lang import kernel

@kernel
def {name}(k, rows, columns):
    x, out = k.input("x", (rows, columns)), k.output((rows, columns))
    for i, j in k.loop(k.split(out.blocks[0], "tile_rows"), k.split(out.blocks[1], "tile_columns")):
        values = k.acc(x[i, j])
        out[i, j] = ((values + 4) >> 3).maximise(values)
"""
REGISTRATION = """
import math
from acme.activations import leaky
from vtasim.graph import KernelCall, register_operator

def lower(node):
    rows, *rest = node.shapes[0]
    return KernelCall(leaky(rows=rows, columns=math.prod(rest)), ["x"], {}, node.scales[0])

register_operator("LeakyRelu", lower)
"""


@pytest.fixture
def cluster(folder):
    with dask_cluster(threads=2) as (address, _):
        yield "--cluster", address


@pytest.fixture
def leaky_net(folder):
    net = Net()
    net.save("leaky.onnx", net.LeakyRelu(net.conv(net.input(1, 3, 6, 6), 3, 8), alpha=1 / 8))
    Path("acme").mkdir()
    Path("acme/activations.py").write_text(KERNEL.format(name="leaky"))
    Path("mine.py").write_text(REGISTRATION)


def swept(*flags, before=""):
    """In a process of its own, since a registration lasts as long as the process."""
    code = f"{before}\nfrom vtasim.cli.main import main; main()"
    command = [sys.executable, "-c", code, "sweep", "leaky.onnx", *FLAGS, *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_points_are_the_same_and_unused_kernels_are_not_imported(cli, net, cluster):
    unused = Path("unused.py")
    unused.write_text(KERNEL.format(name="unused_by_the_sweep"))
    load_kernels(unused)
    unused.write_text("raise SystemExit")
    command = ("sweep", "small.onnx", *FLAGS)
    assert cli(*command, *cluster).json() == cli(*command).json()


def test_workers_use_just_the_kernels_that_the_sweep_has(leaky_net, cluster):
    plain, own = swept(*cluster), swept(*cluster, "--kernels", "mine.py")
    assert json.loads(own.stdout) == json.loads(swept("--kernels", "mine.py").stdout)
    assert json.loads(own.stdout) != json.loads(plain.stdout)
    assert swept(*cluster).stdout == plain.stdout


def test_the_cache_and_the_workers_notice_an_edit_to_a_helper(leaky_net, cluster):
    def cycles(*flags):
        done = swept("--kernels", "mine.py", "--resume", *flags)
        return [point["cycles"] for point in json.loads(done.stdout)], "resumed" in done.stderr

    helped = KERNEL.format(name="leaky").replace("(values + 4)", "rounded(values)")
    Path("acme/activations.py").write_text(f"from acme.helper import rounded\n{helped}")
    Path("acme/helper.py").write_text("def rounded(values): return values + 4")
    before, _ = cycles(*cluster)
    assert cycles() == (before, True)
    Path("acme/helper.py").write_text("def rounded(values): return (values + 4).maximise(-99)")
    after, resumed = cycles(*cluster)
    assert not resumed and all(new > old for new, old in zip(after, before, strict=True))
    assert cycles("--no-resume") == (after, False)


def test_a_worker_that_cannot_import_a_registration_says_so(leaky_net, cluster):
    refused = swept(*cluster, before=REGISTRATION)
    assert refused.returncode == 1 and "a worker has no kernel for LeakyRelu" in refused.stderr
