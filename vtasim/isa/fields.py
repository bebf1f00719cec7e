"""The one field table. Python, C++, SystemVerilog and the manual all take bit positions from it."""

from __future__ import annotations

from functools import lru_cache
from typing import Mapping, NamedTuple, Protocol

from vtasim.isa.codes import Memory, Opcode

HW_VERSIONS = ("0.0.1", "0.0.2")
WORD_BITS = 64
INSTRUCTION_BYTES = 16
MICRO_OP_BITS = 32
TOKEN_FIELDS = ("pop_prev", "pop_next", "push_prev", "push_next")
PAD_FIELDS = ("y_pad_0", "y_pad_1", "x_pad_0", "x_pad_1")

#: The kind, in `layout()`, that describes each opcode. The kind "uop" describes a micro-op.
KINDS = {
    Opcode.LOAD: "memory",
    Opcode.STORE: "memory",
    Opcode.GEMM: "gemm",
    Opcode.FINISH: "common",
    Opcode.ALU: "alu",
}


class Design(Protocol):
    """What the positions depend on. A `Config` is one, and checks itself against the table."""

    @property
    def hw_ver(self) -> str: ...

    def index_bits(self, memory: Memory) -> int: ...


class Field(NamedTuple):
    offset: int
    width: int
    signed: bool = False

    @property
    def end(self) -> int:
        return self.offset + self.width

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1

    @property
    def minimum(self) -> int:
        return -(1 << self.width - 1) if self.signed else 0

    @property
    def maximum(self) -> int:
        return self.minimum + self.mask


def _widths(config: Design) -> dict[str, dict[str, int]]:
    """Each kind's fields, in order from bit 0."""
    uop, wgt, inp, acc = (config.index_bits(Memory(memory)) for memory in range(4))
    old = config.hw_ver == "0.0.1"
    common = {"opcode": 3, **dict.fromkeys(TOKEN_FIELDS, 1)}
    loops = {
        **common,
        "reset": 1,
        "uop_bgn": uop,
        "uop_end": uop + 1,
        "iter_out": 14,
        "iter_in": 14,
        "dst_factor_out": acc,
        "dst_factor_in": acc,
    }
    return {
        "common": common,
        "memory": {
            **common,
            "memory_type": 2 if old else 3,
            "sram_base": 16,
            "dram_base": 32,
            "y_size": 16,
            "x_size": 16,
            "x_stride": 16,
            **dict.fromkeys(PAD_FIELDS, 4),
        },
        "gemm": {
            **loops,
            "src_factor_out": inp,
            "src_factor_in": inp,
            "wgt_factor_out": wgt,
            "wgt_factor_in": wgt,
        },
        "alu": {
            **loops,
            "src_factor_out": inp if old else acc,
            "src_factor_in": inp if old else acc,
            "alu_opcode": 2 if old else 3,
            "use_imm": 1,
            "imm": 16,
        },
        "uop": {"dst": acc, "src": inp if old else max(acc, inp), "wgt": wgt},
    }


def _place(widths: dict[str, int]) -> dict[str, Field]:
    fields, offset = {}, 0
    for name, width in widths.items():
        if offset < WORD_BITS < offset + width:  # No field straddles the two words.
            offset = WORD_BITS
        fields[name] = Field(offset, width, signed=name == "imm")
        offset += width
    return fields


@lru_cache(maxsize=256)
def layout(config: Design) -> Mapping[str, Mapping[str, Field]]:
    """Where every field lies under this design: kind, then field name."""
    return {kind: _place(widths) for kind, widths in _widths(config).items()}
