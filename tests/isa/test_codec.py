import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.designs import BATCHED, DEFAULT, OLD, PLUS, SMALL, SMALL_PLUS
from vtasim.errors import ProgramError
from vtasim.isa import Memory, Opcode, Program, decode, encode
from vtasim.isa.assembler import assemble
from vtasim.isa.codec import decode_micro_ops, encode_micro_ops
from vtasim.isa.disassembler import disassemble
from vtasim.isa.fields import KINDS, layout

designs = st.sampled_from([DEFAULT, BATCHED, SMALL, OLD])


@pytest.mark.parametrize(
    ("kind", "name", "old", "new"),
    [
        ("memory", "memory_type", (7, 8), (7, 9)),
        ("memory", "sram_base", (9, 24), (10, 25)),
        ("memory", "dram_base", (25, 56), (26, 57)),
        ("memory", "y_size", (64, 79), (64, 79)),
        ("gemm", "dst_factor_out", (64, 74), (64, 74)),
        ("alu", "alu_opcode", (108, 109), (108, 110)),
        ("alu", "use_imm", (110, 110), (111, 111)),
        ("alu", "imm", (111, 126), (112, 127)),
    ],
)
def test_published_bit_positions(kind, name, old, new):
    for config, bits in ((OLD, old), (DEFAULT, new)):
        field = layout(config)[kind][name]
        assert (field.offset, field.end - 1) == bits


@pytest.mark.parametrize(
    ("config", "opcode"),
    [
        (c, opcode)
        for c in (DEFAULT, SMALL, OLD, PLUS, SMALL_PLUS)
        for opcode in Opcode
        if c.has(opcode)
    ],
)
def test_every_field_at_its_limits(config, opcode):
    fields = {k: f for k, f in layout(config)[KINDS[opcode]].items() if k != "opcode"}
    largest = {"opcode": opcode} | {name: field.maximum for name, field in fields.items()}
    decoded = decode(config, encode(config, largest))
    assert {name: decoded[name][0] for name in largest} == largest
    for name, field in fields.items():
        for value in (field.maximum + 2, field.minimum - 1, 1 << 70):
            with pytest.raises(ProgramError, match=f"^{name} is {value}"):
                encode(config, largest | {name: value})


def test_one_above_the_maximum_is_refused():
    with pytest.raises(ProgramError, match="x_pad_1 is 16, but its 4 bits hold 0 to 15"):
        encode(DEFAULT, {"opcode": Opcode.LOAD, "x_pad_1": 16})


def test_the_old_encoding_stores_with_type_zero():
    insn = encode(OLD, {"opcode": Opcode.STORE, "memory_type": Memory.OUT})
    assert insn.tolist() == [[1] + [0] * 15]
    assert decode(OLD, insn)["memory_type"] == Memory.OUT


def test_micro_ops():
    assert encode_micro_ops(DEFAULT, 1, 2, 3).tolist() == [1 | 2 << 11 | 3 << 22]
    assert decode_micro_ops(DEFAULT, [0xFFFFFFFF]) == {"dst": 2047, "src": 2047, "wgt": 1023}


@given(designs, st.lists(st.binary(min_size=16, max_size=16), min_size=1, max_size=20))
def test_any_bits_survive_the_text(config, instructions):
    insn = np.frombuffer(b"".join(instructions), np.uint8).reshape(-1, 16)
    again = assemble(disassemble(Program(config, insn))).program
    assert again.config == config
    assert np.array_equal(again.insn, insn)
