from typing import Annotated

import typer

from vtasim.cli.benchmark import BenchOptions, run_benchmark
from vtasim.cli.devices import DeviceOptions
from vtasim.cli.examples import EXAMPLES, Example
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


def _add_subcommand(name: str, example: Example) -> None:
    hint = f"Settings that replace those of {example.workload.replace(',', ', ')}; repeatable."

    @app.command(name, help=example.summary)
    @grouped_options
    def subcommand(
        options: BenchOptions,
        devices: DeviceOptions,
        workload: Annotated[list[str] | None, typer.Option(metavar="SHAPE", help=hint)] = None,
    ) -> None:
        operators = [example.amended(text) for text in workload or [""]]
        names = [f"W{n}" for n in range(1, len(operators) + 1)] if workload else [name]
        layers = dict(zip(names, operators, strict=True))
        run_benchmark(layers, load_config(options.config), options, devices)


for _name, _example in EXAMPLES.items():
    _add_subcommand(_name, _example)
