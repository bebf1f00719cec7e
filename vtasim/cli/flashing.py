"""Flashing a bitstream with a running commentary, on the host or on the board."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from vtasim.board import Bitstream, Board
from vtasim.board.bitfile import MAX_FILE_BYTES
from vtasim.board.boards import board_for
from vtasim.board.published import design_text, verified
from vtasim.files import PathLike, read_bytes
from vtasim.isa import Config

if TYPE_CHECKING:
    from vtasim.agent import RemoteBoard


def say(message: str, end: str = "\n") -> None:
    print(message, end=end, file=sys.stderr, flush=True)


def read_bitstream(path: PathLike, sha256: str | None) -> Bitstream:
    return verified(read_bytes(path, MAX_FILE_BYTES), str(path), sha256)


def facts_of(bitstream: Bitstream) -> dict[str, object]:
    board = board_for(bitstream)
    return {
        "design": bitstream.design,
        "part": bitstream.part,
        "date": bitstream.date,
        "time": bitstream.time,
        "idcode": f"{bitstream.idcode:#010x}",
        "payload_bytes": len(bitstream.payload),
        "payload_sha256": bitstream.sha256,
        "board": board and board.name,
    }


def show_upload(sent: int, total: int) -> None:
    if sent == total:
        say("\r" * sys.stderr.isatty() + f"uploaded {total:,} bytes; loading and testing")
    elif sys.stderr.isatty():
        say(f"\ruploading {100 * sent // total}%", end="")


def outcome(board: Board | RemoteBoard, config: Config, flashed: bool) -> str:
    what = f"{'virtual ' * bool(board.virtual)}{board.facts.title}: {design_text(config)}"
    if flashed:
        return f"{what} is loaded and has passed the self-test"
    return f"{what} is already loaded; --force loads it again"
