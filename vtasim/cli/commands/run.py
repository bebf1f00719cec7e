import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from vtasim.cli.devices import DeviceOptions
from vtasim.cli.labels import describe_device, heading, note_if_virtual
from vtasim.cli.options import ConfigOption, JsonFlag, grouped_options, load_config
from vtasim.cli.output import note, print_json, print_table
from vtasim.files import require_writable


@grouped_options
def command(
    path: Annotated[Path, typer.Argument(metavar="IMAGE.npz", help="A program image.")],
    devices: DeviceOptions,
    out: Annotated[Path | None, typer.Option(help="Write the image after the run here.")] = None,
    repeat: Annotated[int, typer.Option(min=1, max=100_000, help="Report the best of N.")] = 1,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a program image and verify it.

    Exits 1 if the memory or counters differ from those that the image expects.
    """
    from vtasim.isa import Image

    require_writable(out, devices.waves)
    image = Image.load(path)
    with devices.open(load_config(config) if config else image.program.config) as device:
        after, result = image.run(device, repeat)
        design, about = image.program.config.name, describe_device(device)
    note_if_virtual(about)
    if out:
        after.save(out)
    mismatches = after.mismatches(result)
    correct = not mismatches if image.expected or image.counters else None
    if as_json:
        verdict = {"correct": correct, "mismatches": mismatches}
        print_json({"design": design, "device": about, **dataclasses.asdict(result), **verdict})
    else:
        rows = [
            ("instructions", len(image.program)),
            *result.counters.items(),
            ("cycles", result.cycles),
            ("milliseconds", f"{result.seconds * 1e3:.3f}"),
            ("as expected", correct),
        ]
        print(heading(design, about["name"]))
        print_table(["measure", "value"], rows)
    for mismatch in mismatches:
        note(f"error: {mismatch}")
    if mismatches:
        raise typer.Exit(1)
