import itertools
import tracemalloc

import numpy as np
import pytest

from tests.support.tuning import LAYER
from vtasim.compiler import Schedule
from vtasim.errors import ProgramError
from vtasim.fsim import Fsim
from vtasim.isa import Config, Image, Program, disassembler, execute
from vtasim.isa.assembler import assemble, assemble_lines
from vtasim.isa.disassembler import disassemble

SOURCE = """\
.buffer code bytes=4
  .uop dst=0
.buffer numbers shape=1x16 dtype=int32
  .data 05000000 fbffffff
.buffer result shape=16

LOAD UOP dram_base=code y_size=1 x_size=1
LOAD ACC dram_base=numbers+0 y_size=1 x_size=1
ALU ADD uop_end=1 iter_out=1 iter_in=1 imm=-2 use_imm push_next  # minus two
STORE OUT dram_base=result y_size=1 x_size=1 pop_prev push_prev
FINISH pop_next
"""


def test_a_program_written_by_hand():
    outputs, _ = execute(Fsim(), assemble(SOURCE).program)
    assert outputs["result"].tolist() == [3, -7] + [-2] * 14


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + SOURCE.replace("\n", "\r\n"),
        SOURCE.upper(),
        SOURCE.lower(),
        SOURCE.replace(" ", "\t").replace("=", " = "),
        SOURCE.replace(" y_size", ", y_size").replace("#", ";"),
    ],
)
def test_text_as_people_type_it(typed):
    assert np.array_equal(assemble(typed).program.insn, assemble(SOURCE).program.insn)


def test_each_pop_is_paired_with_its_push():
    text = disassemble(assemble(SOURCE + "FINISH pop_prev"))
    assert "# 3, pops token from compute 2, pushes token to compute 4" in text
    assert "# 5, pops token from load that is never sent" in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nJUMP 3", "line 2: 'jump' is not an instruction"),
        ("LOAD x_size=1", "LOAD takes one of UOP"),
        ("LOAD INP x_size=65536", "x_size is 65536"),
        ("LOAD INP size=1", "no field 'size'"),
        ("LOAD INP x_size=1 x_size=2", "twice"),
        ("LOAD INP x_size=one", "not a whole number"),
        ("LOAD INP dram_base=nowhere", "no buffer 'nowhere'"),
        ("GEMM opcode=4", "opcode"),
        (".uop dst=1", "must follow"),
        (".buffer a bytes=1\n.data 0102\nFINISH", "has 1 bytes, not 2"),
        (".format vta-asm-3", "upgrade"),
        (".counters gemm_conter=1", "unknown setting 'gemm_conter'"),
        (".buffer a bytes=4 dtype=int32", "add shape"),
        (".buffer a bytes=4\nLOAD memory_type=7 dram_base=a", "memory type 7"),
        pytest.param("LOAD INP x_size=0x" + "f" * 5000, "too long", id="5000 digits"),
        ("# nothing", "no instructions"),
    ],
)
def test_errors(text, message):
    with pytest.raises(ProgramError, match=message):
        assemble(text)


def test_buffers_may_differ_only_in_letter_case():
    text = ".buffer x bytes=1\n.data 01\n.buffer X bytes=1\n.data 02\nFINISH"
    again = assemble(disassemble(assemble(text), data=True)).program
    assert [(b.name, b.data.tolist()) for b in again.buffers] == [("x", [1]), ("X", [2])]


def test_the_text_does_not_depend_on_how_much_is_decoded_at_once(monkeypatch):
    image = Image(LAYER.compile(Config(), Schedule(tile_h=2, oc_nthread=2)))
    whole = disassemble(image, data=True)
    monkeypatch.setattr(disassembler, "_CHUNK_ROWS", 7)
    assert disassemble(image, data=True) == whole
    assert np.array_equal(assemble(whole).program.insn, image.program.insn)


def test_both_directions_stream():
    read = []

    def lines():
        for number in itertools.count():
            read.append(number)
            yield "FINISH\n" if number < 5 else "JUMP\n"

    with pytest.raises(ProgramError, match="line 6"):
        assemble_lines(lines())
    assert len(read) == 6
    long = Program(Config(), np.repeat(assemble("FINISH").program.insn, 1 << 18, axis=0))
    tracemalloc.start()
    try:
        head = list(itertools.islice(disassembler.disassembly_lines(Image(long), False), 4))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert head[-1] == "FINISH  # 0" and peak < 100 * len(long)
