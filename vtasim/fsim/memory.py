"""A device's memory, kept in NumPy arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from vtasim.errors import DeviceError
from vtasim.isa import Region
from vtasim.isa.device import FOREIGN_REGION
from vtasim.isa.guard import new_handle
from vtasim.isa.program import MAX_BUFFER_BYTES

if TYPE_CHECKING:
    from vtasim.isa.codec import Bytes

_CACHE_LINE = 64


class HostMemory:
    def __init__(self) -> None:
        self._allocations: dict[int, Bytes] = {}

    def allocate(self, nbytes: int) -> Region:
        if not 0 <= nbytes <= MAX_BUFFER_BYTES:
            raise DeviceError(
                f"cannot allocate {nbytes:,} bytes; ask for 0 to {MAX_BUFFER_BYTES:,}"
            )
        try:
            block = np.zeros(nbytes + _CACHE_LINE, np.uint8)
        except MemoryError:
            raise DeviceError(f"the host has no room for {nbytes:,} bytes; free some") from None
        handle = new_handle()
        self._allocations[handle] = block[-block.ctypes.data % _CACHE_LINE :][:nbytes]
        return Region(handle, 0, nbytes)

    def free(self, region: Region) -> None:
        self.view(region)
        del self._allocations[region.handle]

    def free_all(self) -> None:
        self._allocations.clear()

    def view(self, region: Region) -> Bytes:
        """The region's own bytes, not a copy."""
        handle, offset, nbytes = region
        block = self._allocations.get(handle)
        if block is None:
            raise DeviceError(FOREIGN_REGION)
        if offset < 0 or nbytes < 0 or offset + nbytes > block.size:
            raise DeviceError(
                f"bytes {offset}..{offset + nbytes} are not within an allocation of {block.size}"
            )
        return block[offset : offset + nbytes]
