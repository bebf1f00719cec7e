"""A tracker's servers and queues."""

import dataclasses
from typing import TYPE_CHECKING

from vtasim.cli.reports.tables import print_table

if TYPE_CHECKING:
    from vtasim.rpc.tracker_link import ServerStatus, Status


def print_status(found: "Status") -> None:
    if not found.keys:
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
