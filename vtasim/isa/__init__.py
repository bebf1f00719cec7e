"""The instruction set: designs, programs, their files, and what a device is."""

from vtasim.isa.assembler import assemble
from vtasim.isa.builder import Builder
from vtasim.isa.codec import decode, decode_micro_ops, encode, encode_micro_ops
from vtasim.isa.codes import AluOp, Memory, Opcode, Unit
from vtasim.isa.config import Config
from vtasim.isa.counters import COUNTERS, count
from vtasim.isa.device import (
    Device,
    Loaded,
    Region,
    Result,
    StatedTiming,
    Traits,
    execute,
    traits_of,
)
from vtasim.isa.disassembler import describe, disassemble
from vtasim.isa.image import Image
from vtasim.isa.program import Buffer, Program
from vtasim.isa.tensor import Tensor

__all__ = [
    "COUNTERS",
    "AluOp",
    "Buffer",
    "Builder",
    "Config",
    "Device",
    "Image",
    "Loaded",
    "Memory",
    "Opcode",
    "Program",
    "Region",
    "Result",
    "StatedTiming",
    "Tensor",
    "Traits",
    "Unit",
    "assemble",
    "count",
    "decode",
    "decode_micro_ops",
    "describe",
    "disassemble",
    "encode",
    "encode_micro_ops",
    "execute",
    "traits_of",
]
