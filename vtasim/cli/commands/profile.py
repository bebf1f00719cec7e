from pathlib import Path
from typing import Annotated

import typer

from vtasim.cli.options import HtmlOption, JsonFlag, TimingOptions, TraceOption, grouped_options
from vtasim.cli.output import print_json
from vtasim.cli.profiles import print_profile, save_profiles
from vtasim.errors import ProgramError
from vtasim.files import require_writable


@grouped_options
def command(
    path: Annotated[Path, typer.Argument(metavar="IMAGE.npz", help="A program image.")],
    timing: TimingOptions,
    html: HtmlOption = None,
    trace: TraceOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show where a program's cycles go."""
    from vtasim.check import check
    from vtasim.isa import Image
    from vtasim.timing import profile

    parameters = timing.timing_parameters()
    require_writable(html, trace)
    program = Image.load(path).program
    result = profile(program, parameters)
    # The model counts whatever it is given, and a count for what no device runs would mislead.
    for finding in check(program).findings:
        if finding.kind == "invalid" or (
            finding.kind == "out-of-range" and finding.memory != "DRAM"
        ):
            raise ProgramError(f"the program cannot run: {finding}")
    if as_json:
        print_json(result.summary())
    else:
        print_profile(path.stem, result)
    save_profiles({path.stem: result}, html, trace)
