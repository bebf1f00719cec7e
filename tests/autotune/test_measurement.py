import numpy as np
import pytest

from tests.support.tuning import LAYER, WORKLOAD, Corrupting
from vtasim.autotune import measure
from vtasim.cli.flags.devices import DeviceOptions
from vtasim.compiler import Conv2D
from vtasim.errors import VtaError
from vtasim.fsim import Fsim
from vtasim.isa import count
from vtasim.timing import cycles


class Forgetful(Fsim):
    """After `healthy` runs, it fails to store one byte of the output that should be zero."""

    healthy = 0

    def run(self, program, regions):
        before = self.read(regions["output"])
        result = super().run(program, regions)
        self.healthy -= 1
        if self.healthy < 0:
            at = int(np.flatnonzero(self.read(regions["output"]) == 0)[0])
            self.write(regions["output"].slice(at, 1), before[at : at + 1])
        return result


def test_a_measurement_holds_the_run_and_an_image_that_repeats_it():
    found = measure(LAYER, Fsim(), seed=3)
    assert found.correct and found.result.cycles == cycles(found.program)
    assert found.result.counters == count(found.program)
    assert found.utilisation == pytest.approx(8 * 8 * 32 * 32 * 9 / 256 / found.result.cycles)
    after, result = found.image().run(Fsim())
    assert after.expected and after.mismatches(result) == []


def test_lanes_that_only_pad_a_block_are_not_compared():
    ragged = Conv2D.parse("height=2,width=2,in_filter=3,out_filter=5,hkernel=1,wkernel=1")

    class Littering(Fsim):
        def run(self, program, regions):
            result = super().run(program, regions)
            self.write(regions["output"].slice(15, 1), np.array([77], np.uint8))
            return result

    assert measure(ragged, Littering()).correct
    assert "the first, at (0, 0, 0, 0)" in measure(ragged, Corrupting()).mismatch


@pytest.mark.parametrize("healthy", [0, 2])
def test_a_byte_that_any_run_fails_to_store_is_wrong(healthy):
    device = Forgetful()
    device.healthy = healthy
    assert "1 of 2,048 outputs" in measure(LAYER, device, repeat=3).mismatch


def test_bench_sees_a_byte_that_is_never_stored(cli, monkeypatch):
    monkeypatch.setattr(DeviceOptions, "create", lambda _, config: Forgetful(config))
    done = cli("bench", "conv2d", "--workload", WORKLOAD)
    assert done.code == 1 and "is -1 and should be 0" in done.err


def test_no_runs_is_refused():
    with pytest.raises(VtaError, match="at least one"):
        measure(LAYER, Fsim(), repeat=0)
