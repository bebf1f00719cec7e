import dataclasses
import os
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.options import JsonFlag
from vtasim.cli.output import print_json, print_table

if TYPE_CHECKING:
    from vtasim.rpc.tracker_link import ServerStatus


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
    elif not found.keys:
        print("The tracker has no servers. Start one with `vtasim server --tracker ... --key ...`.")
    else:
        print_table(["key", "devices", "free", "waiting"], map(dataclasses.astuple, found.keys))
        print()
        headers = ["key", "server", "backend", "design", "held by"]
        rows = [(s.key, s.address, _backend(s), s.design, s.holder) for s in found.servers]
        print_table(headers, rows)


def _backend(server: "ServerStatus") -> str | None:
    from vtasim.board.boards import board_text

    if not server.board:
        return server.backend
    return f"{server.backend}: {board_text(server.board, server.virtual, server.bitstream)}"
