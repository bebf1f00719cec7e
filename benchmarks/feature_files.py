"""The files that `feature_calls.py` names. No goal is measured on any of them."""

import shutil
from pathlib import Path

import numpy as np
import onnx

from benchmarks import feature_calls, logs, models
from benchmarks.harness import ROOT
from benchmarks.versions import Version
from vtasim.compiler import Conv2D
from vtasim.graph.frontend.shapes.architectures import ARCHITECTURES, resnet
from vtasim.isa import Config, Image
from vtasim.timing import cycles

_CALIBRATION, _DATA = 4, 48  # samples
_CYCLES_IN_A_MILLISECOND = 1e5
#: A layer of some 100,000 instructions.
_LONG = [
    "--workload=height=20,width=20,in_filter=208,out_filter=208,hkernel=3,wkernel=3",
    "--schedule=tile_h=1,tile_w=1,tile_ci=2,tile_co=1",
]


def _tiny_cnn() -> onnx.ModelProto:
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        tiny (float[1, 3, 32, 32] image) => (float[1, 10] scores) {
            sums1 = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, w1)
            features1 = Relu(sums1)
            sums2 = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(features1, w2)
            features2 = Relu(sums2)
            flat = Flatten(features2)
            scores = MatMul(flat, w3)
        }""")
    random = np.random.default_rng(0)
    for name, shape in {"w1": (24, 3, 3, 3), "w2": (40, 24, 3, 3), "w3": (2560, 10)}.items():
        weights = 0.08 * random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def _write_networks(folder: Path) -> None:
    models.write_model("vit_tiny", ARCHITECTURES["vit_tiny"](), folder)
    cnns = {"tiny": (_tiny_cnn(), 10), "resnet34": (resnet((3, 4, 6, 3), False), 1000)}
    for name, (model, classes) in cnns.items():
        _, image = models.write_model(name, model, folder)
        samples = models.write_samples(image, _DATA + _CALIBRATION, folder / f"{name}-data")
        (folder / f"{name}-samples").mkdir()
        for sample in samples[:_CALIBRATION]:
            shutil.move(sample, folder / f"{name}-samples")
        np.save(folder / f"{name}-seed.npy", np.eye(1, classes, dtype=np.float32))


def _write_board_times(folder: Path) -> None:
    """Small layers, with the `pynq` profile's times and some noise."""
    random, lines = np.random.default_rng(0), ["program,board_ms"]
    counts = [values["rows"] for values in feature_calls.TIMES.values()]
    for number in range(max(counts)):
        side, inputs, outputs, taps = random.integers([6, 1, 1, 1], [30, 6, 6, 4]).tolist()
        sizes = {"height": side, "width": side, "in_filter": 16 * inputs}
        layer = Conv2D(**sizes, out_filter=16 * outputs, hkernel=taps, wkernel=taps)
        program = layer.compile(Config())
        Image(program).save(folder / f"layer{number}.npz")
        milliseconds = cycles(program, "pynq") / _CYCLES_IN_A_MILLISECOND * random.uniform(1, 1.05)
        lines.append(f"layer{number},{milliseconds}")
    for rows in counts:
        (folder / f"times{rows}.csv").write_text("\n".join(lines[: rows + 1]))


def write_shared(folder: Path) -> None:
    """Those that every version reads."""
    _write_networks(folder)
    _write_board_times(folder)
    shutil.copy(ROOT / "examples" / "matmul.py", folder)


def write_own(version: Version, folder: Path) -> None:
    """Those that are in the version's own formats. tsim is built too, if it has not been."""
    (small,) = feature_calls.SMALL_LAYER.values()
    layers = {"small": [f"--workload={small['workload']}", "--backend=tsim"], "long": _LONG}
    for name, flags in layers.items():
        version.command(folder, "bench", "conv2d", *flags, f"--save-program={name}.npz")
        version.command(folder, "disasm", f"{name}.npz", f"--out={name}.txt")
    for name in (values["name"] for values in feature_calls.CNNS.values()):
        version.command(folder, "infer", f"{name}.onnx", f"{name}.npy", f"--save={name}.vta")
    for length in (values["records"] for values in feature_calls.LOGS.values()):
        version.call(folder, logs.write_log, f"{length}.jsonl", length)
