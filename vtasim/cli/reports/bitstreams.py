"""What a bitstream is, and how its upload goes."""

import sys
from typing import TYPE_CHECKING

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


def show_upload(sent: int, total: int) -> None:
    if sent == total:
        print(
            "\r" * sys.stderr.isatty() + f"uploaded {total:,} bytes; loading and testing",
            file=sys.stderr,
        )
    elif sys.stderr.isatty():
        print(f"\ruploading {100 * sent // total}%", end="", file=sys.stderr, flush=True)
