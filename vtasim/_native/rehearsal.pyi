from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def rehearse(
    nodes: Sequence[tuple[list[int], list[int], list[tuple[int, bool]]]],
    statements: Sequence[tuple[int, int, bool, list[tuple[int, int]], list[int]]],
    shapes: Sequence[tuple[list[int], list[int], int]],
    spans: int,
    schedules: NDArray[np.float64],
    setups: NDArray[np.float64],
    margin: float,
    limit: float,
    at_first: bool,
    results: NDArray[np.float64],
    /,
) -> None: ...
