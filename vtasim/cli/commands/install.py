import enum
import os
from typing import Annotated

import typer

from vtasim.cli.flags.common import JsonFlag
from vtasim.cli.reports.terminal import note, print_json


class Tool(enum.StrEnum):
    VERILATOR = "verilator"


def command(
    tool: Annotated[Tool, typer.Argument(case_sensitive=False, help="What to install.")],
    channel: Annotated[
        str, typer.Option(metavar="URL", help="A mirror of conda-forge.")
    ] = "conda-forge",
    force: Annotated[bool, typer.Option("--force", help="Even if it is installed.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Install Verilator, which tsim needs, into your cache. This needs no root."""
    from vtasim.tsim.install import install_verilator
    from vtasim.tsim.verilator import SETTING

    verilator = install_verilator(channel, force=force, progress=note)
    if os.environ.get(SETTING) not in (None, "", str(verilator.path)):
        note(f"{SETTING} names another one; unset it for tsim to use this one")
    if as_json:
        print_json({"tool": tool, "version": verilator.version, "path": str(verilator.path)})
    else:
        print(f"Verilator {verilator.version} is installed at {verilator.path}")
