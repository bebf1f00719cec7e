"""What flashing from the host and flashing on the board have in common."""

from __future__ import annotations

from vtasim.agent.remote import RemoteBoard
from vtasim.board import Bitstream, Board
from vtasim.board.bitfile import MAX_FILE_BYTES
from vtasim.board.published import design_text, verified
from vtasim.files import PathLike, read_bytes
from vtasim.isa import Config


def read_bitstream(path: PathLike, sha256: str | None) -> Bitstream:
    return verified(read_bytes(path, MAX_FILE_BYTES), str(path), sha256)


def outcome(board: Board | RemoteBoard, config: Config, flashed: bool) -> str:
    what = f"{'virtual ' * bool(board.virtual)}{board.facts.title}: {design_text(config)}"
    if flashed:
        return f"{what} is loaded and has passed the self-test"
    return f"{what} is already loaded; --force loads it again"
