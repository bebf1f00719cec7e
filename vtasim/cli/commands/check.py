import dataclasses
import enum
from typing import Annotated

import typer

from vtasim.cli.kernels import KernelOptions
from vtasim.cli.options import JsonFlag, grouped_options
from vtasim.cli.output import print_json
from vtasim.cli.stored import ProgramOption, StoredArgument, images_in
from vtasim.display import cell, counted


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
    findings = [(title, one) for title, report in reports.items() for one in report.findings]
    omitted, ok = sum(r.omitted for r in reports.values()), all(r.ok for r in reports.values())
    is_model = "" not in images
    if as_json and is_model:
        described = [{"program": title, **dataclasses.asdict(one)} for title, one in findings]
        print_json({"ok": ok, "findings": described, "omitted": omitted, "programs": [*images]})
    elif as_json:
        print_json({"ok": ok, **dataclasses.asdict(reports[""])})
    else:
        for title, finding in findings:
            where = f" in {cell(title)}" * is_model
            print(f"{finding.kind}{where}: {finding.message}\n  fix: {finding.fix}")
        faults = len(findings) + omitted
        summary = counted(faults, "fault") if faults else "no faults"
        size = counted(sum(len(image.program) for image in images.values()), "instruction")
        size += f" of {counted(len(images), 'program')}" * is_model
        rest = f", of which {omitted:,} like these are not shown" if omitted else ""
        print(f"{summary} in {size}{rest}")
    if not ok:
        raise typer.Exit(1)
