"""Four whole networks: their cycles, their error, and fsim's time beside onnxruntime's int8."""

import logging
import runpy
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization

from benchmarks.harness import Figure, report, shared
from vtasim.fsim import Fsim
from vtasim.graph import compile_model

#: The most cycles, error against float in percent, and time over onnxruntime's.
GOALS = {
    "resnet18": (8_900_000, 2.09, 1.4),
    "resnet50": (21_900_000, 1.98, 1.4),
    "mobilenet_v2": (5_350_000, 4.62, 2.5),
    "yolov3_tiny": (15_000_000, 6.82, 1.6),
}
_ROUNDS = 40


def int8_session(path: Path, image: np.ndarray) -> onnxruntime.InferenceSession:
    """The same network in per-channel QDQ form, on one thread."""

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": image}])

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


def figures(name: str, path: Path, image: np.ndarray) -> list[Figure]:
    most_cycles, most_error, most_ratio = GOALS[name]
    with warnings.catch_warnings(action="ignore"):
        model = compile_model(path, [image], precision="fast")
    theirs, floats = int8_session(path, image), model.float_outputs(image)
    with Fsim() as device, model.open(device) as session:
        inference = session.run(image)
        ours, int8 = best_times(lambda: session.run(image), lambda: theirs.run(None, {"x": image}))
    if not model.verify(image, inference):
        sys.exit(f"{name} differs from NumPy")
    errors = [
        np.linalg.norm(inference.outputs[n] - x) / np.linalg.norm(x) for n, x in floats.items()
    ]
    useful = sum(layer.utilisation * layer.cycles for layer in inference.layers if layer.cycles)
    return [
        Figure(name, inference.cycles, "cycles", at_most=most_cycles),
        Figure("... of which useful multiplies fill", 100 * useful / inference.cycles, "%"),
        Figure("... launches", inference.launches, at_most=1),
        Figure("... error against float", 100 * max(errors), "%", at_most=most_error),
        Figure("... a warm run on fsim", 1e3 * ours, "ms"),
        Figure("... over onnxruntime int8's time", ours / int8, "x", at_most=most_ratio),
    ]


def measure(*names: str) -> list[Figure]:
    write, found = runpy.run_path(str(shared("architectures.py")))["write"], []
    with tempfile.TemporaryDirectory() as folder:
        for name in names or GOALS:
            path, image = write(name, Path(folder))
            found += figures(name, path, np.load(image))
    return found


if __name__ == "__main__":
    report(measure(*sys.argv[1:]))
