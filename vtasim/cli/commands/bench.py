import time
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.flags.benchmarks import BenchOptions, image_paths
from vtasim.cli.flags.common import load_config
from vtasim.cli.flags.devices import Backend, DeviceOptions
from vtasim.cli.flags.grouping import grouped_options
from vtasim.cli.flags.kernels import KERNEL_METAVAR, WorkloadsOption, kernels_in
from vtasim.cli.flags.layers import LayerOptions
from vtasim.cli.flags.logs import aimed_at, read_logs
from vtasim.cli.flags.named_operators import EXAMPLES, Example
from vtasim.cli.reports.benchmarks import describe_measurement, note_passes, print_measurements
from vtasim.cli.reports.devices import describe_device, note_if_virtual
from vtasim.cli.reports.logs import note_look_up, note_usage
from vtasim.cli.reports.profiles import print_profile, save_profiles
from vtasim.cli.reports.terminal import note, print_json
from vtasim.errors import VtaError
from vtasim.files import require_writable

if TYPE_CHECKING:
    from vtasim.compiler import Operator
    from vtasim.isa import Config

app = typer.Typer(help="Compile an operator, run it and verify it.", no_args_is_help=True)


@app.command("conv2d")
@grouped_options
def conv2d(layers: LayerOptions, options: BenchOptions, devices: DeviceOptions) -> None:
    """Convolution: ResNet-18's layers, or any shape."""
    config = load_config(options.config)
    _run(layers.convolutions(config), config, options, devices)


@app.command("kernel")
@grouped_options
def kernel(
    source: Annotated[
        str, typer.Argument(metavar=KERNEL_METAVAR, help="A file or a module of your own kernels.")
    ],
    options: BenchOptions,
    devices: DeviceOptions,
    workload: WorkloadsOption = None,
) -> None:
    """Your own kernels, written in the tile language."""
    _run(kernels_in(source, workload), load_config(options.config), options, devices)


def _add_subcommand(name: str, example: Example) -> None:
    hint = f"Settings that replace those of {example.workload.replace(',', ', ')}; repeatable."

    @app.command(name, help=example.summary)
    @grouped_options
    def subcommand(
        options: BenchOptions,
        devices: DeviceOptions,
        workload: Annotated[list[str] | None, typer.Option(metavar="SHAPE", help=hint)] = None,
    ) -> None:
        operators = [example.amended(text) for text in workload or [""]]
        names = [f"W{n}" for n in range(1, len(operators) + 1)] if workload else [name]
        layers = dict(zip(names, operators, strict=True))
        _run(layers, load_config(options.config), options, devices)


def _run(
    layers: Mapping[str, "Operator"],
    config: "Config",
    options: BenchOptions,
    devices: DeviceOptions,
) -> None:
    """Exits 1 if any output is wrong."""
    from vtasim.autotune import measure
    from vtasim.compiler import ScheduleError
    from vtasim.schedules import best_schedule
    from vtasim.schedules.usage import Usage, records_in
    from vtasim.timing import profile
    from vtasim.timing.stated import is_edited

    schedule_type = next(iter(layers.values())).schedule_type
    given = None if options.schedule is None else schedule_type.parse(options.schedule)
    logs = read_logs(options.log, options.config)
    images = image_paths(options.save_program, list(layers))
    require_writable(*images.values(), options.html, options.trace, devices.waves)
    repeat = options.repeat or (
        3 if devices.backend == Backend.FSIM and not devices.is_remote else 1
    )
    rows, profiles = [], {}
    with devices.open(config) as device:
        timing = devices.timing_of(device)
        if is_edited(timing) and (options.profile or options.html or options.trace):
            raise VtaError(
                "--profile, --html and --trace come from the timing model, which does not know "
                "an edit to the RTL; drop them, and use --waves to see where the cycles go"
            )
        config, logs = aimed_at(device, config, logs)
        records, about = records_in(logs), describe_device(device)
        label = {"design": config.name, "device": about}
        note_if_virtual(about)
        for name, operator in layers.items():
            try:
                start = time.perf_counter()
                schedule = given or best_schedule(operator, config, timing, records)
                choice_seconds = time.perf_counter() - start
                if options.explain:
                    note_passes(name, operator, config, schedule)
                found = measure(
                    operator, device, schedule, seed=options.seed, repeat=repeat, config=config
                )
            except ScheduleError as error:
                raise ScheduleError(f"{name}: {error}") from None
            rows.append(
                {"layer": name, **label, **describe_measurement(found, schedule, choice_seconds)}
            )
            if options.profile or options.html or options.trace:
                profiles[name] = profile(found.program, timing)
                rows[-1]["profile"] = profiles[name].summary()
            if images:
                found.image().save(images[name])
    if given:
        for log in logs:
            note_usage(Usage(log, config, 0, Counter({"--schedule overrides it": len(layers)})))
    else:
        note_look_up(logs, layers.values(), config, timing)
    if options.as_json:
        print_json(rows)
    else:
        print_measurements(rows)
        for name in profiles if options.profile else ():
            print()
            print_profile(name, profiles[name])
    save_profiles(profiles, options.html, options.trace)
    wrong = [row for row in rows if not row["correct"]]
    for row in wrong:
        note(f"error: {row['layer']} differs from NumPy: {row['mismatch']}")
    if wrong:
        raise typer.Exit(1)


for _name, _example in EXAMPLES.items():
    _add_subcommand(_name, _example)
