"""The device server of a board, with two more commands: `board` and `flash`."""

from __future__ import annotations

import dataclasses
import socket
from typing import Callable

from vtasim.board import Bitstream, Board
from vtasim.errors import DeviceError
from vtasim.isa import Config
from vtasim.rpc import Server, ServerSettings
from vtasim.rpc.frames import Bytes, Header, digest_of, field

#: The board stops a run by itself. The server's limit is for when that, or a load, gets stuck.
_RECOVERY_SECONDS = 300.0
_CACHE_BYTES = 48 << 20  # a PYNQ-Z1 has 512 MB in all


def board_server(
    board: Board,
    settings: ServerSettings | None = None,
    *,
    on_overrun: Callable[[], object] | None = None,
    listener: socket.socket | None = None,
) -> Server:
    """A device server for `board`, through which clients can also describe and flash it."""

    def describe(request: Header, payload: Bytes) -> Header:
        return {"loaded": board.loaded}

    def flash(request: Header, payload: Bytes) -> Header:
        if digest_of(payload) != field(request, "sha256", str):
            raise DeviceError("the upload does not match its checksum; nothing changed. Try again")
        config = Config.from_dict(field(request, "design", dict))
        # Only the client has seen the file's header, which says whether it looks like a VTA.
        board.flash(Bitstream.parse(payload.tobytes()), config, force=True, assume_vta=True)
        return {}

    settings = settings or ServerSettings()
    settings = dataclasses.replace(
        settings,
        run_seconds=settings.run_seconds + _RECOVERY_SECONDS,
        cache_bytes=min(settings.cache_bytes, _CACHE_BYTES),
    )
    commands = {"board": describe, "flash": flash}
    return Server(
        board, board.backend, settings, commands=commands, on_overrun=on_overrun, listener=listener
    )
