import threading

import pytest

from vtasim.errors import DeviceError
from vtasim.fsim import Fsim
from vtasim.isa import execute
from vtasim.isa.assembler import assemble
from vtasim.parallel.threads import in_threads

HOURS = assemble("ALU MUL uop_end=8192 iter_out=16383 iter_in=16383\nFINISH").program


@pytest.mark.timeout(60)
def test_an_error_in_one_thread_stops_the_runs_of_the_others():
    both_started = threading.Barrier(2)

    def work(device, fails):
        both_started.wait()
        if fails:
            raise DeviceError("the fuse has blown")
        return execute(device, HOURS)

    with pytest.raises(DeviceError, match="fuse"):
        list(in_threads(work, [False, True], Fsim, threads=2))
