"""The models that several benchmarks run, written into a folder with their inputs."""

import re
import runpy
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

from benchmarks.harness import SHARED
from vtasim.graph.frontend.shapes.architectures import ARCHITECTURES

#: It gives the four CNNs other random weights than the built-in ones.
REFERENCE = SHARED / "architectures.py"
TOKENS = 64
#: With half the weights' scratchpad of `plus`, it fits an XC7Z020.
ROWS_DESIGN = "1x16_i8w8a32_15_15_17_17+plus+rows"
_MINILM = "Xenova/all-MiniLM-L6-v2"
_HEAD, _HIDDEN, _INNER = 32, 384, 1536  # MiniLM's widths


def write_model(name: str, model: onnx.ModelProto, folder: Path) -> tuple[Path, Path]:
    """The model's path, and that of an input."""
    paths = folder / f"{name}.onnx", folder / f"{name}.npy"
    dims = model.graph.input[0].type.tensor_type.shape.dim
    dims[0].dim_value = 1
    onnx.save(onnx.shape_inference.infer_shapes(model), paths[0])
    np.save(paths[1], np.random.default_rng(0).standard_normal([d.dim_value for d in dims], "f"))
    return paths


def write_built_in(name: str, folder: Path) -> tuple[Path, Path]:
    return write_model(name, ARCHITECTURES[name](), folder)


def write_cnn(name: str, folder: Path) -> tuple[Path, Path]:
    write = runpy.run_path(str(REFERENCE))["write"] if REFERENCE.exists() else write_built_in
    return write(name, folder)


def write_samples(like: Path, count: int, folder: Path) -> list[Path]:
    """Noise of the same shape as that input, in a new folder."""
    folder.mkdir()
    random, shape = np.random.default_rng(1), np.load(like).shape
    paths = [folder / f"{number:04}.npy" for number in range(count)]
    for path in paths:
        np.save(path, random.standard_normal(shape, "f"))
    return paths


def minilm() -> Path:
    return Path(hf_hub_download(_MINILM, "onnx/model.onnx"))


def write_wide_minilm(folder: Path) -> Path:
    """MiniLM with every channel twice: BERT's widths, and four times the weights in each layer.

    It computes each of MiniLM's values twice, so it is as hard to quantise as a trained model.
    """
    model = onnx.load(minilm())
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        axes = [axis for axis, size in enumerate(values.shape) if size in (_HIDDEN, _INNER)]
        for axis in axes:
            values = values.repeat(2, axis)
        is_product = len(axes) == 2  # Its sums have twice the terms.
        tensor.CopyFrom(numpy_helper.from_array(values / 2 if is_product else values, tensor.name))
    for node in model.graph.node:
        if node.op_type == "Constant":
            value = numpy_helper.to_array(node.attribute[0].t)
            if value.item() in (_HEAD, _HIDDEN, float(np.sqrt(np.float32(_HEAD)))):
                node.attribute[0].t.CopyFrom(numpy_helper.from_array(value + value))
    model.graph.output[0].type.tensor_type.shape.dim[-1].dim_value *= 2
    onnx.save(model, folder / "wide_minilm.onnx")
    return folder / "wide_minilm.onnx"


def sentences() -> list[dict]:
    """From Python's own manual, as MiniLM's tokens."""
    lines = Path(hf_hub_download(_MINILM, "vocab.txt")).read_text("utf-8").split("\n")
    vocabulary = {piece: at for at, piece in enumerate(lines)}

    def pieces(word: str, mark: str = "") -> Iterator[int]:
        end = max(n for n in range(1, len(word) + 1) if mark + word[:n] in vocabulary)
        yield vocabulary[mark + word[:end]]
        if word[end:]:
            yield from pieces(word[end:], "##")

    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,]{40,300}\.", text)))
    feeds = []
    for sentence in np.random.default_rng(0).permutation(found)[:48]:
        words = re.findall(r"\w+|\S", sentence.lower())
        ids = [at for word in words for at in pieces(word)][: TOKENS - 2]
        tokens = np.zeros((1, TOKENS), np.int64)
        tokens[0, : len(ids) + 2] = vocabulary["[CLS]"], *ids, vocabulary["[SEP]"]
        mask = (tokens > 0).astype(np.int64)
        feeds.append({"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask})
    return feeds
