from pathlib import Path
from typing import Annotated

import typer

from vtasim.cli.flags.common import ConfigOption, load_config


def command(
    folder: Annotated[Path, typer.Argument(help="Where to write the files.")],
    config: ConfigOption = None,
) -> None:
    """Write a design's SystemVerilog, and list the files in the order that tools need.

    In a folder that already holds the RTL, only the two generated packages are replaced.
    A file that you have edited is never replaced.
    """
    from vtasim.tsim.sources import export_sources

    for path in export_sources(load_config(config), folder):
        print(path)
