import numpy as np
from numpy.typing import NDArray

from vtasim._native.core import Design

def repack(
    old: Design, new: Design, insn: NDArray[np.uint8], results: NDArray[np.uint8], /
) -> bool: ...
