"""The codec, the assembler and the counters against programs that TVM compiled."""

import numpy as np
import pytest

from tests.support.shared import recorded
from vtasim.isa import Image, count, decode, encode
from vtasim.isa.assembler import assemble
from vtasim.isa.disassembler import disassemble


@pytest.mark.parametrize("path", recorded())
def test_counters_and_codec(path):
    image = Image.load(path)
    config = image.program.config
    assert count(image.program) == image.counters
    fields = decode(config, image.program.insn)
    again = decode(config, encode(config, fields))
    assert all(np.array_equal(fields[name], again[name]) for name in fields)


@pytest.mark.parametrize("path", recorded("small/*.npz"))
def test_text_round_trip_is_exact(path):
    image = Image.load(path)
    again = assemble(disassemble(image, data=True))
    assert again.program.config == image.program.config
    assert np.array_equal(again.program.insn, image.program.insn)
    assert again.counters == image.counters
    assert {at: bytes(data) for at, data in again.expected.items()} == {
        at: bytes(data) for at, data in image.expected.items()
    }
    for buffer in image.program.buffers:
        assert np.array_equal(again.memory(buffer.address, buffer.nbytes), buffer.data)
