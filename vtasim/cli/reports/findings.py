"""The faults that the checker found."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

from vtasim.cli.reports.terminal import print_json
from vtasim.display import cell, counted

if TYPE_CHECKING:
    from vtasim.check import Report
    from vtasim.isa import Image


def show_findings(
    images: Mapping[str, "Image"], reports: Mapping[str, "Report"], as_json: bool
) -> None:
    """Both are by the programs' titles."""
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
