"""The flags that every `vtasim bench` subcommand shares."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from vtasim.cli.flags.common import ConfigOption, HtmlOption, JsonFlag, LogsOption, TraceOption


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


def image_paths(path: Path | None, layers: list[str]) -> dict[str, Path]:
    if path is None:
        return {}
    if len(layers) == 1 or path.is_dir():  # A folder is refused under its own name.
        return dict.fromkeys(layers, path)
    return {name: path.with_stem(f"{path.stem}-{name}") for name in layers}
