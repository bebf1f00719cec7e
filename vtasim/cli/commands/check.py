import enum
from typing import Annotated

import typer

from vtasim.cli.flags.common import JsonFlag
from vtasim.cli.flags.grouping import grouped_options
from vtasim.cli.flags.kernels import KernelOptions
from vtasim.cli.flags.stored_programs import ProgramOption, StoredArgument, images_in
from vtasim.cli.reports.findings import show_findings


class Target(enum.StrEnum):
    PYNQ = "pynq"


@grouped_options
def command(
    path: StoredArgument,
    own: KernelOptions,
    target: Annotated[
        Target | None,
        typer.Option(case_sensitive=False, help="Add what the published bitstream gets wrong."),
    ] = None,
    program: ProgramOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find deadlocks, races and other faults in a program or a saved model.

    Covers every interleaving of the three units. Exits 1 if there is a fault.
    """
    from vtasim.check import check

    own.load()
    images = images_in(path, program)
    reports = {title: check(image.program, target) for title, image in images.items()}
    show_findings(images, reports, as_json)
    if not all(report.ok for report in reports.values()):
        raise typer.Exit(1)
