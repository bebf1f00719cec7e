"""The operators that `bench` has by name, which `--operator` takes too."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from vtasim.compiler import Operator


class Example(NamedTuple):
    summary: str
    kind: str
    workload: str

    def amended(self, settings: str) -> "Operator":
        from vtasim.compiler.registry import OPERATORS

        return OPERATORS[self.kind].parse(self.workload, amended=settings)


_IMAGE = "height=56,width=56,channels=64"
_FILTER = "hkernel=3,wkernel=3,hpad=1,wpad=1"
EXAMPLES = {
    "dense": Example("A dense layer.", "dense", "in_features=512,out_features=1000"),
    "matmul": Example("A matrix product.", "dense", "rows=256,in_features=256,out_features=256"),
    "grouped": Example(
        "Grouped convolution.",
        "conv2d",
        f"height=28,width=28,in_filter=256,out_filter=256,{_FILTER},groups=8",
    ),
    "depthwise": Example(
        "Depthwise convolution.",
        "conv2d",
        f"height=112,width=112,in_filter=32,out_filter=32,{_FILTER},groups=32",
    ),
    "transposed": Example(
        "Transposed convolution.",
        "conv2d_transpose",
        "height=16,width=16,in_filter=256,out_filter=128,hkernel=4,wkernel=4,hpad=1,wpad=1,"
        "hstride=2,wstride=2",
    ),
    "residual": Example(
        "Convolution with a fused residual add.",
        "conv2d",
        f"height=56,width=56,in_filter=64,out_filter=64,{_FILTER},shift=6,per_channel=1,residual=1",
    ),
    "pooled": Example(
        "Convolution with a fused max-pool.",
        "conv2d_maxpool",
        f"height=52,width=52,in_filter=64,out_filter=128,{_FILTER}",
    ),
    "maxpool": Example(
        "Max pooling.",
        "pool2d",
        f"height=112,width=112,channels=64,{_FILTER},hstride=2,wstride=2",
    ),
    "avgpool": Example("Average pooling.", "pool2d", f"{_IMAGE},{_FILTER},average=1"),
    "globalpool": Example(
        "Global average pooling.", "pool2d", "height=7,width=7,channels=512,average=1"
    ),
    "add": Example(
        "The scaled sum of two tensors.", "elementwise", f"{_IMAGE},scales=90:70,shift=8"
    ),
    "relu": Example("ReLU.", "elementwise", f"{_IMAGE},clip_min=0"),
    "clip": Example("Clip.", "elementwise", f"{_IMAGE},clip_min=-96,clip_max=96"),
    "concat": Example(
        "Concatenation along channels.", "concat", "height=28,width=28,channels=24:64:40"
    ),
    "upsample": Example("Nearest-neighbour upsampling.", "upsample", f"{_IMAGE},hfactor=2"),
}
