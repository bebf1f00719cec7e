"""What a compiled program assumes of the arrays that go into its buffers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vtasim.errors import ProgramError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_LABEL = "arranged "
USE_PARAMETERS = "take it from the operator's parameters()"


class Terms(NamedTuple):
    """Those of one buffer. An array that broke them would give a wrong result."""

    #: The least and the greatest value, if not every value of its type will do.
    within: tuple[int, int] | None = None
    #: The label that the array must have from `arranged`, if the plain values will not do.
    form: str = ""
    #: Whether no result depends on the lanes and rows that pad it to whole blocks.
    ignores_padding: bool = False

    def admit(self, values: ArrayLike) -> NDArray[Any]:
        """The plain values, if they keep these terms."""
        array = np.asarray(values)
        if self.form and array.dtype.names != (_LABEL + self.form,):
            raise ProgramError(f"the program holds it in a rearranged form; {USE_PARAMETERS}")
        array = unlabelled(array)
        if self.within and array.size and array.dtype.kind in "biu":
            low, high = self.within
            if int(array.min()) < low or int(array.max()) > high:
                raise ProgramError(f"its values must be from {low:,} to {high:,}")
        return array


def arranged(values: NDArray[Any], form: str) -> NDArray[Any]:
    """The values, labelled for the tensor that a kernel declares with this `form`.

    The label is part of the array's type, so it survives copies, pickles and `np.save`.
    """
    return values.view([(_LABEL + form, values.dtype)]) if form else values


def unlabelled(values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    name, *_ = array.dtype.names or ("",)
    return array[name] if name.startswith(_LABEL) else array
