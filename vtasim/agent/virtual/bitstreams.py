"""Well-formed bitstreams that name their design, which only a virtual FPGA can read."""

from __future__ import annotations

import struct

from vtasim.board.bitfile import PREAMBLE, STAND_IN_MARK, SYNC_WORD, Bitstream
from vtasim.board.boards import BOARDS
from vtasim.isa import Config

_FRAME_BYTES = 4096
_NO_OP, _WRITE_IDCODE, _WRITE_FRAMES, _WRITE_COMMAND = (
    0x20000000,
    0x30018001,
    0x30004000,
    0x30008001,
)
_LONG_WRITE, _DESYNC = 0x50000000, 0xD


def stand_in_bitstream(config: Config, board: str = "pynq") -> bytes:
    """The contents of a `.bit` file that gives a virtual board this design."""
    facts = BOARDS[board]
    frames = (STAND_IN_MARK + config.to_json().encode()).ljust(_FRAME_BYTES, b"\0")
    opening = [0xFFFFFFFF] * 8 + [0xBB, 0x11220044, 0xFFFFFFFF, 0xFFFFFFFF, SYNC_WORD, _NO_OP]
    opening += [_WRITE_IDCODE, facts.idcode, _WRITE_FRAMES, _LONG_WRITE | len(frames) // 4]
    payload = _words(opening) + frames + _words([_WRITE_COMMAND, _DESYNC, _NO_OP, _NO_OP])
    texts = {b"a": "vta_stand_in", b"b": facts.chip.lower(), b"c": "1970/01/01", b"d": "00:00:00"}
    fields = (tag + struct.pack(">H", len(t) + 1) + t.encode() + b"\0" for tag, t in texts.items())
    return PREAMBLE + b"".join(fields) + b"e" + _words([len(payload)]) + payload


def _words(values: list[int]) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def design_in(bitstream: Bitstream) -> Config | None:
    """None for a real bitstream, which does not say."""
    _, found, rest = bitstream.payload.partition(STAND_IN_MARK)
    return Config.from_json(rest.partition(b"\0")[0].decode(errors="replace")) if found else None
