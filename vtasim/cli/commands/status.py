import dataclasses
import os
from typing import Annotated

import typer

from vtasim.cli.flags.common import JsonFlag
from vtasim.cli.reports.terminal import print_json
from vtasim.cli.reports.trackers import print_status


def command(
    tracker: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="By default TVM_TRACKER_HOST and TVM_TRACKER_PORT, or 127.0.0.1:9190.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a tracker's servers, who holds them, and who waits."""
    from vtasim.rpc import status

    if tracker is None:
        tracker = f"{os.getenv('TVM_TRACKER_HOST', '')}:{os.getenv('TVM_TRACKER_PORT') or 9190}"
    found = status(tracker)
    if as_json:
        print_json(dataclasses.asdict(found))
    else:
        print_status(found)
