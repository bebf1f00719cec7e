"""Which bitstream a board gets when no file is named."""

from __future__ import annotations

import hashlib
from typing import Callable

from vtasim.agent.remote import RemoteBoard
from vtasim.board import Bitstream, Board
from vtasim.board.bitfile import MAX_FILE_BYTES
from vtasim.board.published import fetch, published_for
from vtasim.files import read_bytes
from vtasim.isa import Config
from vtasim.isa.device import TIMED


def default_bitstream(
    board: Board | RemoteBoard,
    config: Config,
    *,
    mirror: str | None = None,
    sha256: str | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Bitstream:
    """The published one; for a virtual board a stand-in, unless the real one is at hand.

    `mirror` is a copy of vta-distro's bitstreams folder, and `sha256` the hash that the file must
    have. `progress` receives a line about whatever the user should know.
    """
    if board.virtual not in ("rtl", f"rtl{TIMED}"):
        entry = published_for(board.facts.name, config)
        entry = entry._replace(sha256=sha256 or entry.sha256)
        if not board.virtual or mirror or entry.cache_path.exists():
            bitstream = fetch(entry, mirror, lambda url: progress(f"downloading {url}"))
            if not entry.sha256:
                found = hashlib.sha256(read_bytes(entry.cache_path, MAX_FILE_BYTES)).hexdigest()
                progress(f"no hash is on record for this file; to pin it, give --sha256 {found}")
            return bitstream
    from vtasim.agent.virtual import stand_in_bitstream  # The one-file agent does not have it.

    progress("the board is virtual, so it gets a stand-in bitstream")
    return Bitstream.parse(stand_in_bitstream(config, board.facts.name), "the stand-in")
