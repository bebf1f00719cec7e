"""A board whose `pynq` never frees, as 2.7 does not, must not run out of memory."""

import gc
import random

import numpy as np
import pytest

from tests.agent.test_virtual import assert_computes, bitstream, flashed
from tests.support.designs import BATCHED, DEFAULT
from vtasim import rpc
from vtasim.agent import board_server
from vtasim.agent.virtual.stand_in import PynqBuffer
from vtasim.autotune import tune
from vtasim.board import Board
from vtasim.compiler import resnet18_layer

MIB = 1 << 20


def test_the_stand_in_never_frees():
    pynq = flashed().kernel.import_pynq()
    pynq.allocate((100 * MIB,), np.uint8).freebuffer()
    with pytest.raises(RuntimeError, match="Allocate failed"):
        pynq.allocate((100 * MIB,), np.uint8)


def test_no_buffer_is_dropped_which_a_later_pynq_would_free(monkeypatch):
    dropped = []
    monkeypatch.setattr(PynqBuffer, "__del__", lambda buffer: dropped.append(1), raising=False)
    gc.collect()
    dropped.clear()  # Those of earlier tests.
    board = flashed()
    board.allocate(50 * MIB)
    gc.collect()
    assert not dropped


def test_flashing_other_designs_takes_no_more():
    board = flashed()
    before = board.kernel.allocated_bytes
    for config in [BATCHED, DEFAULT] * 10:
        assert board.flash(bitstream(config), config)
        assert_computes(board)
    assert board.kernel.allocated_bytes == before


def test_the_next_board_in_the_process_takes_no_more():
    with flashed() as first:
        first.allocate(50 * MIB)
    before = first.kernel.allocated_bytes
    with Board(first.kernel, state=None) as second:
        second.flash(bitstream(), DEFAULT)
        second.allocate(100 * MIB)
        assert_computes(second)
    assert first.kernel.allocated_bytes == before


def test_ever_larger_buffers_strand_nothing():
    board = flashed()
    for size in range(1, 111, 7):
        board.free(board.allocate(size * MIB))
    assert board.kernel.allocated_bytes == 120 * MIB


def test_buffers_of_many_sizes_are_zeroed_never_overlap_and_join_again():
    board, chooser, held = flashed(), random.Random(0), []
    for turn in range(600):
        region = board.allocate(int(2 ** chooser.uniform(0, 22)))
        assert not board.read(region).any()
        board.write(region, np.full(region.nbytes, mark := turn % 255 + 1, np.uint8))
        held.append((region, mark))
        while len(held) > (40 if turn < 599 else 0):
            region, mark = held.pop(chooser.randrange(len(held)))
            assert (board.read(region) == mark).all()
            board.free(region)
    assert board.allocate(112 * MIB)


def test_the_pool_takes_what_other_programs_have_left():
    board = flashed()
    board.kernel.allocate(60 * MIB)
    assert board.allocate(30 * MIB) and board.allocate(25 * MIB)


def test_a_tuning_job_takes_no_more():
    board = flashed(check=False)
    before = board.kernel.allocated_bytes
    with board_server(board, rpc.ServerSettings(port=0)) as server:
        (outcome,) = tune(
            {"C10": resnet18_layer("C10")},
            device=lambda config: rpc.connect(server.address, config),
            tuner="random",
            trials=20,
            workers=1,
        )
    assert len(outcome.records) >= 20 and not outcome.failures
    assert board.kernel.allocated_bytes == before
