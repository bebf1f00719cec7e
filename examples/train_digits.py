"""Trains a small CNN on scikit-learn's digits: with every product on VTA, and then in floats.

The model is differentiated and compiled once. Its weights are inputs, which the host updates.
"""

import argparse
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Column, Table
from sklearn.datasets import load_digits

from vtasim.fsim import Fsim
from vtasim.graph import Inference, compile_model, differentiate

Arrays = dict[str, NDArray[Any]]

BATCH, HELD_OUT, STEPS = 40, 400, 700
LEARNING_RATE, MOMENTUM = 0.05, 0.9
SHAPES = {
    "kernel1": (16, 1, 3, 3),
    "bias1": (16,),
    "kernel2": (32, 16, 3, 3),
    "bias2": (32,),
    "matrix": (10, 128),
    "bias3": (10,),
}
NETWORK = """
    <ir_version: 8, opset_import: ["": 17]>
    digits (float[batch, 1, 8, 8] images, int64[batch] labels)
        => (float loss, float[batch, 10] scores) {
        conv1 = Conv<pads = [1, 1, 1, 1]>(images, kernel1, bias1)
        relu1 = Relu(conv1)
        pool1 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(relu1)
        conv2 = Conv<pads = [1, 1, 1, 1]>(pool1, kernel2, bias2)
        relu2 = Relu(conv2)
        pool2 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(relu2)
        features = Flatten(pool2)
        scores = Gemm<transB = 1>(features, matrix, bias3)
        loss = SoftmaxCrossEntropyLoss(scores, labels)
    }"""


class Result(NamedTuple):
    """The loss at each step, the share of held-out digits that are right, and the CPU time."""

    losses: list[float]
    accuracy: float
    seconds: float


def first_weights(seed: int) -> Arrays:
    random, weights = np.random.default_rng(seed), {}
    for name, shape in SHAPES.items():
        spread = np.sqrt(2 / np.prod(shape[1:])) if len(shape) > 1 else 0
        weights[name] = random.normal(0, spread, shape).astype(np.float32)
    return weights


def network(weights: Arrays) -> onnx.ModelProto:
    model = onnx.parser.parse_model(NETWORK)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(weights[n], n) for n in weights)
    return model


def digits() -> tuple[NDArray[Any], NDArray[Any]]:
    """Shuffled, so that the first `HELD_OUT` are a fair sample."""
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    return (data.images[order, None] / 16).astype(np.float32), data.target[order]


def train(run: Callable[[Arrays], Mapping[str, Any]], steps: int, seed: int) -> Result:
    """Gradient descent with momentum, at a rate that falls to zero."""
    (images, labels), weights, start = digits(), first_weights(seed), time.process_time()
    random, losses = np.random.default_rng(seed), []
    velocities = {name: np.zeros_like(weight) for name, weight in weights.items()}

    def run_on(rows: NDArray[Any]) -> Mapping[str, Any]:
        return run({"images": images[rows], "labels": labels[rows], **weights, "seed": np.ones(())})

    for step in range(steps):
        outputs = run_on(random.choice(np.arange(HELD_OUT, len(images)), BATCH, replace=False))
        losses.append(float(outputs["loss"]))
        for name in weights:
            velocities[name] = MOMENTUM * velocities[name] + outputs[f"{name}.gradient"]
            weights[name] -= LEARNING_RATE * (1 - step / steps) * velocities[name]
    scores = [run_on(rows)["scores"] for rows in np.arange(HELD_OUT).reshape(-1, BATCH)]
    accuracy = np.mean(np.concatenate(scores).argmax(1) == labels[:HELD_OUT])
    return Result(losses, float(accuracy), time.process_time() - start)


def compare(steps: int = STEPS, seed: int = 0) -> tuple[Result, Result, Inference]:
    """The training on VTA, the same in onnxruntime, and what one step on VTA cost."""
    (images, labels), weights = digits(), first_weights(seed)
    backward = differentiate(network(weights), weights, dims={"batch": BATCH}, trainable=True)
    sample = {"images": images[-BATCH:], "labels": labels[-BATCH:], **weights, "seed": 1.0}
    model = compile_model(backward, [sample], precision="fast")
    with Fsim() as device, model.open(device) as session:
        on_vta = train(lambda feed: session.run(feed).outputs, steps, seed)
        return on_vta, train(model.float_outputs, steps, seed), session.run(sample)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0, help="of the first weights and the batches")
    arguments = parser.parse_args()
    if arguments.steps < 1 or arguments.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    on_vta, in_floats, step = compare(arguments.steps, arguments.seed)
    table = Table("layer", "precision", Column("cycles", justify="right"), box=None, pad_edge=False)
    for layer in step.layers:
        if layer.runs:
            table.add_row(layer.name, layer.precision, f"{layer.cycles:,}")
    Console(markup=False).print(table)
    print(f"a step of {BATCH} digits takes {step.cycles:,} cycles")
    for where, (losses, accuracy, seconds) in {"on VTA": on_vta, "in floats": in_floats}.items():
        print(
            f"{where}: the loss went from {losses[0]:.3f} to {losses[-1]:.3f} in {seconds:.1f} s "
            f"of CPU time, and {accuracy:.2%} of {HELD_OUT} held-out digits are right"
        )


if __name__ == "__main__":
    main()
