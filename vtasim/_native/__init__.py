"""The one extension module. Each package's part is an attribute here, typed by its `.pyi`."""

from functools import lru_cache

from vtasim._native.core import Design, parts
from vtasim.isa import AluOp, Config, Memory
from vtasim.isa.extensions import to_bits
from vtasim.isa.fields import layout

__all__ = ["Design", "design", "design_table"]

globals().update(parts)


def design_table(config: Config) -> dict[str, int]:
    """Sizes, ALU operations and field positions, flattened for the C++ `Design`."""
    table = {"batch": config.batch, "block": config.block, "extensions": to_bits(config.extensions)}
    for memory in Memory:
        table[f"depth.{memory:d}"] = config.depth(memory)
        table[f"element_bytes.{memory:d}"] = config.element_bytes(memory)
    for op in filter(config.has, AluOp):
        for name in ("slots", "immediate_slots", "published"):
            table[f"alu_row.{op:d}.{name}"] = int(getattr(op.row, name))
    for kind, fields in layout(config).items():
        for name, field in fields.items():
            table[f"{kind}.{name}.offset"] = field.offset
            table[f"{kind}.{name}.width"] = field.width
    return table


@lru_cache(maxsize=256)
def design(config: Config) -> Design:
    return Design(design_table(config))
