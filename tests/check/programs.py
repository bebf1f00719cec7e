"""Small programs for the checker's tests."""

from vtasim.isa import Program, decode, encode
from vtasim.isa.assembler import assemble

MEMORY = """
.buffer code address=0x1000 bytes=16
  .uop dst=0 src=0 wgt=0
  .uop dst=1 src=1 wgt=0
  .uop dst=2 src=2 wgt=0
  .uop dst=3 src=3 wgt=0
.buffer data address=0x2000 bytes=4096
.buffer out address=0x4000 bytes=4096
"""
CODE = "LOAD UOP dram_base=0x400 y_size=1 x_size=4"
INPUTS = "LOAD INP dram_base=0x200 y_size=1 x_size=4"
WEIGHTS = "LOAD WGT dram_base=0x20 y_size=1 x_size=1"
BIAS = "LOAD ACC dram_base=0x80 y_size=1 x_size=4"
LOOP = "uop_end=4 iter_out=1 iter_in=1"
STORE = "STORE OUT dram_base=0x400 y_size=1 x_size=4"

PRODUCT = [
    CODE,
    f"GEMM reset {LOOP}",
    INPUTS,
    f"{WEIGHTS} push_next",
    f"GEMM {LOOP} pop_prev push_next",
    f"{STORE} pop_prev push_prev",
    "FINISH pop_next",
]


def program(*lines, design=None):
    return assemble(MEMORY + "\n".join(lines), design).program


def edited(source, *changes):
    """The program with each `(instruction, field, value)` set."""
    columns = decode(source.config, source.insn)
    for index, field, value in changes:
        columns[field][index] = value
    return Program(source.config, encode(source.config, columns), source.buffers)
