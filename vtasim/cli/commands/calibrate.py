from pathlib import Path
from typing import Annotated

import typer

from vtasim.cli.flags.common import JsonFlag
from vtasim.cli.reports.calibrations import show_fit
from vtasim.cli.reports.terminal import note
from vtasim.files import require_writable


def command(
    table: Annotated[
        Path, typer.Argument(metavar="TIMES.csv", help="With the columns program and board_ms.")
    ],
    programs: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where the images are. [default: beside the table]"),
    ] = None,
    mhz: Annotated[float, typer.Option(min=1, max=10_000, help="The board's clock.")] = 100,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write the fit here, for --timing.")
    ] = None,
    tvm: Annotated[
        bool, typer.Option("--tvm", help="TVM measured the times; fit its share apart.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Fit the pynq timing profile to times from a board."""
    from vtasim.isa import Image, Program
    from vtasim.timing import calibrate
    from vtasim.timing.measurements import read_measurements

    require_writable(out)
    rows = read_measurements(table, programs)
    images = (Image.load(row.image).program for row in rows)
    fit = calibrate(
        [Program(program.config, program.insn) for program in images],  # Timing needs no data.
        [row.seconds * mhz * 1e6 for row in rows],
        tvm=tvm,
    )
    if out:
        fit.save(out)
    show_fit(fit, [row.name for row in rows], as_json)
    if not as_json:
        note(f"use it with --timing {out}" if out else "add --out FILE to keep this fit")
