from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from vtasim._native.core import Design

_Ints = NDArray[np.int64]
_Column = int | _Ints
_Words = tuple[int, int]

class Stream:
    def __init__(self, design: Design, most: int, /) -> None: ...
    def copy(
        self,
        copy: object,
        outer: dict[str, _Column],
        rules: tuple[int, ...],
        when: _Ints,
        common: _Words,
        base: int,
        elements: int,
        pad_base: Callable[[], int],
        extras: Sequence[tuple[str, int, int, _Column]],
        /,
    ) -> list[list[int]]: ...
    def plain(
        self, common: _Words, when: _Ints, extras: Sequence[tuple[str, int, int, _Column]], /
    ) -> None: ...
    def steps(
        self,
        common: _Words,
        kernels: Sequence[tuple[Sequence[tuple[int, int, int]], tuple[int, ...], tuple[int, ...]]],
        when: _Ints,
        dst: _Column,
        src: _Column,
        wgt: _Column,
        /,
    ) -> None: ...
    def finish(
        self, place: Callable[[bytes], int], load: _Words, rules: tuple[int, ...], /
    ) -> bytearray: ...
