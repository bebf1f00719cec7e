"""Fits registered products to a chip whose multipliers are narrower than the Zynq's.

A product that one of the Zynq's DSP slices holds takes two of the ECP5's multipliers and an adder.
Yosys leaves all three before the product's register, and the placer may put the two far apart.
This moves the register to between the multipliers and the adder, which changes no cycle's value.
"""

import json
from collections import Counter
from pathlib import Path

from hw.syn.yosys import run

_HALVES = Path(__file__).with_name("registered_product.v")
#: After these, a product and its register are one cell each, with no more bits than they need.
TO_WORDS = "proc; flatten; opt -nodffe -nosdff; opt; wreduce; opt_clean"


def retime(netlist: Path, top: str, multiplier_bits: int, then: str, yosys: Path) -> None:
    """Rewrites a JSON netlist that `TO_WORDS` made, and runs the commands in `then` on it."""
    design = json.loads(netlist.read_text())
    _join_to_registers(design["modules"][top], multiplier_bits)
    netlist.write_text(json.dumps(design))
    (netlist.parent / _HALVES.name).write_text(_HALVES.read_text())
    script = f"read_json {netlist.name}; techmap -autoproc -map {_HALVES.name}; {then}"
    run([yosys, "-p", f"{script}; write_json {netlist.name}"], netlist.parent, "mapping.log")


def _join_to_registers(module: dict, multiplier_bits: int) -> None:
    """Each wide product that goes to a register and nowhere else becomes one cell with it."""
    cells = module["cells"]
    ends = [bits for cell in cells.values() for bits in cell["connections"].values()]
    ends += [port["bits"] for port in module["ports"].values()]
    ends_of_bit = Counter(bit for bits in ends for bit in bits)
    registers = {
        tuple(cell["connections"]["D"]): name
        for name, cell in cells.items()
        if cell["type"] == "$dffe"
        and all(int(cell["parameters"][key], 2) for key in ("CLK_POLARITY", "EN_POLARITY"))
    }
    for cell in [cell for cell in cells.values() if cell["type"] == "$mul"]:
        ports = cell["connections"]
        product = tuple(ports["Y"])
        is_wide = len(ports["A"]) > multiplier_bits >= len(ports["B"])
        if is_wide and product in registers and all(ends_of_bit[bit] == 2 for bit in product):
            register = cells.pop(registers[product])["connections"]
            ports.update(Y=register["Q"], CLK=register["CLK"], EN=register["EN"])
            cell["port_directions"].update(CLK="input", EN="input")
            cell["parameters"]["LOW_WIDTH"] = multiplier_bits - 1  # One more is the sign.
            cell["type"] = "registered_product"
