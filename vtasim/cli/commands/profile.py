from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.kernels import KERNEL_METAVAR, WorkloadsOption, kernels_in, names_kernels
from vtasim.cli.logs import note_look_up, read_logs
from vtasim.cli.options import (
    ConfigOption,
    HtmlOption,
    JsonFlag,
    LogsOption,
    TimingOptions,
    TraceOption,
    grouped_options,
    load_config,
)
from vtasim.cli.output import print_json
from vtasim.cli.profiles import print_profile, save_profiles
from vtasim.errors import ProgramError, VtaError
from vtasim.files import require_writable

if TYPE_CHECKING:
    from vtasim.isa import Program
    from vtasim.timing import Timing


@dataclass(frozen=True)
class CompileOptions:
    workload: WorkloadsOption = None
    config: ConfigOption = None
    schedule: Annotated[
        str | None, typer.Option(metavar="KNOBS", help="The kernel's. [default: the best known]")
    ] = None
    log: LogsOption = None


@grouped_options
def command(
    path: Annotated[
        Path,
        typer.Argument(
            metavar=f"IMAGE.npz|{KERNEL_METAVAR}", help="A program, or your own kernel."
        ),
    ],
    timing: TimingOptions,
    options: CompileOptions,
    html: HtmlOption = None,
    trace: TraceOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show where a program's cycles go."""
    from vtasim.timing import profile

    parameters = timing.timing_parameters()
    require_writable(html, trace)
    if names_kernels(path):
        name, program = _compiled(str(path), options, parameters)
    else:
        name, program = path.stem, _stored(path, options)
    result = profile(program, parameters)
    _require_runnable(program)
    if as_json:
        print_json(result.summary())
    else:
        print_profile(name, result)
    save_profiles({name: result}, html, trace)


def _stored(path: Path, options: CompileOptions) -> "Program":
    from vtasim.isa import Image

    if given := [flag for flag, value in vars(options).items() if value is not None]:
        raise VtaError(f"--{given[0]} is for a kernel, and {path} is compiled already; drop it")
    return Image.load(path).program


def _compiled(source: str, options: CompileOptions, timing: "Timing") -> tuple[str, "Program"]:
    from vtasim.schedules import best_schedule
    from vtasim.schedules.usage import records_in

    kernels, config = kernels_in(source, options.workload), load_config(options.config)
    if len(kernels) > 1:
        raise VtaError(
            f"this gives {', '.join(kernels)}; name one as FILE.py:NAME with one --workload, "
            "or use `vtasim bench kernel --profile`"
        )
    ((name, operator),) = kernels.items()
    if options.schedule is not None:
        if options.log:
            raise VtaError("--schedule leaves --log nothing to choose; give one of them")
        return name, operator.compile(config, operator.schedule_type.parse(options.schedule))
    logs = read_logs(options.log, options.config)
    program = operator.compile(config, best_schedule(operator, config, timing, records_in(logs)))
    note_look_up(logs, [operator], config, timing)
    return name, program


def _require_runnable(program: "Program") -> None:
    """The model counts whatever it is given, and a count for what no device runs would mislead."""
    from vtasim.check import check

    for finding in check(program).findings:
        if finding.kind == "invalid" or (
            finding.kind == "out-of-range" and finding.memory != "DRAM"
        ):
            raise ProgramError(f"the program cannot run: {finding}")
