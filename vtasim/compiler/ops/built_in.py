"""What all the built-in operators share."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.lang import Kernel, Schedule
from vtasim.isa import Config

MAX_EXTENT = 1 << 20
INT8_MIN, INT8_MAX = -128, 127


class BuiltIn(Kernel):
    """Its knobs are among the fields of `Schedule`."""

    schedule_type: ClassVar[type[Schedule]] = Schedule
    ignores_padding: ClassVar[bool] = True

    @property
    def _multiplies(self) -> int:
        return self.operations // 2

    def _seen_of(self, config: Config) -> Hashable:
        if not type(self).__module__.startswith(f"{__package__}."):  # A subclass may heed more.
            return config
        lanes = config.log_batch, config.log_block
        return lanes, config.extensions, config.hw_ver, self._room_seen(config)

    def _room_seen(self, config: Config) -> int:
        """What `define` heeds of the scratchpads' sizes."""
        return 0


def fits_accumulator(*values: Any) -> bool:
    limits = np.iinfo(np.int32)
    return all(limits.min <= np.min(each) and np.max(each) <= limits.max for each in values)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def random_int8(random: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.frombuffer(random.bytes(math.prod(shape)), np.int8).reshape(shape)
