"""The headline goals: beside onnxruntime, beside the last release, and on two cores.

`uv run python -m benchmarks.goals [NAME...]` measures some of them, by their names in `GOALS`.
"""

import json
import logging
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from benchmarks import goal_calls, models
from benchmarks.harness import Failure, Figure, Row, duration, report
from benchmarks.versions import CHECKOUT, Failed, children_seconds, on_cores, release
from vtasim.fsim import kernels

_ROUNDS = 3
_SENTENCES = 8
_MANY_INPUTS = 600


def _ratio(what: str, ours: float, theirs: float, **target: float) -> Figure:
    times = {"its time": duration(ours), "the other's": duration(theirs)}
    return Figure(what, ours / theirs, "x", beside=times, **target)


def _beside_onnxruntime(what: str, folder: Path, goal: float, was: float, *case: object) -> Figure:
    """The goal is for a CPU with VNNI, on which the release's ratio `was` so much.

    On another CPU, the goal is to shrink the release's ratio there by the same factor.
    """
    with on_cores(1):
        if "avx512vnni" not in kernels():
            ours, theirs = release().call(folder, goal_calls.warm_seconds, *case)
            goal *= ours / theirs / was
        return _ratio(what, *CHECKOUT.call(folder, goal_calls.warm_seconds, *case), at_most=goal)


def _write_sentences(folder: Path) -> Path:
    feeds, samples = models.sentences()[:_SENTENCES], folder / "samples.npz"
    np.savez(samples, **{name: [feed[name] for feed in feeds] for name in feeds[0]})
    return samples


def encoder_with_rows(folder: Path, precision: str, goal: float) -> Figure:
    path = models.minilm()
    case = path, path, _write_sentences(folder), precision, models.ROWS_DESIGN
    with on_cores(1):
        times = CHECKOUT.call(folder, goal_calls.warm_seconds, *case)
    what = f"MiniLM with `rows` at `{precision}`, over onnxruntime's floats"
    return _ratio(what, *times, at_most=goal)


def encoder(folder: Path, wide: bool, goal: float, was: float) -> Figure:
    path = models.write_wide_minilm(folder) if wide else models.minilm()
    samples = _write_sentences(folder)
    name = "an encoder four times its size" if wide else "MiniLM"
    what = f"{name} at `auto`, over onnxruntime's floats"
    return _beside_onnxruntime(what, folder, goal, was, path, path, samples, "auto")


def cnn(folder: Path, name: str, title: str, goal: float, was: float) -> Figure:
    path, image = models.write_cnn(name, folder)
    feed = {onnx.load(path).graph.input[0].name: np.load(image)}
    rival, samples = folder / "int8.onnx", folder / "samples.npz"
    np.savez(samples, **{name: [value] for name, value in feed.items()})

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(path, rival, Reader(), per_channel=True, activation_type=unsigned)
    what = f"{title}, over onnxruntime int8"
    return _beside_onnxruntime(what, folder, goal, was, path, rival, samples, "fast")


def _beside_release(what: str, goal: float, seconds, rounds: int = _ROUNDS) -> Figure:
    """`seconds(version)` gives a time, or several whose median counts. The versions take turns."""
    versions = CHECKOUT, release()
    with on_cores(1):
        times = [[np.atleast_1d(seconds(version)) for version in versions] for _ in range(rounds)]
    ours, theirs = np.median(np.min(times, axis=0), axis=1)
    return _ratio(f"{what}, over the release", ours, theirs, at_most=goal)


def first_run(folder: Path) -> Figure:
    call = folder, goal_calls.first_run_seconds, *models.write_cnn("resnet50", folder)
    return _beside_release("ResNet-50's first run", 1, lambda v: v.call(*call), rounds=1)


def sweep(folder: Path) -> Figure:
    def seconds(version) -> float:
        start = children_seconds()
        words = "sweep", "resnet18", "--no-resume", "--workers=1", "--json"
        output = version.command(folder, *words)
        return (children_seconds() - start) / len(json.loads(output))

    return _beside_release("a design of `sweep resnet18`", 1 / 3, seconds, rounds=2)


def compiling(folder: Path, shipped: bool) -> Figure:
    what = "compiling a layer" + ("" if shipped else " with its schedule to choose")
    return _beside_release(what, 0.5, lambda v: v.call(folder, goal_calls.compile_seconds, shipped))


def on_resnet50(folder: Path, command: str, goal: float, rounds: int) -> Figure:
    words = command, *models.write_cnn("resnet50", folder)
    what = f"`{command}` on ResNet-50's ONNX file"
    return _beside_release(
        what, goal, lambda v: v.seconds(folder, *words, clock=children_seconds), rounds
    )


def many_inputs(folder: Path) -> Figure:
    path, image = models.write_cnn("resnet50", folder)
    inputs = models.write_samples(image, _MANY_INPUTS, folder / "inputs")
    CHECKOUT.command(folder, "infer", path, *inputs[:4], "--precision=fast", "--save=model.vta")

    def seconds(cores: int) -> float:
        with on_cores(cores):
            return CHECKOUT.seconds(folder, "infer", "model.vta", *inputs)

    what = f"`infer` with {_MANY_INPUTS} inputs on one core, over two cores"
    return _ratio(what, seconds(1), seconds(2), at_least=1.7)


GOALS = {
    "minilm": partial(encoder, wide=False, goal=1.5, was=2.8),
    "wide_minilm": partial(encoder, wide=True, goal=1, was=2.8),
    "minilm_rows": partial(encoder_with_rows, precision="fast", goal=1),
    "minilm_rows_auto": partial(encoder_with_rows, precision="auto", goal=1),
    "resnet18": partial(cnn, name="resnet18", title="ResNet-18", goal=1.1, was=1.26),
    "resnet50": partial(cnn, name="resnet50", title="ResNet-50", goal=1.15, was=1.46),
    "mobilenet_v2": partial(cnn, name="mobilenet_v2", title="MobileNetV2", goal=1.3, was=2.05),
    "yolov3_tiny": partial(cnn, name="yolov3_tiny", title="YOLOv3-tiny", goal=0.9, was=0.87),
    "first_run": first_run,
    "sweep": sweep,
    "compile": partial(compiling, shipped=True),
    "choose": partial(compiling, shipped=False),
    "infer": partial(on_resnet50, command="infer", goal=0.5, rounds=3),
    "gradient": partial(on_resnet50, command="gradient", goal=0.4, rounds=1),
    "many_inputs": many_inputs,
}


def measure(*names: str) -> list[Row]:
    if unknown := set(names) - set(GOALS):
        sys.exit(f"there is no goal {min(unknown)}; choose from {', '.join(GOALS)}")
    rows: list[Row] = []
    for name in names or GOALS:
        with tempfile.TemporaryDirectory() as folder:
            try:
                rows.append(GOALS[name](Path(folder)))
            except (Failed, OSError) as error:  # The second is what a download raises.
                print(f"{name} failed: {error}", file=sys.stderr)
                rows.append(Failure(f"`{name}`"))
    return rows


if __name__ == "__main__":
    report(measure(*sys.argv[1:]))
