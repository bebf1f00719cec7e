"""Convolution as one call on NumPy arrays."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vtasim.compiler.errors import WorkloadError
from vtasim.compiler.operator import OUTPUT
from vtasim.compiler.ops.built_in import INT8_MAX, INT8_MIN
from vtasim.compiler.ops.conv2d import Conv2D
from vtasim.compiler.ops.epilogue import Epilogue
from vtasim.compiler.schedule import Schedule
from vtasim.fsim import Fsim
from vtasim.isa import Config, Device, execute


def conv2d(
    data: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Sequence[Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    shift: int = 0,
    rounding: bool = False,
    clip: tuple[int, int] = (INT8_MIN, INT8_MAX),
    schedule: Schedule | str | None = None,
    device: Device | None = None,
) -> NDArray[np.int8]:
    """Compile and run a convolution of int8 NCHW `data` with an int8 OIHW `kernel`.

    `padding` is one number, (height, width), (top, left, bottom, right), or pairs as `np.pad` takes
    them: ((top, bottom), (left, right)). `Epilogue` defines `shift`, `rounding` and `clip`, which
    by default is all of int8. With no `device`, it runs on fsim with the default design.
    """
    if np.ndim(data) != 4 or np.ndim(kernel) != 4:
        raise WorkloadError(
            f"data must be NCHW and kernel OIHW, not {np.shape(data)} and {np.shape(kernel)}"
        )
    if np.shape(clip) != (2,):
        raise WorkloadError(f"clip is {clip}; give the lowest and the highest output")
    batch, channels, height, width = np.shape(data)
    outputs, _, hkernel, wkernel = np.shape(kernel)
    sizes = {
        **_per_side("stride", stride, "hstride wstride"),
        **_per_side("dilation", dilation, "hdilation wdilation"),
        **_per_side("padding", _flat_padding(padding), "hpad wpad hpad_end wpad_end"),
    }
    operator = Conv2D(
        batch=batch,
        height=height,
        width=width,
        in_filter=channels,
        out_filter=outputs,
        hkernel=hkernel,
        wkernel=wkernel,
        groups=groups,
        epilogue=Epilogue(shift, rounding, *clip),
        **sizes,
    )
    if isinstance(schedule, str):
        schedule = Schedule.parse(schedule)
    with contextlib.ExitStack() as stack:
        device = device or stack.enter_context(contextlib.closing(Fsim(Config())))
        inputs = {"data": data, **operator.parameters(device.config, kernel, bias)}
        return execute(device, operator.compile(device.config, schedule), inputs)[0][OUTPUT]


def _flat_padding(padding: object) -> object:
    """NumPy's (before, after) pairs, for the image or for all four axes, in ONNX's order."""
    pairs = np.array(padding, object)
    if pairs.ndim < 2:
        return padding
    if pairs.shape == (4, 2) and not pairs[:2].any():
        pairs = pairs[2:]
    if pairs.shape not in ((1, 2), (2, 1), (2, 2)):
        raise WorkloadError(
            f"padding is {padding}; give ((top, bottom), (left, right)), since only the image pads"
        )
    return np.broadcast_to(pairs, (2, 2)).T.ravel()


def _per_side(what: str, values: object, names: str) -> dict[str, Any]:
    given, keys = np.array(values, object, ndmin=1), names.split()
    if given.ndim > 1 or not all(isinstance(value, int | np.integer) for value in given):
        raise WorkloadError(f"{what} is {values!r}; give whole numbers, such as 1 or (1, 2)")
    if not len(given) or len(keys) % len(given):
        raise WorkloadError(f"{what} takes one number or {len(keys)}, not {len(given)}")
    return dict(zip(keys, itertools.cycle(given)))
