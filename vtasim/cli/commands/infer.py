import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vtasim.cli.devices import Backend, DeviceOptions
from vtasim.cli.logs import note_look_up, read_logs
from vtasim.cli.networks import DimOption, describe_costs, parse_dims, print_report
from vtasim.cli.options import ConfigOption, JsonFlag, LogsOption, grouped_options, load_config
from vtasim.cli.output import note, print_json
from vtasim.errors import VtaError
from vtasim.files import replacing, require_writable

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from vtasim.graph import CompiledModel
    from vtasim.graph.input_files import Batch
    from vtasim.graph.ir import Array, Graph
    from vtasim.graph.pictures import Preprocessing
    from vtasim.isa import Device
    from vtasim.timing import Timing

_LARGE_ERROR = 1 / 3


@dataclass(frozen=True)
class CompileOptions:
    calibrate: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Quantise on these samples. [default: the inputs]"),
    ] = None
    dim: DimOption = None
    log: LogsOption = None
    config: ConfigOption = None
    mean: Annotated[
        str | None,
        typer.Option(metavar="R,G,B", help="Of pixels from 0 to 1. [default: the model's own]"),
    ] = None
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help="Divides them after.")] = None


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
) -> None:
    """Run a network, and show where each layer ran and what it cost."""
    from vtasim.graph.archive import is_archive
    from vtasim.graph.classes import read_labels
    from vtasim.graph.input_files import InputFiles

    paths = inputs or []
    require_writable(results.out, results.save, devices.waves)
    labels = read_labels(results.labels) if results.labels else []
    if is_archive(path):
        model, floats = _load(path, options), None
    else:
        model, floats = _compile(path, paths, options, devices)
    if not paths and (results.out or results.verify or not results.save):
        raise VtaError("there is nothing to run the model on; give pictures, .npy or .npz files")
    if results.save:
        model.save(results.save)
        note(f"the compiled model is {results.save}")
    report: dict[str, Any] = {"design": model.config.name, "layers": [], "cycles": None}
    if paths:
        batches = InputFiles(paths, _preprocessing(model.metadata, options)).batches(model.inputs)
        with devices.open(model.config) as device:
            report |= _run(model, floats, device, batches, labels, results)
    if results.as_json:
        print_json(report)
    elif paths:
        print_report(report)
    if (report.get("float_error") or 0) > _LARGE_ERROR:
        note(
            f"warning: an output is {report['float_error']:.0%} away from the float model's. "
            "Calibrate on samples like the inputs; if that does not help, int8 is too coarse for it"
        )
    if report.get("correct") is False:
        raise VtaError("the device's outputs differ from NumPy's; check it with `vtasim bench`")


def _preprocessing(metadata: "Mapping[str, str]", options: CompileOptions) -> "Preprocessing":
    from vtasim.graph.pictures import Preprocessing

    return Preprocessing.from_metadata({**metadata, **_picture_flags(options)})


def _picture_flags(options: CompileOptions) -> dict[str, str]:
    """As a model's metadata, so that a saved model remembers them."""
    flags = {}
    for name in ("mean", "std"):
        if (text := getattr(options, name)) is not None:
            try:
                flags[name] = json.dumps([float(number) for number in text.split(",")])
            except ValueError:
                raise VtaError(f"--{name} is {text!r}; give one number, or R,G,B") from None
    return flags


def _load(path: Path, options: CompileOptions) -> "CompiledModel":
    from vtasim.graph import CompiledModel

    for name in ("calibrate", "dim", "log"):
        if getattr(options, name):
            raise VtaError(f"--{name} cannot change a compiled model; give the ONNX file instead")
    model = CompiledModel.load(path)
    if options.config and load_config(options.config) != model.config:
        raise VtaError(f"{path} was compiled for {model.config.name}; give the ONNX file instead")
    return model


def _compile(
    path: Path, paths: list[Path], options: CompileOptions, devices: DeviceOptions
) -> tuple["CompiledModel", "Graph"]:
    """The model, and its float graph to compare with."""
    from vtasim.graph import compile_model
    from vtasim.graph.frontend.onnx_file import OnnxModel
    from vtasim.graph.input_files import InputFiles, files_in
    from vtasim.graph.signature import with_dims
    from vtasim.schedules.usage import records_in

    source, config, dims = OnnxModel(path), load_config(options.config), parse_dims(options.dim)
    logs = read_logs(options.log, options.config)
    source.metadata |= _picture_flags(options)
    preprocessing = _preprocessing(source.metadata, options)
    files = samples = InputFiles(paths, preprocessing)
    if options.calibrate:
        samples = InputFiles(files_in(options.calibrate), preprocessing, regroup=True)
    inputs = (files if paths else samples).bind(with_dims(source.inputs, dims))
    timing: Timing = devices.timing_parameters()
    if devices.is_remote or devices.backend == Backend.PYNQ:  # Only the device knows what it is.
        with devices.open(config) as device:
            timing = devices.timing_of(device)
    feeds = (batch.feed for batch in samples.batches(inputs))
    model = compile_model(source, feeds, config, dims=dims, timing=timing, records=records_in(logs))
    note_look_up(logs, model.operators, config, timing)
    return model, source.graph(model.inputs)


def _run(
    model: "CompiledModel",
    floats: "Graph | None",
    device: "Device",
    batches: "Iterable[Batch]",
    labels: list[str],
    results: ResultOptions,
) -> dict[str, Any]:
    """The costs are those of the last run, and the error that of the first."""
    import numpy as np

    from vtasim.graph.accuracy import float_error
    from vtasim.graph.classes import class_count, labels_in, top_classes

    outputs: list[Array] = []
    predictions, matches, error = [], [], None
    names = labels or labels_in(model.metadata)
    with model.open(device) as session:
        for feed, sources, padded in batches:
            inference = session.run(feed)
            if floats and error is None:
                error = float_error(floats, feed, inference.outputs)
            if results.verify:
                pairs = zip(inference.outputs.values(), model.reference(feed).values(), strict=True)
                matches += [np.array_equal(*pair, equal_nan=True) for pair in pairs]
            output = np.atleast_1d(inference.output)
            if padded and len(output) == model.inputs[0].shape[0]:
                output = output[: len(sources)]
            if results.out:
                outputs.append(output.astype(np.float32))
            if (classes := class_count(output.shape)) and len(output) == len(sources):
                if labels and len(labels) != classes:  # One more in front would shift them all.
                    raise VtaError(
                        f"{results.labels} has {len(labels):,} labels, and the model "
                        f"{classes:,} classes; write one for each class"
                    )
                for source, scores in zip(sources, output, strict=True):
                    top = top_classes(scores, names, results.top)
                    predictions.append({"input": source, "top": [*map(dataclasses.asdict, top)]})
    if results.out:
        with replacing(results.out) as file:
            np.save(file, np.concatenate(outputs))
    return {
        **describe_costs(inference),
        "outputs": {name: array.shape for name, array in inference.outputs.items()},
        "predictions": predictions,
        "float_error": error,
        "correct": all(matches) if results.verify else None,
    }
