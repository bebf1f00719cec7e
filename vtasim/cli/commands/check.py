import dataclasses
import enum
from pathlib import Path
from typing import Annotated

import typer

from vtasim.cli.options import JsonFlag
from vtasim.cli.output import print_json
from vtasim.display import counted


class Target(enum.StrEnum):
    PYNQ = "pynq"


def command(
    path: Annotated[Path, typer.Argument(metavar="IMAGE.npz", help="A program image.")],
    target: Annotated[
        Target | None,
        typer.Option(case_sensitive=False, help="Add what the published bitstream gets wrong."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find deadlocks, races and other faults in a program.

    Covers every interleaving of the three units. Exits 1 if there is a fault.
    """
    from vtasim.check import check
    from vtasim.isa import Image

    program = Image.load(path).program
    report = check(program, target)
    if as_json:
        print_json({"ok": report.ok, **dataclasses.asdict(report)})
    else:
        for finding in report.findings:
            print(f"{finding.kind}: {finding.message}\n  fix: {finding.fix}")
        faults = len(report.findings) + report.omitted
        summary = counted(faults, "fault") if faults else "no faults"
        rest = f", of which {report.omitted:,} like these are not shown" if report.omitted else ""
        print(f"{summary} in {counted(len(program), 'instruction')}{rest}")
    if not report.ok:
        raise typer.Exit(1)
