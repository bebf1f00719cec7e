"""The layer that an AutoTVM record is about, from its task's tensors or else its plain sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vtasim.compiler import Conv2D, Conv2DTranspose, Dense, Operator

#: Each operator's names, that of format 0.2 first.
CONV2D_NAMES = ("conv2d_packed.vta", "topi_nn_conv2d", "conv2d")
DENSE_NAMES = ("dense_packed.vta", "topi_nn_dense", "dense")
_TRANSPOSED_NAMES = (
    "conv2d_transpose_packed.vta",
    "topi_nn_conv2d_transpose_nchw",
    "conv2d_transpose_nchw",
    "conv2d_transpose",
)
PADS = ("hpad", "wpad", "hpad_end", "wpad_end")
#: The sizes that come before the strides in the tasks of TVM's own tuning scripts.
_PLAIN_SIZES = 7


class Unsupported(Exception):
    """A sound record that has no counterpart on the other side. Its text is the reason."""


class Task(NamedTuple):
    operator: Operator
    #: The batch and the block of its packed tensors, if it states any.
    tile: tuple[int, int] | None


def read_task(task: Sequence[Any], splits: Mapping[str, Any]) -> Task:
    """Scripts order their own arguments as they like. Format 0.1 also has the operator's."""
    name, arguments = task[1:3]
    workload = task[4] if len(task) > 4 else None
    if workload and _shapes(workload):
        name, *arguments = workload
    if name not in (*CONV2D_NAMES, *DENSE_NAMES, *_TRANSPOSED_NAMES):
        raise Unsupported(f"its operator is {name[:40]}")
    if len(task) > 3 and task[3]:
        raise Unsupported("its task has keyword arguments, which VTA's templates do not take")
    if not (shapes := _shapes(arguments)):
        return Task(_from_sizes(name, arguments, splits), None)
    if {len(shape) for shape in shapes[:2]} != {4 if name in DENSE_NAMES else 6}:
        raise Unsupported("its tensors are not packed into VTA's tiles")
    # The weights' tile is square, and only the data's tile can be anything else.
    data, kernel = sorted(shapes[:2], key=lambda shape: shape[-2] == shape[-1])
    tile = data[-2], data[-1]
    batch, channels, outputs = data[0] * tile[0], data[1] * tile[1], kernel[0] * kernel[-2]
    if kernel[1] * kernel[-1] != channels:
        raise Unsupported("its weights and its data have different numbers of input channels")
    if name in DENSE_NAMES:
        return Task(Dense(rows=batch, in_features=channels, out_features=outputs), tile)
    sizes = [batch, channels, *data[2:-2], outputs, *kernel[2:-2]]
    strides, pads, *more = _per_axis(arguments)
    if len(strides) == len(PADS):
        strides, pads = pads, strides
    return Task(_convolution(name, sizes, strides, pads, *more), tile)


def _shapes(arguments: Sequence[Any]) -> list[list[int]]:
    """A tensor is `["TENSOR", shape, type]`, or in a workload of format 0.1 `[*shape, type]`."""
    tensors = (v for v in arguments if isinstance(v, list) and v and isinstance(v[-1], str))
    return [tensor[1] if tensor[0] == "TENSOR" else tensor[:-1] for tensor in tensors]


def _per_axis(arguments: Sequence[Any]) -> list[list[int]]:
    """The strides, the padding and what follows them. One number stands for both axes."""
    numbers = (v for v in arguments if isinstance(v, int | list) and not _shapes([v]))
    return [[value] * 2 if isinstance(value, int) else value for value in numbers]


def _from_sizes(name: str, arguments: Sequence[Any], splits: Mapping[str, Any]) -> Operator:
    if name in DENSE_NAMES:
        return Dense(rows=arguments[0], in_features=arguments[1], out_features=arguments[2])
    sizes, lists = arguments[:_PLAIN_SIZES], _per_axis(arguments[_PLAIN_SIZES:])
    if name in CONV2D_NAMES:
        return _convolution(name, sizes, *lists)
    # TVM's script puts the channels before the height and the strides before the padding, and an
    # earlier one did the reverse of both. Only the later states an output padding.
    batch, height, width, channels, *rest = sizes
    later = _convolution(name, sizes, *lists) if all(lists[0]) else None
    if later and (len(lists) > 2 or _is_tiled_by(later, splits)):
        return later
    earlier = _convolution(name, [batch, channels, height, width, *rest], lists[1], lists[0])
    if _is_tiled_by(earlier, splits):
        return earlier
    raise Unsupported("it states no tensors, and the order of its sizes cannot be told")


def _is_tiled_by(layer: Conv2D | Conv2DTranspose, splits: Mapping[str, Any]) -> bool:
    """Older records give both factors of a split, and so the size of the output."""
    sizes = [splits[knob][0] * splits[knob][-1] for knob in ("tile_h", "tile_w")]
    return sizes == list(layer.output_shape[2:])


def _convolution(
    name: str, sizes: Sequence[int], strides: list[int], pads: list[int], *more: list[int]
) -> Conv2D | Conv2DTranspose:
    names = ("batch", "in_filter", "height", "width", "out_filter", "hkernel", "wkernel")
    settings: dict[str, Any] = {
        **dict(zip(names, sizes, strict=True)),
        **dict(zip(("hstride", "wstride"), strides, strict=True)),
        **dict(zip(PADS, pads if len(pads) == len(PADS) else pads * 2, strict=True)),
    }
    if name in CONV2D_NAMES:
        hdilation, wdilation = more[0] if more else (1, 1)
        return Conv2D(**settings, hdilation=hdilation, wdilation=wdilation)
    houtput_pad, woutput_pad = more[0] if more else (0, 0)
    return Conv2DTranspose(**settings, houtput_pad=houtput_pad, woutput_pad=woutput_pad)
