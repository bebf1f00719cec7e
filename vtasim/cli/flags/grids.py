"""The flags that give a sweep's axes."""

import dataclasses
import itertools
import math
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vtasim.cli.flags.common import TimingOptions
from vtasim.errors import ConfigError

if TYPE_CHECKING:
    from vtasim.estimate import Chip
    from vtasim.isa import Config
    from vtasim.sweep import Grid
    from vtasim.timing import PynqTiming, RtlTiming

_USUAL_GRID = {"block": (8, 16, 32), "scale": (0.125, 0.25, 0.5, 1)}
_USUAL_BUSES = (64, 128)


def _axis(what: str, metavar: str = "N,N...") -> Any:
    return typer.Option(metavar=metavar, help=what)


@dataclasses.dataclass(frozen=True)
class GridOptions:
    batch: Annotated[list[str] | None, _axis("Rows of a tile.")] = None
    block: Annotated[list[str] | None, _axis("Lanes of a tile.")] = None
    uop_kib: Annotated[list[str] | None, _axis("Sizes of the micro-op scratchpad.")] = None
    inp_kib: Annotated[list[str] | None, _axis("Sizes of the input scratchpad.")] = None
    wgt_kib: Annotated[list[str] | None, _axis("Sizes of the weight scratchpad.")] = None
    acc_kib: Annotated[list[str] | None, _axis("Sizes of the accumulator.")] = None
    scale: Annotated[list[str] | None, _axis("Factors on those three, such as 0.5,1.")] = None
    extensions: Annotated[
        list[str] | None, _axis("Such as none,requantise+lookup,plus.", "SET,SET...")
    ] = None


@dataclasses.dataclass(frozen=True)
class MemoryOptions:
    bus_bits: Annotated[list[str] | None, _axis("Bus widths: 64, 128, 256, 512.")] = None
    latency: Annotated[list[str] | None, _axis("The memory's latencies, in cycles (20).")] = None
    bandwidth: Annotated[list[str] | None, _axis("Its most bytes in a cycle, each way.")] = None
    timing: Annotated[
        list[str] | None,
        _axis(
            "The model that counts cycles; repeat it to compare. [default: rtl]", "rtl|pynq|FILE"
        ),
    ] = None


def _values(name: str, given: list[str]) -> tuple[Any, ...]:
    words = " ".join(given).replace(",", " ").split()
    try:
        values = words if name == "extensions" else [_number(float(word)) for word in words]
    except ValueError:
        values = []
    if not values:
        what = "names" if name == "extensions" else "numbers"
        flag = name.replace("_", "-")
        raise ConfigError(f"--{flag} is {','.join(given)!r}; give {what} with commas between them")
    return tuple(dict.fromkeys(values))


def _number(value: float) -> float:
    return int(value) if value % 1 == 0 else value


def grid_and_timings(
    axes: GridOptions,
    memory: MemoryOptions,
    base: "Config",
    chip: "Chip | None",
    can_extend: bool,
) -> tuple["Grid", list["RtlTiming | PynqTiming"]]:
    """`can_extend` says whether the work would make use of other extensions than the base's."""
    from vtasim.sweep import Grid
    from vtasim.sweep.exploring import MAX_POINTS
    from vtasim.timing import load_timing

    flags = {**vars(axes), **vars(memory), "timing": None}
    varied = {name: _values(name, given) for name, given in flags.items() if given}
    latency, bandwidth = (varied.pop(name, (None,)) for name in ("latency", "bandwidth"))
    profiles = memory.timing or ["rtl"]
    if not varied and len(latency) == len(bandwidth) == len(profiles) == 1:
        varied = {**_USUAL_GRID}
        timing = load_timing(profiles[0])
        if timing.name == "rtl":  # A board has one bus, and no extensions.
            widest = chip.port_bits if chip and chip.port_bits else math.inf
            if timing.bus_bits == load_timing("rtl").bus_bits:  # Else its file has chosen one.
                varied["bus_bits"] = tuple(bits for bits in _USUAL_BUSES if bits <= widest)
            if can_extend:
                varied["extensions"] = ("+".join(base.extensions), "plus")
    memories = [profiles, latency, varied.pop("bus_bits", (None,)), bandwidth]
    if (count := math.prod(map(len, memories))) > MAX_POINTS:
        raise ConfigError(f"the sweep has {count:,} memories; the limit is {MAX_POINTS:,}")
    timings = [TimingOptions(*one) for one in itertools.product(*memories)]
    return Grid(base, **varied), [timing.timing_parameters() for timing in timings]
