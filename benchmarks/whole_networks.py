"""Four whole networks: their cycles, their error, and fsim's time beside onnxruntime's int8."""

import logging
import runpy
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from benchmarks.harness import SHARED, Figure, report
from vtasim.check import check
from vtasim.fsim import Fsim, kernels
from vtasim.graph import CompiledModel, Inference, compile_model
from vtasim.graph.frontend.shapes.architectures import ARCHITECTURES
from vtasim.isa import Config
from vtasim.tsim import Tsim

#: The most cycles, error against float in percent, and time over onnxruntime's on a CPU with VNNI.
GOALS = {
    "resnet18": (8_900_000, 2.09, 1.4),
    "resnet50": (21_900_000, 1.98, 1.4),
    "mobilenet_v2": (5_350_000, 4.62, 2.5),
    "yolov3_tiny": (15_000_000, 6.82, 1.6),
}
_ROUNDS = 40
#: The goals for error are for the weights that this gives.
_REFERENCE = SHARED / "architectures.py"


def int8_session(path: Path, image: np.ndarray) -> onnxruntime.InferenceSession:
    """The same network in per-channel QDQ form, on one thread."""

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{onnx.load(path).graph.input[0].name: image}])

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    quantised = path.with_suffix(".int8.onnx")
    quantization.quantize_static(
        path, quantised, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(quantised, options)


def best_times(*actions) -> list[float]:
    """Taking turns, so that a busy machine slows each alike. Each is warmed just before."""
    times = np.empty((_ROUNDS, len(actions)))
    for row in times:
        for place, action in enumerate(actions):
            action()
            start = time.thread_time()
            action()
            row[place] = time.thread_time() - start
    return times.min(axis=0).tolist()


def compiled(path: Path, image: np.ndarray, config: Config) -> CompiledModel:
    with warnings.catch_warnings(action="ignore"):  # Random weights leave some channels far off.
        return compile_model(path, [image], config, precision="fast")


def error_percent(model: CompiledModel, image: np.ndarray) -> float:
    """Of the output that is furthest from float."""
    ours, floats = model.reference(image), model.float_outputs(image)
    return 100 * max(np.linalg.norm(ours[n] - x) / np.linalg.norm(x) for n, x in floats.items())


def on_rtl(model: CompiledModel, image: np.ndarray, target: str | None) -> Inference:
    """It ends the benchmark unless the run is exact, and its programs clean under `check`."""

    class Checking(Tsim):
        def run(self, program, regions):
            if findings := check(program, target=target).findings:
                sys.exit(str(findings[0]))
            return super().run(program, regions)

    with Checking(model.config) as device, model.open(device) as session:
        inference = session.run(image)
    if not model.verify(image, inference):
        sys.exit("tsim differs from NumPy")
    return inference


def figures(name: str, path: Path, image: np.ndarray) -> list[Figure]:
    most_cycles, most_error, most_ratio = GOALS[name]
    most_error = most_error if _REFERENCE.exists() else None
    most_ratio = most_ratio if "avx512vnni" in kernels() else None
    model, theirs = compiled(path, image, Config()), int8_session(path, image)
    feed = {model.inputs[0].name: image}
    with Fsim() as device, model.open(device) as session:
        if not model.verify(image, session.run(image)):
            sys.exit("fsim differs from NumPy")
        ours, int8 = best_times(lambda: session.run(image), lambda: theirs.run(None, feed))
    inference = on_rtl(model, image, "pynq")
    useful = sum(layer.utilisation * layer.cycles for layer in inference.layers if layer.cycles)
    return [
        Figure(f"{name} on tsim", inference.cycles, "cycles", at_most=most_cycles),
        Figure("... of which useful multiplies fill", 100 * useful / inference.cycles, "%"),
        Figure("... launches", inference.launches, at_most=1),
        Figure("... error against float", error_percent(model, image), "%", at_most=most_error),
        Figure("... a warm run on fsim", 1e3 * ours, "ms"),
        Figure("... over onnxruntime int8's time", ours / int8, "x", at_most=most_ratio),
    ]


def write_built_in(name: str, folder: Path) -> tuple[Path, Path]:
    """The model's path, and that of an input."""
    model, paths = ARCHITECTURES[name](), (folder / f"{name}.onnx", folder / f"{name}.npy")
    dims = model.graph.input[0].type.tensor_type.shape.dim
    dims[0].dim_value = 1
    onnx.save(onnx.shape_inference.infer_shapes(model), paths[0])
    np.save(paths[1], np.random.default_rng(0).standard_normal([d.dim_value for d in dims], "f"))
    return paths


def measure(*names: str, each=figures) -> list[Figure]:
    write = runpy.run_path(str(_REFERENCE))["write"] if _REFERENCE.exists() else write_built_in
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names or GOALS:
            path, image = write(name, Path(folder))
            found += each(name, path, np.load(image))
    return found


if __name__ == "__main__":
    report(measure(*sys.argv[1:]))
