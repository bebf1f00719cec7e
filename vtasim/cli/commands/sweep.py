import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from vtasim.cli.layers import LayerOptions
from vtasim.cli.options import (
    ConfigOption,
    JsonFlag,
    TimingOption,
    TimingOptions,
    grouped_options,
    load_config,
)
from vtasim.cli.output import note, print_json, print_table
from vtasim.errors import ConfigError
from vtasim.files import require_writable

_USUAL_GRID = {"block": (8, 16, 32), "scale": (0.125, 0.25, 0.5, 1)}
_USUAL_BUSES = (64, 128)


def _axis(what: str) -> Any:
    return typer.Option(metavar="N,N...", help=what)


@dataclasses.dataclass(frozen=True)
class GridOptions:
    batch: Annotated[list[str] | None, _axis("Rows of a tile.")] = None
    block: Annotated[list[str] | None, _axis("Lanes of a tile.")] = None
    uop_kib: Annotated[list[str] | None, _axis("Sizes of the micro-op scratchpad.")] = None
    inp_kib: Annotated[list[str] | None, _axis("Sizes of the input scratchpad.")] = None
    wgt_kib: Annotated[list[str] | None, _axis("Sizes of the weight scratchpad.")] = None
    acc_kib: Annotated[list[str] | None, _axis("Sizes of the accumulator.")] = None
    scale: Annotated[list[str] | None, _axis("Factors on those three, such as 0.5,1.")] = None


def _numbers(name: str, given: list[str]) -> tuple[float, ...]:
    try:
        if numbers := tuple(map(float, " ".join(given).replace(",", " ").split())):
            return numbers
    except ValueError:
        pass
    flag = name.replace("_", "-")
    raise ConfigError(f"--{flag} is {','.join(given)!r}; give numbers with commas between them")


@grouped_options
def command(
    layers: LayerOptions,
    axes: GridOptions,
    bus_bits: Annotated[list[str] | None, _axis("Bus widths: 64, 128, 256, 512.")] = None,
    config: ConfigOption = None,
    timing: TimingOption = "rtl",
    latency: Annotated[
        int | None, typer.Option(metavar="CYCLES", help="Of the memory (20).")
    ] = None,
    candidates: Annotated[
        int, typer.Option(min=1, max=1000, help="Schedules to try for each layer.")
    ] = 4,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the table.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="A .png, .svg or .pdf.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare designs and bus widths by the cycles that layers take.

    What is not varied comes from --config. With no axis at all, the grid is
    --block 8,16,32 --scale 0.125,0.25,0.5,1 --bus-bits 64,128.
    """
    from vtasim.sweep import Grid, sweep, write_csv, write_plot
    from vtasim.sweep.output import plot_format
    from vtasim.timing import load_timing

    varied = {name: _numbers(name, given) for name, given in vars(axes).items() if given}
    buses = _numbers("bus_bits", bus_bits) if bus_bits else ()
    if not varied and not buses:
        varied, buses = {**_USUAL_GRID}, _USUAL_BUSES if load_timing(timing).name == "rtl" else ()
    widths: list[Any] = [int(bits) if bits % 1 == 0 else bits for bits in dict.fromkeys(buses)]
    timings = [
        TimingOptions(timing, latency, bits).timing_parameters() for bits in widths or [None]
    ]
    grid = Grid(load_config(config), **varied)
    layers.convolutions(grid.base)  # A mistyped layer is an error even if no design encodes.
    require_writable(csv, plot)
    if plot:
        plot_format(plot)

    with typer.progressbar(
        sweep(grid, layers.convolutions, timings, candidates),
        length=len(grid.designs()) * len(timings),
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
    ) as found:
        points = list(found)

    ran = [point for point in points if point.reason is None]
    if as_json:
        print_json([dataclasses.asdict(point) for point in points])
    else:
        headers = ["design", "bus bits", "multipliers", "scratchpad bytes", "cycles"]
        rows = [(*dataclasses.astuple(p)[:6], f"{p.utilisation:.1%}") for p in ran]
        print_table([*headers, "for each image", "utilisation"], rows)
        if refused := {point.design: point.reason for point in points if point.reason}:
            print()
            print_table(["left out", "reason"], refused.items())
    if csv:
        write_csv(points, csv)
        note(f"wrote {csv}")
    if not ran:
        raise ConfigError("no design of the grid runs these layers; see the reasons, and change it")
    if plot:
        write_plot(points, plot)
        note(f"wrote {plot}")
