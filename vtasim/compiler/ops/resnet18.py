"""The benchmark's layers."""

from vtasim.compiler.lang import WorkloadError
from vtasim.compiler.ops.conv2d import Conv2D

#: Image size, input channels, output channels, kernel size and stride.
_SHAPES = {
    "C1": (224, 3, 64, 7, 2),
    "C2": (56, 64, 64, 3, 1),
    "C3": (56, 64, 128, 3, 2),
    "C4": (56, 64, 128, 1, 2),
    "C5": (28, 128, 128, 3, 1),
    "C6": (28, 128, 256, 3, 2),
    "C7": (28, 128, 256, 1, 2),
    "C8": (14, 256, 256, 3, 1),
    "C9": (14, 256, 512, 3, 2),
    "C10": (14, 256, 512, 1, 2),
    "C11": (7, 512, 512, 3, 1),
}
#: The names that `resnet18_layer` takes: C1 to C11.
RESNET18_LAYERS = tuple(_SHAPES)


def resnet18_layer(name: str, batch: int = 1) -> Conv2D:
    """One of ResNet-18's eleven different convolutions, "C1" to "C11"."""
    key = name.strip().upper().removeprefix("RESNET-18.")  # TVM's name for them.
    if key not in _SHAPES:
        raise WorkloadError(f"there is no layer {name!r}; use one of {', '.join(_SHAPES)}")
    size, inputs, outputs, kernel, stride = _SHAPES[key]
    return Conv2D(
        batch=batch,
        height=size,
        width=size,
        in_filter=inputs,
        out_filter=outputs,
        hkernel=kernel,
        wkernel=kernel,
        hpad=kernel // 2,
        wpad=kernel // 2,
        hstride=stride,
        wstride=stride,
    )
