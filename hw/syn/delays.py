"""The slowest paths of a 7-series netlist, from the delays of its cells and assumed wires.

Cell delays, in nanoseconds, are rounded from the models that come with Yosys. The netlist is not
placed, so a wire's delay is a guess from the number of cells that it drives.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

FLIP_FLOP_OUT, FLIP_FLOP_SETUP = 0.45, 0.2
BLOCK_RAM_OUT, BLOCK_RAM_SETUP = 2.45, 0.75
LUT_RAM_OUT, LUT_RAM_SETUP = 1.2, 0.65
LUT, WIDE_MUX = 0.13, 0.25
CARRY_ENTER, CARRY_RIPPLE, CARRY_LEAVE = 0.55, 0.12, 0.33
DSP_OUT, DSP_SETUP, DSP_PRE_ADDER, DSP_MULTIPLIER, DSP_ADDER = 0.35, 0.3, 1.0, 1.5, 1.35
WIRE, WIRE_FOR_EACH_DOUBLING = 0.45, 0.15

_DSP_WAYS = {
    "A": ("AREG", "pre-adder", "ADREG", DSP_MULTIPLIER, "MREG", DSP_ADDER, "PREG"),
    "D": ("DREG", "pre-adder", "ADREG", DSP_MULTIPLIER, "MREG", DSP_ADDER, "PREG"),
    "B": ("BREG", DSP_MULTIPLIER, "MREG", DSP_ADDER, "PREG"),
    "C": ("CREG", DSP_ADDER, "PREG"),
    "PCIN": (DSP_ADDER, "PREG"),
}
#: Inputs that are wired to their driver within a slice or a column, and so have no wire to count.
_DEDICATED = {
    "CARRY4": ("CI", "S"),
    "MUXF7": ("I0", "I1"),
    "MUXF8": ("I0", "I1"),
    "DSP48E1": ("PCIN",),
}


class Path(NamedTuple):
    nanoseconds: float
    cells: tuple[str, ...]
    start: str
    end: str = ""


class Arc(NamedTuple):
    """The delay from some bits of an input port to an output, or to the clock."""

    port: str
    bits: list
    delay: float


def _ports(cell: dict, direction: str) -> Iterator[tuple[str, list]]:
    for port, bits in cell["connections"].items():
        if cell["port_directions"][port] == direction:
            yield port, bits


def _dsp_stretches(cell: dict, port: str) -> list[float]:
    """The delays on the way from a DSP's input to its output, cut at each register in use."""
    settings = cell["parameters"]
    pre_adds = "TRUE" in settings.get("USE_DPORT", "")
    stretches = [0.0]
    for step in _DSP_WAYS.get(port, ("PREG",)):
        if isinstance(step, float):
            stretches[-1] += step
        elif step == "pre-adder":
            stretches[-1] += DSP_PRE_ADDER * pre_adds
        elif "1" in str(settings.get(step, "")) and (pre_adds or step != "ADREG"):
            stretches.append(0.0)
    return stretches


def _from_clock(cell: dict) -> float:
    """When a cell's outputs settle if none of its inputs changes."""
    kind = cell["type"]
    if kind == "DSP48E1":
        ways = (_dsp_stretches(cell, port) for port in "ABC")
        return DSP_OUT + max((way[-1] for way in ways if len(way) > 1), default=0.0)
    if kind.startswith("RAMB"):
        return BLOCK_RAM_OUT
    if kind.startswith(("RAM", "SRL")):
        return LUT_RAM_OUT
    return FLIP_FLOP_OUT if kind.startswith("FD") else 0.0


def _through(cell: dict, output: str, position: int) -> list[Arc]:
    """The inputs on which an output bit depends within a cycle."""
    kind, pins = cell["type"], cell["connections"]
    if kind.startswith(("FD", "RAMB", "SRL")):
        return []
    if kind.startswith("RAM"):  # Distributed RAM: only a read address comes through.
        address = {"DPO": "DPRA", "SPO": "A"}.get(output, f"ADDR{output[-1]}")
        return [Arc(port, bits, LUT) for port, bits in pins.items() if port.startswith(address)]
    if kind == "CARRY4":
        return [
            Arc("CI", pins["CI"], CARRY_RIPPLE if output == "CO" else CARRY_LEAVE),
            *(Arc(port, pins[port][: position + 1], CARRY_ENTER) for port in ("CYINIT", "S", "DI")),
        ]
    if kind == "DSP48E1":
        ways = {port: _dsp_stretches(cell, port) for port in _DSP_WAYS if port in pins}
        return [Arc(port, pins[port], way[0]) for port, way in ways.items() if len(way) == 1]
    delay = WIDE_MUX if kind.startswith("MUXF") else LUT
    return [Arc(port, bits, delay) for port, bits in _ports(cell, "input")]


def _setups(cell: dict) -> list[Arc]:
    """How long before the clock each input of a clocked cell must settle."""
    kind, arcs = cell["type"], []
    for port, bits in _ports(cell, "input"):
        if (port == "C" and kind.startswith("FD")) or "CLK" in port:
            continue
        if kind == "DSP48E1":
            arcs.append(Arc(port, bits, DSP_SETUP + _dsp_stretches(cell, port)[0]))
        elif kind.startswith("RAMB"):
            arcs.append(Arc(port, bits, BLOCK_RAM_SETUP))
        elif kind.startswith(("RAM", "SRL")):
            arcs.append(Arc(port, bits, LUT_RAM_SETUP))
        elif kind.startswith("FD"):
            arcs.append(Arc(port, bits, FLIP_FLOP_SETUP))
    return arcs


def slowest_paths(module: dict) -> list[Path]:
    """The slowest path into every register, RAM, DSP and output, slowest first."""
    cells = module["cells"]
    names: dict[object, str] = {}
    for name, net in sorted(module["netnames"].items(), key=lambda item: -len(item[0])):
        if not net["hide_name"]:
            names.update(dict.fromkeys(net["bits"], name))
    drivers = {
        bit: (cell, port, position)
        for cell in cells.values()
        for port, bits in _ports(cell, "output")
        for position, bit in enumerate(bits)
    }
    loads = Counter(b for cell in cells.values() for _, bits in _ports(cell, "input") for b in bits)

    def along(kind: str, arcs: list[Arc]) -> Iterator[Path]:
        for port, bits, delay in arcs:
            for bit in bits:
                if isinstance(bit, str):  # A constant.
                    continue
                wire = WIRE + WIRE_FOR_EACH_DOUBLING * math.log2(max(1, loads[bit]))
                before = settled(bit)
                total = before.nanoseconds + delay + wire * (port not in _DEDICATED.get(kind, ()))
                yield Path(total, (*before.cells, kind), before.start)

    @cache
    def settled(bit: object) -> Path:
        if bit not in drivers:  # The core's inputs are taken to come from registers.
            return Path(FLIP_FLOP_OUT, (), names.get(bit, "?"))
        cell, port, position = drivers[bit]
        own = Path(_from_clock(cell), (cell["type"],), names.get(bit, "?"))
        return max([own, *along(cell["type"], _through(cell, port, position))])

    ends: dict[str, list[Path]] = {}
    for name, port in module["ports"].items():
        if port["direction"] == "output":
            ends[name] = list(along("output", [Arc(name, port["bits"], FLIP_FLOP_SETUP)]))
    for name, cell in cells.items():
        outputs = (bit for _, bits in _ports(cell, "output") for bit in bits)
        label = next((names[bit] for bit in outputs if bit in names), name)
        ends.setdefault(label, []).extend(along(cell["type"], _setups(cell)))
    return sorted((max(ways)._replace(end=end) for end, ways in ends.items() if ways), reverse=True)
