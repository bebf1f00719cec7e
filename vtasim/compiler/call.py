"""Convolution as one call on NumPy arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vtasim.compiler.errors import WorkloadError
from vtasim.compiler.operator import OUTPUT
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
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    shift: int = 0,
    rounding: bool = False,
    clip: tuple[int, int] = (0, 127),
    schedule: Schedule | str | None = None,
    device: Device | None = None,
) -> NDArray[np.int8]:
    """Compile and run a convolution of int8 NCHW `data` with an int8 OIHW `kernel`.

    `padding` is one number, (height, width) or (top, left, bottom, right). `Epilogue` defines
    `shift`, `rounding` and `clip`. With no `device`, it runs on fsim with the default design.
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
        **_per_side("padding", padding, "hpad wpad hpad_end wpad_end"),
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


def _per_side(what: str, values: int | Sequence[int], names: str) -> dict[str, int]:
    given, keys = np.ravel(values).tolist(), names.split()
    if not given or len(keys) % len(given):
        raise WorkloadError(f"{what} takes one number or {len(keys)}, not {len(given)}")
    return dict(zip(keys, given * (len(keys) // len(given)), strict=True))
