"""The area of a Xilinx 7-series netlist in Yosys's JSON."""

from collections import Counter

from vtasim.errors import VtaError
from vtasim.estimate.area import Area

# How many LUTs each kind of cell takes. Yosys leaves some inverters as cells of their own.
_LUTS = {
    **{f"LUT{inputs}": 1 for inputs in range(1, 7)},
    "INV": 1,
    "SRL16E": 1,
    "SRLC32E": 1,
    "RAM32M": 4,
    "RAM64M": 4,
    "RAM64X1D": 2,
    "RAM128X1D": 4,
}
_FLIP_FLOPS = ("FDRE", "FDSE", "FDCE", "FDPE")
_OTHERS = ("CARRY4", "MUXF7", "MUXF8", "DSP48E1", "RAMB18E1", "RAMB36E1")


def area_of(module: dict) -> Area:
    cells = Counter(cell["type"] for cell in module["cells"].values())
    if unknown := set(cells) - {*_LUTS, *_FLIP_FLOPS, *_OTHERS}:
        raise VtaError(f"cannot account for cells of type {', '.join(sorted(unknown))}")
    return Area(
        luts=sum(cells[kind] * luts for kind, luts in _LUTS.items()),
        flip_flops=sum(cells[kind] for kind in _FLIP_FLOPS),
        dsps=cells["DSP48E1"],
        brams=cells["RAMB36E1"] + cells["RAMB18E1"] / 2,
    )
