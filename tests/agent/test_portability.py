"""A board judges a program by the micro-ops and shifts that are really in its memory."""

import numpy as np
import pytest

from tests.agent.test_virtual import flashed
from tests.support.designs import DEFAULT
from vtasim import rpc
from vtasim.agent import board_server
from vtasim.compiler import Conv2D, Epilogue, insert_tokens
from vtasim.errors import ProgramError
from vtasim.isa import AluOp, Builder, Loaded, Memory, execute

ANY_PORT = rpc.ServerSettings(port=0)


@pytest.fixture(params=["here", "behind an agent", "behind a server that checks too"])
def board(request):
    if request.param == "here":
        yield flashed()
        return
    device = flashed(check="checks" in request.param)
    with board_server(device, ANY_PORT) as server, rpc.connect(server.address) as remote:
        yield remote


def test_shifts_that_are_given_as_an_input_run(board):
    sizes = {"height": 4, "width": 4, "in_filter": 16, "out_filter": 16, "hkernel": 1, "wkernel": 1}
    layer = Conv2D(**sizes, epilogue=Epilogue(per_channel=1))
    case = layer.example(DEFAULT)
    assert np.array_equal(layer.run(case.inputs, board), case.expected)
    outputs, _ = execute(board, layer.compile(DEFAULT), case.inputs)
    assert np.array_equal(outputs["output"], case.expected)


@pytest.mark.parametrize("initial", [None, np.full(16, 1, np.int32)])
def test_a_shift_that_is_written_later_is_checked_too(board, initial):
    b = Builder()
    b.load(Memory.ACC, b.buffer("values", data=np.full(16, 1 << 22, np.int32)))
    b.load(Memory.ACC, b.buffer("shifts", 64, data=initial), sram_base=1)
    b.alu(AluOp.SHR, b.micro_ops([(0, 1, 0)]))
    b.store(b.buffer("out", 16))
    b.finish()
    with Loaded(board, insert_tokens(b.build())) as loaded:
        for shift in (15, 20, 15):
            loaded.write("shifts", np.full(16, shift, np.int32))
            if shift > 15:
                with pytest.raises(ProgramError, match="low five bits"):
                    loaded.run()
            else:
                loaded.run()
                assert loaded.read("out").tolist() == [128] * 16
