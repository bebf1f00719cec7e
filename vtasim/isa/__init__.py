"""The instruction set: designs, programs, their files, and what a device is."""

from vtasim.isa.builder import Builder
from vtasim.isa.codec import decode, encode
from vtasim.isa.config import Config
from vtasim.isa.counters import count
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
from vtasim.isa.extensions import curve_table, depthwise_weights, requant_records, scale_weights
from vtasim.isa.image import Image
from vtasim.isa.program import Buffer, Program
from vtasim.isa.table import AluOp, Memory, Opcode, RowMap, RowReduce, RowSource, Unit
from vtasim.isa.tensor import Tensor

__all__ = [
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
    "RowMap",
    "RowReduce",
    "RowSource",
    "StatedTiming",
    "Tensor",
    "Traits",
    "Unit",
    "count",
    "curve_table",
    "decode",
    "depthwise_weights",
    "encode",
    "execute",
    "requant_records",
    "scale_weights",
    "traits_of",
]
