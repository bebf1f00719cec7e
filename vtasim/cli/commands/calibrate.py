import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.flags.common import JsonFlag
from vtasim.cli.flags.grouping import grouped_options
from vtasim.cli.flags.kernels import KernelOptions
from vtasim.cli.flags.logs import read_logs
from vtasim.cli.reports.calibrations import show_board_fit, show_fit
from vtasim.cli.reports.terminal import note
from vtasim.errors import VtaError
from vtasim.files import require_writable

if TYPE_CHECKING:
    from vtasim.timing import Calibration


@grouped_options
def command(
    times: Annotated[
        list[Path],
        typer.Argument(
            metavar="JOB.jsonl...|TIMES.csv",
            help="The logs of jobs on a board, or a table with the columns program and board_ms.",
        ),
    ],
    *,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write the fit here, for --timing.")
    ] = None,
    mhz: Annotated[
        float | None, typer.Option(min=1, max=10_000, help="The board's clock. [default: 100]")
    ] = None,
    board: Annotated[
        int | None, typer.Option(metavar="NUMBER", help="Which one, if the logs have several.")
    ] = None,
    own: KernelOptions,
    programs: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where a table's images are. [default: beside it]"),
    ] = None,
    tvm: Annotated[
        bool, typer.Option("--tvm", help="TVM measured the table's times; fit its share apart.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Fit a timing profile to a job's trials on a board, or to a table of times."""
    from vtasim.timing.measurements import holds_records

    require_writable(out)
    if len(times) > 1 or holds_records(times[0]):
        from vtasim.autotune import fit_board
        from vtasim.schedules.usage import records_in

        logs = read_logs(times, None)
        if programs or tvm:
            raise VtaError("--programs and --tvm are for a table of times; a log needs neither")
        own.load()
        fit = fit_board(records_in(logs), board=board, mhz=mhz)
        if out:
            fit.save(out)
        show_board_fit(fit, mhz, as_json)
    else:
        if board is not None or own.kernels:
            raise VtaError("--board and --kernels are for a job's log; a table needs neither")
        calibration, names = _of_table(times[0], programs, mhz, tvm)
        if out:
            calibration.save(out)
        show_fit(calibration, names, as_json)
    if not as_json:
        use = f"use it with --timing {shlex.quote(str(out))}"
        note(use if out else "add --out FILE to keep this fit")


def _of_table(
    table: Path, folder: Path | None, mhz: float | None, tvm: bool
) -> tuple["Calibration", list[str]]:
    from vtasim.isa import Image, Program
    from vtasim.timing import calibrate
    from vtasim.timing.measurements import read_measurements
    from vtasim.timing.parameters import USUAL_CLOCK_HZ

    rows = read_measurements(table, folder)
    images = (Image.load(row.image).program for row in rows)
    fit = calibrate(
        [Program(program.config, program.insn) for program in images],  # Timing needs no data.
        [row.seconds * (USUAL_CLOCK_HZ if mhz is None else mhz * 1e6) for row in rows],
        tvm=tvm,
    )
    return fit, [row.name for row in rows]
