"""Flashing a board through its agent."""

from __future__ import annotations

from typing import Callable

from vtasim.board import Bitstream
from vtasim.board.boards import BOARDS, require_fit
from vtasim.errors import DeviceError
from vtasim.isa import Config
from vtasim.rpc import RemoteDevice


class RemoteBoard:
    """What a `Board` has beyond a `Device`, for one that was reached by `connect` or `lease`.

    `progress` hears the bytes uploaded so far and their total.
    """

    def __init__(
        self, device: RemoteDevice, progress: Callable[[int, int], None] | None = None
    ) -> None:
        if device.backend != "pynq":
            raise DeviceError(
                f"server {device.address} runs {device.backend}, which has no FPGA to flash; "
                "give the address or key of a board's agent"
            )
        self._device, self._progress = device, progress
        if device.board not in BOARDS:
            raise DeviceError(f"server {device.address} is a board that this vtasim does not know")
        self.facts = BOARDS[device.board]
        self.virtual = device.virtual

    def flash(
        self, bitstream: Bitstream, config: Config, force: bool = False, *, assume_vta: bool = False
    ) -> bool:
        """Upload a bitstream of this design, and do with it what `Board.flash` does."""
        require_fit(bitstream, self.facts)
        device, sha256, progress = self._device, bitstream.sha256, self._progress
        if (
            not force
            and device.command("board").get("loaded") == sha256
            and device.config == config
        ):
            return False
        if not assume_vta:
            bitstream.require_vta()
        total = len(bitstream.payload)
        device.command(
            "flash",
            {"sha256": sha256, "design": config.to_dict()},
            bitstream.payload,
            (lambda sent: progress(sent, total)) if progress else None,
        )
        return True
