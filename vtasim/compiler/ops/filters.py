"""The shape of a convolution, and how it divides into blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from vtasim.compiler.lang import WorkloadError, check_settings, require_sizes, setting
from vtasim.compiler.ops.built_in import MAX_EXTENT, ceil_div
from vtasim.compiler.ops.window import Window
from vtasim.isa import Config, Memory
from vtasim.isa.table import DEPTHWISE_GROUPS


class Bundles(NamedTuple):
    """`length` bundles from number `first` on, each with `ci` and `co` blocks of channels."""

    first: int
    length: int
    ci: int
    co: int


class Blocks(NamedTuple):
    """Extents in blocks.

    A bundle is the fewest groups whose channels fill whole blocks, in and out. Each bundle is an
    ordinary convolution with a block-diagonal kernel, of `ci` and `co` blocks. `runs` has the full
    bundles, and then the last if it has fewer groups.
    """

    batch: int
    groups_in_bundle: int
    ci: int
    co: int
    runs: list[Bundles]


@dataclass(frozen=True, kw_only=True)
class Filters:
    """`hpad` and `wpad` are for the top and left, and by default the bottom and right too.

    The pads hold `pad_value`, such as the input's zero point.
    """

    batch: int = setting(1, MAX_EXTENT, 1)
    height: int = setting(1, MAX_EXTENT)
    width: int = setting(1, MAX_EXTENT)
    in_filter: int = setting(1, MAX_EXTENT)
    out_filter: int = setting(1, MAX_EXTENT)
    hkernel: int = setting(1, MAX_EXTENT)
    wkernel: int = setting(1, MAX_EXTENT)
    hpad: int = setting(0, MAX_EXTENT, 0)
    wpad: int = setting(0, MAX_EXTENT, 0)
    hstride: int = setting(1, MAX_EXTENT, 1)
    wstride: int = setting(1, MAX_EXTENT, 1)
    hdilation: int = setting(1, MAX_EXTENT, 1)
    wdilation: int = setting(1, MAX_EXTENT, 1)
    hpad_end: int = setting(0, MAX_EXTENT, like="hpad")
    wpad_end: int = setting(0, MAX_EXTENT, like="wpad")
    groups: int = setting(1, MAX_EXTENT, 1)
    pad_value: int = setting(-128, 127, 0)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.in_filter % self.groups or self.out_filter % self.groups:
            raise WorkloadError(f"groups={self.groups} must divide in_filter and out_filter")

    @property
    def rows(self) -> Window:
        return Window(
            self.height, self.hkernel, self.hstride, self.hdilation, self.hpad, self.hpad_end
        )

    @property
    def columns(self) -> Window:
        return Window(
            self.width, self.wkernel, self.wstride, self.wdilation, self.wpad, self.wpad_end
        )

    @property
    def data_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.in_filter, self.height, self.width


@dataclass(frozen=True, kw_only=True)
class Shape(Filters):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.rows.require_outputs("height")
        self.columns.require_outputs("width")
        require_sizes(data=self.data_shape, kernel=self.kernel_shape, output=self.output_shape)

    @property
    def kernel_shape(self) -> tuple[int, int, int, int]:
        return self.out_filter, self.in_filter // self.groups, self.hkernel, self.wkernel

    @property
    def products(self) -> int:
        """How many are summed for each output."""
        return math.prod(self.kernel_shape[1:])

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.out_filter, self.rows.outputs, self.columns.outputs


def room_for_taps(shape: Shape, config: Config) -> int:
    """The elements that both INP and WGT hold, up to as many as any way to run it asks for."""
    return min(config.depth(Memory.INP), config.depth(Memory.WGT), _ample_room(shape))


def _ample_room(shape: Shape) -> int:
    """For two copies of the kernel, with each row filled up to whole DEPTHWISE steps."""
    return 2 * shape.hkernel * (shape.wkernel + 2)


def takes_three_taps(shape: Shape, config: Config) -> bool:
    """Whether DEPTHWISE can run it: its groups must lie within the hardware's four of a block."""
    channels = shape.kernel_shape[1]
    if "depthwise" not in config.extensions or shape.in_filter != shape.out_filter:
        return False
    in_a_row = shape.wkernel > 1 and shape.wdilation == 1
    fits = room_for_taps(shape, config) == _ample_room(shape)
    return (
        in_a_row and fits and shape.groups > 1 and config.block // DEPTHWISE_GROUPS % channels == 0
    )


def blocks_of(shape: Shape, config: Config) -> Blocks:
    block, inputs, outputs = config.block, shape.kernel_shape[1], shape.out_filter // shape.groups
    together = min(shape.groups, block // math.gcd(block, inputs, outputs))

    def bundles(first: int, count: int, groups: int) -> Bundles:
        return Bundles(first, count, *(ceil_div(groups * n, block) for n in (inputs, outputs)))

    full, left_over = divmod(shape.groups, together)
    whole, last = bundles(0, full, together), bundles(full, 1, left_over)
    runs = [whole, last] if left_over else [whole]
    if (last.ci, last.co) == (whole.ci, whole.co):
        runs = [bundles(0, full + 1, together)]
    return Blocks(ceil_div(shape.batch, config.batch), together, whole.ci, whole.co, runs)
