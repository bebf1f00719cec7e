"""Every kind of device, misused in every way, gives the right result or a `VtaError`."""

import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.agent.test_virtual import flashed
from tests.rpc.peers import add_three
from tests.support.services import until
from vtasim import rpc
from vtasim.agent import board_server
from vtasim.errors import VtaError
from vtasim.fsim import Fsim
from vtasim.isa import AluOp, Builder, Loaded, execute
from vtasim.tsim import Tsim

PROGRAM, INPUTS, EXPECTED = add_three()
ANY_PORT = rpc.ServerSettings(port=0)
RIGHT, REFUSED, WRONG = 0, 1, 2


def endless():
    """Hours of work, within the limits of the published bitstream."""
    b = Builder()
    first = b.micro_ops([(0, 0, 0)])
    b.gemm(first, reset=1, iter_in=2000, dst_factor_in=1)
    for _ in range(20_000):
        b.alu(AluOp.ADD, first, 1, iter_out=16383, iter_in=2000, dst_factor_in=1)
    b.finish()
    return b.build()


ENDLESS = endless()


def served(stack, server):
    return rpc.connect(stack.enter_context(server).address)


def leased(stack):
    tracker = stack.enter_context(rpc.Tracker(port=0)).address
    stack.enter_context(rpc.Server(Fsim(), "fsim", rpc.ServerSettings(tracker=tracker, key="k")))
    return rpc.lease(tracker, "k")


KINDS = {
    "fsim": lambda stack: Fsim(),
    "tsim": lambda stack: Tsim(),
    "published board": lambda stack: flashed("published"),
    "rtl board": lambda stack: flashed("rtl"),
    "remote tsim": lambda stack: served(stack, rpc.Server(Tsim(), "tsim", ANY_PORT)),
    "remote board": lambda stack: served(stack, board_server(flashed(), ANY_PORT)),
    "leased fsim": leased,
}


@pytest.fixture(params=KINDS)
def open_device(request):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(KINDS[request.param](stack))


def is_right(device, number=0):
    """Each caller's data is its own, so another's bytes would show."""
    outputs, _ = execute(device, PROGRAM, {"source": INPUTS["source"] + number})
    return np.array_equal(outputs["out"], EXPECTED + np.uint8(number))


def in_child(action):
    """What a forked child made of `action`, once it has been waited for by calling the result."""
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        verdict = WRONG
        try:
            verdict = RIGHT if action() else WRONG
        except VtaError:
            verdict = REFUSED
        finally:
            os._exit(verdict)
    return lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@contextlib.contextmanager
def in_mid_run(device):
    """Gives the future of a run that would take hours."""
    loaded, started = Loaded(device, ENDLESS), threading.Event()

    def run():
        with device._guard:
            started.set()
            loaded.run()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        started.wait()
        try:
            yield running
        finally:
            device.close()


def test_threads_that_share_it_each_get_their_own_result(open_device):
    device = open_device()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda number: is_right(device, number), range(40)))


def test_forked_children_get_their_own_result_or_are_refused(open_device):
    device = open_device()
    assert is_right(device)
    children = [in_child(lambda n=n: all(is_right(device, n) for _ in range(9))) for n in (1, 2)]
    assert all(is_right(device, 3) for _ in range(9))
    expected = RIGHT if isinstance(device, Fsim | Tsim) else REFUSED
    assert [child() for child in children] == [expected] * 2


def test_a_child_that_closes_its_copy_leaves_the_parents_open(open_device):
    device = open_device()
    region = device.allocate(16)
    device.write(region, np.full(16, 7, np.uint8))
    assert in_child(lambda: device.close() or True)() == RIGHT
    assert device.read(region).tolist() == [7] * 16 and is_right(device)


def test_a_child_forked_in_mid_run_is_refused_and_can_close(open_device):
    device = open_device()
    with in_mid_run(device):
        assert in_child(lambda: is_right(device))() == REFUSED
        assert in_child(lambda: device.close() or True)() == RIGHT


def test_closing_it_stops_a_run(open_device):
    device = open_device()
    with in_mid_run(device) as running:
        device.close()
        with pytest.raises(VtaError, match="closed"):
            running.result(60)


def test_closing_it_under_busy_threads_harms_none(open_device):
    device, results = open_device(), []

    def work(number):
        with contextlib.suppress(VtaError):
            for _ in range(200):
                results.append(is_right(device, number))

    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(work, number) for number in range(3)]
        until(lambda: len(results) > 5)
        device.close()
        for worker in workers:
            worker.result()
    assert all(results)


@pytest.mark.parametrize("fate", ["of another device", "freed", "of a closed device"])
def test_a_region_that_it_does_not_hold_is_refused(open_device, fate):
    first, device = open_device(), open_device()
    stale = (device if fate == "freed" else first).allocate(1 << 15)
    if fate == "freed":
        device.free(stale)
    elif fate == "of a closed device":
        first.close()
        with pytest.raises(VtaError):
            first.read(stale)
    own = device.allocate(1 << 15)
    misuses = [
        lambda: device.write(stale, np.ones(1 << 15, np.uint8)),
        lambda: device.read(stale),
        lambda: device.free(stale),
        lambda: device.run(PROGRAM, {buffer.name: stale for buffer in PROGRAM.buffers}),
    ]
    for misuse in misuses:
        with pytest.raises(VtaError, match="was freed, or is of another device"):
            misuse()
    assert not device.read(own).any() and is_right(device)
