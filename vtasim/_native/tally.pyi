from typing import Any

import numpy as np
from numpy.typing import NDArray

def compare(wanted: NDArray[Any], got: NDArray[Any], sums: NDArray[np.float64], /) -> None: ...
def peaks(floats: NDArray[np.int32], found: NDArray[np.int32], /) -> None: ...
