import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vtasim.cli.compiling import CompileOptions
from vtasim.cli.devices import DeviceOptions
from vtasim.cli.kernels import KernelOptions
from vtasim.cli.labels import describe_device, note_if_virtual
from vtasim.cli.networks import (
    ForceFlag,
    describe_accuracy,
    describe_costs,
    describe_scaling,
    noting_warnings,
    parse_dims,
    print_report,
    print_scaling,
    write_outputs,
)
from vtasim.cli.options import JsonFlag, grouped_options
from vtasim.cli.output import note, print_json
from vtasim.errors import VtaError
from vtasim.files import note_input, replacing, require_writable

if TYPE_CHECKING:
    from collections.abc import Sequence

    from vtasim.data.arrays import Array
    from vtasim.data.pictures import Preprocessing
    from vtasim.data.signature import Input
    from vtasim.graph import CompiledModel
    from vtasim.graph.frontend.onnx_file import OnnxModel


@dataclass(frozen=True)
class GradientOptions:
    wrt: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="An input, weight or other tensor; repeatable. [default: every float input]",
        ),
    ] = None
    index: Annotated[
        int | None, typer.Option("--class", metavar="N", help="Sum only this class of the output.")
    ] = None
    seed: Annotated[
        Path | None, typer.Option(metavar="F.npy", help="Multiply the output by this, then sum.")
    ] = None
    out: Annotated[
        Path | None, typer.Option(metavar="G.npz", help="Write each gradient under its name.")
    ] = None
    saliency: Annotated[
        Path | None, typer.Option(metavar="F.png", help="Draw the gradient of a picture.")
    ] = None
    save: Annotated[
        Path | None, typer.Option(metavar="F.vta", help="Write the compiled gradient model.")
    ] = None
    export: Annotated[
        Path | None, typer.Option(metavar="F.onnx", help="Write it as ONNX, to tune or profile.")
    ] = None
    force: ForceFlag = False
    as_json: JsonFlag = False

    def seed_for(self, wanted: "Input") -> "Array":
        from vtasim.data.input_files import read_npy
        from vtasim.data.signature import checked
        from vtasim.graph.gradient_runs import class_seed

        if not self.seed:
            return class_seed(wanted.fixed_shape(), self.index)
        if self.index is not None:
            raise VtaError("--seed and --class both say what to sum; give one of them")
        note_input(self.seed)
        if (array := read_npy(self.seed)) is None:
            raise VtaError(f"{self.seed} is not a .npy array; give one of {wanted.shape}")
        return checked([wanted], array)[wanted.name]

    def picture_among(self, model: "CompiledModel | OnnxModel") -> "Input | None":
        """The input that --saliency draws."""
        from vtasim.graph.gradient_runs import gradient_names

        if not self.saliency:
            return None
        for one in model.inputs:
            is_picture = len(one.shape) == 4 and {1, 3} & {one.shape[1], one.shape[3]}
            if is_picture and one.name in gradient_names(model.metadata):
                return one
        raise VtaError("--saliency needs an input that is a picture; name one with --wrt")


@grouped_options
def command(
    path: Annotated[Path, typer.Argument(metavar="MODEL", help="ONNX, or written by --save.")],
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Pictures, .npy or .npz.")
    ],
    *,
    asked: GradientOptions,
    options: CompileOptions,
    devices: DeviceOptions,
    own: KernelOptions,
) -> None:
    """Take the gradient of a network's first output, with the backward products on VTA."""
    from vtasim.data.arrays import is_archive

    own.load()
    require_writable(asked.out, asked.saliency, asked.save, asked.export, devices.waves)
    if not is_archive(path):
        from vtasim.graph.frontend.onnx_file import OnnxModel  # A saved model runs without onnx.

        source = OnnxModel(path)
        pictures = options.preprocessing(source)
        model = _compile(source, inputs, pictures, asked, options, devices)
    elif asked.wrt or asked.export:
        flag = "--wrt" if asked.wrt else "--export"
        raise VtaError(f"{flag} cannot be used on a compiled model; give the ONNX file instead")
    else:
        model = options.load_saved(path)
        pictures = options.preprocessing(model)
    report = _run(model, inputs, pictures, asked, devices)
    if asked.save:
        model.save(asked.save)
        note(f"the compiled model is {asked.save}")
    if asked.as_json:
        print_json(report | describe_scaling(pictures.used))
    else:
        print_scaling(pictures.used)
        print_report(report | {"predictions": []})
    if warning := (report["accuracy"] or {}).get("warning"):
        note(f"warning: {warning}")


def _compile(
    source: "OnnxModel",
    paths: "Sequence[Path]",
    preprocessing: "Preprocessing",
    asked: GradientOptions,
    options: CompileOptions,
    devices: DeviceOptions,
) -> "CompiledModel":

    from vtasim.data.input_files import InputFiles
    from vtasim.data.signature import with_dims
    from vtasim.graph import AccuracyWarning
    from vtasim.graph.frontend.onnx_file import OnnxModel
    from vtasim.graph.gradient.backward import gradient_model

    files = InputFiles(paths, preprocessing)
    inputs = files.bind(with_dims(source.inputs, parse_dims(options.dim)))
    samples = options.calibration(inputs, preprocessing) or files.feeds(inputs)
    proto = gradient_model(source, inputs, asked.wrt or [])
    backward = OnnxModel(proto)
    seed = {backward.inputs[-1].name: asked.seed_for(backward.inputs[-1])}
    asked.picture_among(backward)  # To refuse it before the long work.
    if asked.export:
        with replacing(asked.export) as file:
            file.write(proto.SerializeToString())
    feeds = (feed | seed for feed in samples)
    with noting_warnings():
        warnings.simplefilter("ignore", AccuracyWarning)  # The runs' own error is reported.
        return replace(options, dim=None).compile(backward, feeds, devices)


def _run(
    model: "CompiledModel",
    paths: "Sequence[Path]",
    preprocessing: "Preprocessing",
    asked: GradientOptions,
    devices: DeviceOptions,
) -> dict[str, Any]:
    """The costs are those of the last run, and the errors those of all."""
    from vtasim.data.input_files import InputFiles
    from vtasim.data.output_files import OutputFiles
    from vtasim.data.pictures import has_channels_last
    from vtasim.graph import gradient_runs as runs
    from vtasim.graph.runs import MeasuredRuns

    names = runs.gradient_names(model.metadata)
    files = OutputFiles(asked.out, names, ".npz") if asked.out else None
    *inputs, seed_input = model.inputs
    seed, picture = asked.seed_for(seed_input), asked.picture_among(model)
    totals = runs.Totals(model, seed)
    with noting_warnings(), devices.open(model.config) as device, model.open(device) as session:
        about = describe_device(device)
        note_if_virtual(about)
        measured = MeasuredRuns(model, session, asked.force)
        for batch in InputFiles(paths, preprocessing).batches(inputs):
            feed = batch.feed | {seed_input.name: runs.without_filler(seed, batch)}
            inference = measured.run(feed, batch.sources)
            totals.add(inference.outputs, batch)
    gradients = totals.arrays()
    written = write_outputs(files, gradients)
    if asked.saliency and picture:
        runs.write_saliency(asked.saliency, gradients[picture.name], has_channels_last(picture))
    for name in (name for name, gradient in gradients.items() if not gradient.any()):
        note(f"warning: the gradient for {name!r} is zero everywhere")
    return {
        "design": model.config.name,
        "device": about,
        **written,
        **describe_costs(inference),
        "outputs": {name: array.shape for name, array in inference.outputs.items()},
        **describe_accuracy(measured.accuracy()),
    }
