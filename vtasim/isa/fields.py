"""Where the fields of `table.py` lie. Every language takes its bit positions from here."""

from __future__ import annotations

from functools import lru_cache
from typing import Mapping, NamedTuple

from vtasim.isa.table import (
    EXTRA_FIELDS,
    SIGNED_FIELDS,
    SPARE,
    Design,
    ExtraField,
    Opcode,
    formats,
)

HW_VERSIONS = ("0.0.1", "0.0.2")
WORD_BITS = 64
INSTRUCTION_BYTES = 16
MICRO_OP_BITS = 32

#: The kind, in `layout()`, that describes each opcode. The kind "uop" describes a micro-op.
KINDS = {opcode: opcode.row.kind for opcode in Opcode}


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
        return (1 << self.width - self.signed) - 1


def _place(widths: dict[str, int]) -> dict[str, Field]:
    fields, offset = {}, 0
    for name, width in widths.items():
        if offset < WORD_BITS < offset + width:  # No field straddles the two words.
            offset = WORD_BITS
        fields[name] = Field(offset, width, name in SIGNED_FIELDS)
        offset += width
    fields.pop(SPARE, None)
    return fields


def _with_extra(fields: dict[str, Field], extra: ExtraField) -> dict[str, Field]:
    offset = extra.offset
    if offset is None:
        starts = {field.offset for field in fields.values() if field.width}
        offset = min({field.end for field in fields.values()} - starts)
    new = Field(offset, extra.width, extra.name in SIGNED_FIELDS)
    kept = {name: f for name, f in fields.items() if f.end <= new.offset or new.end <= f.offset}
    return {**kept, extra.name: new}


@lru_cache(maxsize=256)
def layout(
    config: Design, extensions: tuple[str, ...] | None = None
) -> Mapping[str, Mapping[str, Field]]:
    """Where every field lies, by kind and name, with the design's extensions or those given."""
    extensions = config.extensions if extensions is None else extensions
    table = {kind: _place(widths) for kind, widths in formats(config, extensions).items()}
    for extra in EXTRA_FIELDS:
        if extra.extension in extensions:
            table[extra.kind] = _with_extra(table[extra.kind], extra)
    return table


@lru_cache(maxsize=256)
def kinds(config: Design) -> Mapping[Opcode, str]:
    """The part of `KINDS` that this design has."""
    return {
        op: kind for op, kind in KINDS.items() if op.row.extension in (None, *config.extensions)
    }
