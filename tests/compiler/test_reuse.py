import itertools

import numpy as np
import pytest

from vtasim.cli.flags.named_operators import EXAMPLES
from vtasim.compiler import Dense, ScheduleError
from vtasim.compiler.lang import passes, reuse
from vtasim.compiler.lang.definition import shared_trace
from vtasim.compiler.lang.printing import format_trace
from vtasim.compiler.lang.tracer import trace
from vtasim.compiler.registry import parse_operator
from vtasim.isa import Config

IMAGE = "height=14,width=11"
FILTER = f"{IMAGE},in_filter=48,out_filter=48,hkernel=5,wkernel=5,hpad=2,wpad=2"


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("conv2d", f"{FILTER},per_channel=1,residual=1"),
        ("conv2d", f"{FILTER},groups=48"),
        ("dense", "rows=9,in_features=200,out_features=40"),
        ("pool2d", f"{IMAGE},channels=32,hkernel=3,wkernel=3,hpad=1,wpad=1"),
    ],
)
def test_a_program_packed_again_is_the_one_that_compiling_gives(monkeypatch, kind, shape):
    repacked, repack = [], reuse._repacked
    monkeypatch.setattr(reuse, "_repacked", lambda *args: repacked.append(args) or repack(*args))
    operator, recompiler = parse_operator(kind, shape), reuse.Recompiler()
    for extensions, *sizes in itertools.product(["", "+plus"], (7, 15), (9, 14), (17,), (13, 16)):
        config = Config.load(f"1x16_i8w8a32_{'_'.join(map(str, sizes))}{extensions}")
        try:
            schedule = operator.default_schedule(config)
        except ScheduleError:
            continue
        with recompiler.remembering():
            assert operator.default_schedule(config) == schedule
        ours, fresh = (
            recompiler.compile(operator, config, schedule),
            operator.compile(config, schedule),
        )
        assert ours.config == config
        np.testing.assert_array_equal(ours.insn, fresh.insn)
        for buffer, expected in zip(ours.buffers, fresh.buffers, strict=True):
            assert (buffer.name, buffer.address) == (expected.name, expected.address)
            np.testing.assert_array_equal(buffer.data, expected.data)
    assert len(repacked) >= 2


@pytest.mark.parametrize("name", EXAMPLES)
def test_designs_share_a_trace_only_where_they_would_make_the_same(name):
    operator = EXAMPLES[name].amended("")
    for extensions, inp, wgt in itertools.product(["", "+plus"], (15, 8, 7, 4), (18, 13, 9)):
        config = Config.load(f"1x16_i8w8a32_15_{inp}_{wgt}_{inp + 2}{extensions}")
        fresh = passes.apply(passes.TRACE_PASSES, trace(operator, config))
        assert format_trace(shared_trace(operator, config)) == format_trace(fresh)


def test_a_subclass_of_a_built_in_is_traced_for_each_design():
    seen = []

    class Curious(Dense):
        def define(self, k):
            seen.append(k.acc.capacity)
            super().define(k)

    for size in (16, 17):
        Curious(in_features=16, out_features=16).compile(Config(log_acc_buff_size=size))
    assert seen == [1024, 2048]
