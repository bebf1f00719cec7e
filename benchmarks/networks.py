"""ResNet-18 from ONNX: agreement between backends, accuracy, cycles, and memory."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.harness import Figure, report
from benchmarks.memory import peak_megabytes
from examples import resnet18
from vtasim.data.pictures import Preprocessing, read_picture
from vtasim.data.scaling import IMAGENET
from vtasim.data.signature import Input
from vtasim.fsim import Fsim
from vtasim.graph import compile_model
from vtasim.tsim import Tsim

CROPS = 400
_IMAGE = Input("image", (1, 3, 224, 224), "float32")
_PREPROCESSING = Preprocessing(IMAGENET.mean, IMAGENET.std, crop=0.95)


def _accuracy(path: Path, session) -> list[Figure]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    floating = onnxruntime.InferenceSession(path, options)
    same, sure = [], []
    for crop in resnet18.crops(resnet18.TEST_PHOTOS, CROPS, seed=1):
        image = _PREPROCESSING.array(crop, _IMAGE)
        scores = floating.run(None, {"image": image})[0]
        same.append(scores.argmax() == session.run(image).output.argmax())
        sure.append(np.exp(scores - scores.max()).sum() < 2)
    return [
        Figure(
            f"ResNet-18's top class equals float's, on {sum(sure)} crops where that is over 50%",
            100 * np.mean(same, where=sure),
            "%",
            at_least=90,
        ),
        Figure(f"the same on all {CROPS} crops", 100 * np.mean(same), "%"),
    ]


def _on_rtl(model, image, on_fsim) -> list[Figure]:
    with Tsim() as device, model.open(device) as session:
        inference = session.run(image)
    expected = model.reference(image)["fc"]
    wrong = np.count_nonzero((inference.output != expected) | (on_fsim != expected))
    convolutions = [layer.cycles for layer in inference.layers if "Conv" in layer.operator]
    conversions = ("quantise+fold", "dequantise")
    hosted = [x for x in inference.layers if x.placement != "vta" and x.operator not in conversions]
    return [
        Figure("ResNet-18's outputs on which fsim, tsim and NumPy differ", wrong, at_most=0),
        Figure("its layers on the host", len(hosted), at_most=0),
        Figure("ResNet-18 on tsim", inference.cycles, "cycles", at_most=9_500_000),
        Figure("its convolutions after the first", sum(convolutions[1:]), "cycles", at_most=7.7e6),
    ]


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        resnet18.write(folder)
        path, cat, samples = folder / "resnet18.onnx", folder / "cat.jpg", folder / "calibration"
        image, *calibration = (
            _PREPROCESSING.array(read_picture(file), _IMAGE)
            for file in (cat, *sorted(samples.iterdir()))
        )
        model = compile_model(path, calibration)
        with Fsim() as device, model.open(device) as session:
            figures = [
                *_on_rtl(model, image, session.run(image).output),
                *_accuracy(path, session),
            ]
        peak = peak_megabytes("infer", path, cat, "--calibrate", samples)
    return [*figures, Figure("peak memory of vtasim infer on it", peak, "MB", at_most=1000)]


if __name__ == "__main__":
    report(measure())
