"""The flags and the report that every `vtasim bench` subcommand shares."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vtasim.cli.devices import Backend, DeviceOptions
from vtasim.cli.labels import describe_device, heading, note_if_virtual
from vtasim.cli.logs import aimed_at, note_look_up, note_usage, read_logs
from vtasim.cli.options import ConfigOption, HtmlOption, JsonFlag, LogsOption, TraceOption
from vtasim.cli.output import note, print_json, print_table
from vtasim.cli.profiles import print_profile, save_profiles
from vtasim.files import require_writable

if TYPE_CHECKING:
    from vtasim.autotune import Measurement
    from vtasim.compiler import Operator, Schedule
    from vtasim.isa import Config


@dataclass(frozen=True)
class BenchOptions:
    config: ConfigOption = None
    schedule: Annotated[
        str | None,
        typer.Option(metavar="KNOBS", help="Such as tile_h=7,tile_w=7. [default: the best known]"),
    ] = None
    log: LogsOption = None
    save_program: Annotated[
        Path | None,
        typer.Option(metavar="F.npz", help="Write the image; with several layers, F-LAYER.npz."),
    ] = None
    repeat: Annotated[
        int | None,
        typer.Option(min=1, max=10_000, help="Report the best of N. [default: 3 on fsim, else 1]"),
    ] = None
    seed: Annotated[int, typer.Option(min=0, help="Seed of the random data.")] = 0
    profile: Annotated[
        bool, typer.Option("--profile", help="Show where the cycles go, by the timing model.")
    ] = False
    explain: Annotated[
        bool, typer.Option("--explain", help="Print the kernel after each pass, on standard error.")
    ] = False
    html: HtmlOption = None
    trace: TraceOption = None
    as_json: JsonFlag = False


def run_benchmark(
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

    schedule_type = next(iter(layers.values())).schedule_type
    given = None if options.schedule is None else schedule_type.parse(options.schedule)
    logs = read_logs(options.log, options.config)
    images = _image_paths(options.save_program, list(layers))
    require_writable(*images.values(), options.html, options.trace, devices.waves)
    repeat = options.repeat or (
        3 if devices.backend == Backend.FSIM and not devices.is_remote else 1
    )
    rows, profiles = [], {}
    with devices.open(config) as device:
        timing = devices.timing_of(device)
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
                    _explain(name, operator, config, schedule)
                found = measure(
                    operator, device, schedule, seed=options.seed, repeat=repeat, config=config
                )
            except ScheduleError as error:
                raise ScheduleError(f"{name}: {error}") from None
            rows.append({"layer": name, **label, **_describe(found, schedule, choice_seconds)})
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
        _print(rows)
        for name in profiles if options.profile else ():
            print()
            print_profile(name, profiles[name])
    save_profiles(profiles, options.html, options.trace)
    wrong = [row for row in rows if not row["correct"]]
    for row in wrong:
        note(f"error: {row['layer']} differs from NumPy: {row['mismatch']}")
    if wrong:
        raise typer.Exit(1)


def _explain(name: str, operator: "Operator", config: "Config", schedule: "Schedule") -> None:
    from vtasim.compiler.lang import Kernel

    assert isinstance(operator, Kernel)  # The command line can name no other operator.
    before = ""
    for stage, text in operator.explain(config, schedule).items():
        note(f"# {name}, after {stage}" + (": no change\n" if text == before else f"\n{text}\n"))
        before = text


def _image_paths(path: Path | None, layers: list[str]) -> dict[str, Path]:
    if path is None:
        return {}
    if len(layers) == 1 or path.is_dir():  # A folder is refused under its own name.
        return dict.fromkeys(layers, path)
    return {name: path.with_stem(f"{path.stem}-{name}") for name in layers}


def _describe(found: "Measurement", schedule: "Schedule", choice_seconds: float) -> dict[str, Any]:
    operator, result = found.operator, found.result
    return {
        "workload": str(operator),
        "correct": found.correct,
        "mismatch": found.mismatch,
        "schedule": str(schedule),
        "instructions": len(found.program),
        "compile_seconds": choice_seconds + found.compile_seconds,
        "seconds": result.seconds,
        "operations": operator.operations,
        "gops": operator.operations / result.seconds / 1e9,
        "counters": result.counters,
        "cycles": result.cycles,
        "utilisation": found.utilisation,
    }


def _print(rows: list[dict[str, Any]]) -> None:
    from vtasim.compiler.schedule import KNOBS

    def brief(schedule: str) -> str:
        knobs = schedule.split(",")
        return ",".join(k for k in knobs if k not in {f"{n}={v}" for n, v in KNOBS.items()}) or "-"

    print(heading(rows[0]["design"], rows[0]["device"]["name"]))
    headers = ["layer", "correct", "compile ms", "run ms", "GOPS", "cycles", "utilisation"]
    table = [
        [
            row["layer"],
            row["correct"],
            f"{row['compile_seconds'] * 1e3:.1f}",
            f"{row['seconds'] * 1e3:.2f}",
            f"{row['gops']:.{1 if row['gops'] >= 1 else 3}f}",
            row["cycles"],
            None if row["utilisation"] is None else f"{row['utilisation']:.1%}",
            brief(row["schedule"]),
        ]
        for row in rows
    ]
    print_table([*headers, "schedule"], table, spare=["schedule"])
    if len(rows) > 1:
        seconds, operations = (math.fsum(r[key] for r in rows) for key in ("seconds", "operations"))
        verified = sum(row["correct"] for row in rows)
        print(
            f"{verified} of {len(rows)} match NumPy; "
            f"{seconds * 1e3:.1f} ms in all, {operations / seconds / 1e9:.1f} GOPS"
        )
