import numpy as np
from numpy.typing import NDArray

def round_filters(
    kernel: NDArray[np.float32],
    steps: NDArray[np.float32],
    integers: NDArray[np.int8],
    leftovers: NDArray[np.float32],
    /,
) -> None: ...
