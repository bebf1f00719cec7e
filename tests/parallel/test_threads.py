import threading
import time

import pytest

from vtasim.errors import DeviceError
from vtasim.fsim import Fsim
from vtasim.isa import execute
from vtasim.isa.assembler import assemble
from vtasim.parallel.threads import in_threads, mapped

HOURS = assemble("ALU MUL uop_end=8192 iter_out=16383 iter_in=16383\nFINISH").program


@pytest.mark.timeout(60)
def test_an_error_in_one_thread_stops_the_runs_of_the_others():
    both_started = threading.Barrier(2)

    def work(device, role):
        if role == "goes alone":
            return None
        both_started.wait()
        if role == "fails":
            raise DeviceError("the fuse has blown")
        return execute(device, HOURS)

    with pytest.raises(DeviceError, match="fuse"):
        list(in_threads(work, ["goes alone", "fails", "runs"], Fsim, threads=2))


@pytest.mark.timeout(60)
def test_more_threads_than_tools_take_turns_to_end():
    only_tool = threading.Lock()
    pairs = in_threads(lambda _, item: -item, range(9), lambda: only_tool, threads=3)
    assert list(pairs) == [(item, -item) for item in range(9)]


@pytest.mark.timeout(60)
@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(("bad", "count"), [((), 0), ((), 30), ((0,), 3), ((11, 12), 13)])
def test_results_and_errors_come_as_a_loop_would_give_them(threads, bad, count):
    def items():
        yield from range(count)
        raise ValueError("after them all")

    def work(item):
        time.sleep(0.002 * (item % 2))
        if item in bad:
            raise ValueError(f"item {item}")
        return -item

    results = []
    with pytest.raises(ValueError, match=f"item {bad[0]}" if bad else "after them all"):
        for result in mapped(work, items(), threads):
            results += [result]
    assert results == [-item for item in range(min(bad, default=count))]
