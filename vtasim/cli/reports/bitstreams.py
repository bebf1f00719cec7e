"""What a bitstream is, and how its upload goes."""

from typing import TYPE_CHECKING

from vtasim.cli.reports.progress import ShowProgress
from vtasim.cli.reports.terminal import note

if TYPE_CHECKING:
    from vtasim.board import Bitstream


def facts_of(bitstream: "Bitstream") -> dict[str, object]:
    from vtasim.board.boards import board_for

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


def show_upload(show: ShowProgress, sent: int, total: int) -> None:
    show(sent, total)
    if sent == total:
        note(f"uploaded {total:,} bytes; loading and testing")
