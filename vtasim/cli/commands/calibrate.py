from pathlib import Path
from typing import Annotated

import typer

from vtasim.cli.options import JsonFlag
from vtasim.cli.output import note, print_json, print_table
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
    errors, terms = fit.errors(), vars(fit.tvm) if fit.tvm else {}
    results = list(
        zip((row.name for row in rows), fit.measured, fit.fitted, fit.left_out, strict=True)
    )
    if as_json:
        keys = ("program", "measured_cycles", "fitted_cycles", "left_out_cycles")
        listed = [dict(zip(keys, result, strict=True)) for result in results]
        print_json({"parameters": vars(fit.timing), **terms, **errors, "programs": listed})
        return
    print_table(
        ["program", "measured cycles", "fitted", "error", "error when left out"],
        [
            (
                name,
                round(real),
                round(fitted),
                f"{fitted / real - 1:+.1%}",
                f"{blind / real - 1:+.1%}",
            )
            for name, real, fitted, blind in results
        ],
    )
    print()
    values = vars(fit.timing) | terms
    print_table(["parameter", "value"], [(name, f"{v:,.2f}") for name, v in values.items()])
    print(
        f"\nmean error {errors['mean_error']:.1%}; leave-one-out mean error "
        f"{errors['leave_one_out_mean_error']:.1%}, worst {errors['leave_one_out_worst_error']:.1%}"
    )
    note(f"use it with --timing {out}" if out else "add --out FILE to keep this fit")
