from typing import Annotated

import typer

from vtasim.cli.benchmark import BenchOptions, run_benchmark
from vtasim.cli.devices import DeviceOptions
from vtasim.cli.kernels import KERNEL_METAVAR, WorkloadsOption, kernels_in
from vtasim.cli.layers import LayerOptions
from vtasim.cli.options import grouped_options, load_config

app = typer.Typer(help="Compile an operator, run it and verify it.", no_args_is_help=True)


@app.command("conv2d")
@grouped_options
def conv2d(layers: LayerOptions, options: BenchOptions, devices: DeviceOptions) -> None:
    """Convolution: ResNet-18's layers, or any shape."""
    config = load_config(options.config)
    run_benchmark(layers.convolutions(config), config, options, devices)


@app.command("kernel")
@grouped_options
def kernel(
    source: Annotated[
        str, typer.Argument(metavar=KERNEL_METAVAR, help="A file or a module of your own kernels.")
    ],
    options: BenchOptions,
    devices: DeviceOptions,
    workload: WorkloadsOption = None,
) -> None:
    """Your own kernels, written in the tile language."""
    run_benchmark(kernels_in(source, workload), load_config(options.config), options, devices)


_IMAGE = "height=56,width=56,channels=64"
_FILTER = "hkernel=3,wkernel=3,hpad=1,wpad=1"
#: Each further subcommand: its help, its operator, and the workload that --workload amends.
_EXAMPLES = {
    "dense": ("A dense layer.", "dense", "in_features=512,out_features=1000"),
    "matmul": ("A matrix product.", "dense", "rows=256,in_features=256,out_features=256"),
    "grouped": (
        "Grouped convolution.",
        "conv2d",
        f"height=28,width=28,in_filter=256,out_filter=256,{_FILTER},groups=8",
    ),
    "depthwise": (
        "Depthwise convolution.",
        "conv2d",
        f"height=112,width=112,in_filter=32,out_filter=32,{_FILTER},groups=32",
    ),
    "transposed": (
        "Transposed convolution.",
        "conv2d_transpose",
        "height=16,width=16,in_filter=256,out_filter=128,hkernel=4,wkernel=4,hpad=1,wpad=1,"
        "hstride=2,wstride=2",
    ),
    "residual": (
        "Convolution with a fused residual add.",
        "conv2d",
        f"height=56,width=56,in_filter=64,out_filter=64,{_FILTER},shift=6,per_channel=1,residual=1",
    ),
    "pooled": (
        "Convolution with a fused max-pool.",
        "conv2d_maxpool",
        f"height=52,width=52,in_filter=64,out_filter=128,{_FILTER}",
    ),
    "maxpool": (
        "Max pooling.",
        "pool2d",
        f"height=112,width=112,channels=64,{_FILTER},hstride=2,wstride=2",
    ),
    "avgpool": ("Average pooling.", "pool2d", f"{_IMAGE},{_FILTER},average=1"),
    "globalpool": ("Global average pooling.", "pool2d", "height=7,width=7,channels=512,average=1"),
    "add": ("The scaled sum of two tensors.", "elementwise", f"{_IMAGE},scales=90:70,shift=8"),
    "relu": ("ReLU.", "elementwise", f"{_IMAGE},clip_min=0"),
    "clip": ("Clip.", "elementwise", f"{_IMAGE},clip_min=-96,clip_max=96"),
    "concat": ("Concatenation along channels.", "concat", "height=28,width=28,channels=24:64:40"),
    "upsample": ("Nearest-neighbour upsampling.", "upsample", f"{_IMAGE},hfactor=2"),
}


def _add_subcommand(name: str, summary: str, kind: str, example: str) -> None:
    hint = f"Settings that replace those of {example.replace(',', ', ')}; repeatable."

    @app.command(name, help=summary)
    @grouped_options
    def subcommand(
        options: BenchOptions,
        devices: DeviceOptions,
        workload: Annotated[list[str] | None, typer.Option(metavar="SHAPE", help=hint)] = None,
    ) -> None:
        from vtasim.compiler.registry import OPERATORS

        operators = [OPERATORS[kind].parse(example, amended=text) for text in workload or [""]]
        names = [f"W{n}" for n in range(1, len(operators) + 1)] if workload else [name]
        layers = dict(zip(names, operators, strict=True))
        run_benchmark(layers, load_config(options.config), options, devices)


for _name, _about in _EXAMPLES.items():
    _add_subcommand(_name, *_about)
