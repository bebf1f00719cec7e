import dataclasses
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vtasim.cli.compiling import CompileOptions
from vtasim.cli.devices import DeviceOptions
from vtasim.cli.kernels import KernelOptions
from vtasim.cli.labels import describe_device, note_if_virtual
from vtasim.cli.networks import (
    describe_accuracy,
    describe_costs,
    noting_warnings,
    parse_dims,
    print_report,
)
from vtasim.cli.options import JsonFlag, grouped_options
from vtasim.cli.output import note, print_json
from vtasim.errors import VtaError
from vtasim.files import replacing, require_writable

if TYPE_CHECKING:
    from collections.abc import Iterable

    from vtasim.graph import CompiledModel
    from vtasim.graph.input_files import Batch
    from vtasim.graph.ir import Array
    from vtasim.isa import Device


@dataclass(frozen=True)
class ResultOptions:
    out: Annotated[
        Path | None, typer.Option(metavar="F.npy", help="Write the first output, as floats.")
    ] = None
    save: Annotated[
        Path | None, typer.Option(metavar="F.vta", help="Write the compiled model.")
    ] = None
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The classes' names, one to a line.")
    ] = None
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 5
    verify: Annotated[
        bool, typer.Option("--verify", help="Exit 1 unless NumPy gives the very same outputs.")
    ] = False
    as_json: JsonFlag = False


@grouped_options
def command(
    path: Annotated[Path, typer.Argument(metavar="MODEL", help="ONNX, or written by --save.")],
    inputs: Annotated[
        list[Path] | None, typer.Argument(metavar="INPUT...", help="Pictures, .npy or .npz.")
    ] = None,
    *,
    options: CompileOptions,
    results: ResultOptions,
    devices: DeviceOptions,
    own: KernelOptions,
) -> None:
    """Run a network, and show where each layer ran and what it cost."""
    from vtasim.graph.archive import is_archive
    from vtasim.graph.classes import read_labels
    from vtasim.graph.input_files import InputFiles

    own.load()
    paths = inputs or []
    require_writable(results.out, results.save, devices.waves)
    labels = read_labels(results.labels) if results.labels else []
    model = (
        options.load_saved(path) if is_archive(path) else _compile(path, paths, options, devices)
    )
    if not paths and (results.out or results.verify or not results.save):
        raise VtaError("there is nothing to run the model on; give pictures, .npy or .npz files")
    if results.save:
        model.save(results.save)
        note(f"the compiled model is {results.save}")
    report: dict[str, Any] = {"design": model.config.name, "layers": [], "cycles": None}
    if paths:
        batches = InputFiles(paths, options.preprocessing(model.metadata)).batches(model.inputs)
        with noting_warnings(), devices.open(model.config) as device:
            report["device"] = describe_device(device)
            note_if_virtual(report["device"])
            report |= _run(model, device, batches, labels, results)
    if results.as_json:
        print_json(report)
    elif paths:
        print_report(report)
    if warning := (report.get("accuracy") or {}).get("warning"):
        note(f"warning: {warning}")
    if report.get("correct") is False:
        raise VtaError("the device's outputs differ from NumPy's; check it with `vtasim bench`")


def _compile(
    path: Path, paths: list[Path], options: CompileOptions, devices: DeviceOptions
) -> "CompiledModel":
    from vtasim.graph import AccuracyWarning
    from vtasim.graph.input_files import InputFiles
    from vtasim.graph.signature import with_dims

    source = options.read_onnx(path)
    preprocessing = options.preprocessing(source.metadata)
    files = InputFiles(paths, preprocessing)
    inputs = files.bind(with_dims(source.inputs, parse_dims(options.dim)))
    samples = options.calibration(inputs, preprocessing) or files.feeds(inputs)
    with noting_warnings():
        if paths:  # The error on those says more than the error on a calibration sample.
            warnings.simplefilter("ignore", AccuracyWarning)
        return options.compile(source, samples, devices)


def _run(
    model: "CompiledModel",
    device: "Device",
    batches: "Iterable[Batch]",
    labels: list[str],
    results: ResultOptions,
) -> dict[str, Any]:
    """The costs are those of the last run, and the errors those of the first few."""
    import numpy as np

    from vtasim.graph.accuracy import MAX_SAMPLES
    from vtasim.graph.classes import class_count, labels_in, top_classes
    from vtasim.graph.input_files import joined
    from vtasim.graph.signature import Feed

    outputs: list[Array] = []
    predictions, matches, samples = [], [], list[Feed]()
    names = labels or labels_in(model.metadata)
    with model.open(device) as session:
        for batch in batches:
            feed, sources = batch.feed, batch.sources
            inference = session.run(feed)
            if len(samples) < MAX_SAMPLES:
                samples.append(feed)
            if results.verify:
                matches.append(model.verify(feed, inference))
            output = np.atleast_1d(inference.output)
            if results.out or class_count(output.shape):
                output = batch.without_filler(output)
            if results.out:
                outputs.append(output.astype(np.float32))
            if (classes := class_count(output.shape)) and len(output) == len(sources):
                if labels and len(labels) != classes:  # One more in front would shift them all.
                    raise VtaError(
                        f"{results.labels} has {len(labels):,} labels, and the model "
                        f"{classes:,} classes; write one for each class"
                    )
                for source, scores in zip(sources, output, strict=True):
                    top = top_classes(scores, names, results.top, model.metadata)
                    predictions.append({"input": source, "top": [*map(dataclasses.asdict, top)]})
    if results.out:
        with replacing(results.out) as file:
            np.save(file, joined(outputs))
    return {
        **describe_costs(inference),
        "outputs": {name: array.shape for name, array in inference.outputs.items()},
        "predictions": predictions,
        **describe_accuracy(model.accuracy(samples) if model.has_floats else None),
        "correct": all(matches) if results.verify else None,
    }
