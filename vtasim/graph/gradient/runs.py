"""Around the runs of a gradient model: its seeds, its results over several runs, and pictures."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping

import numpy as np
from PIL import Image

from vtasim.files import PathLike, replacing
from vtasim.graph.classes import class_count
from vtasim.graph.errors import InputError, ModelError
from vtasim.graph.gradient.marks import GRADIENTS
from vtasim.graph.input_files import Batch, joined
from vtasim.graph.ir import Array, Shape

#: This share of a picture's pixels is darker than white, so that a few peaks do not hide the rest.
_BELOW_WHITE = 0.99


def gradient_names(metadata: Mapping[str, str]) -> dict[str, bool]:
    """What a model gives gradients for, and whether each is a weight."""
    try:
        return dict(json.loads(metadata[GRADIENTS]))
    except (KeyError, ValueError, TypeError, RecursionError):
        raise ModelError("the saved model gives no gradients; give the ONNX file instead") from None


def class_seed(shape: Shape, index: int | None) -> Array:
    """For the sum of one class of an output of this shape, or of all of it."""
    if index is None:
        return np.ones(shape, np.float32)
    axis = 1 if len(shape) > 3 or class_count(shape) else -1
    if not shape or not 0 <= index < shape[axis]:
        way_out = f"choose from 0 to {shape[axis] - 1}" if shape else "leave out --class"
        raise InputError(f"the first output, of {shape}, has no class {index}; {way_out}")
    seed = np.zeros(shape, np.float32)
    np.moveaxis(seed, axis, 0)[index] = 1
    return seed


def without_filler(seed: Array, batch: Batch) -> Array:
    """With zeros for the rows that only fill the batch, which must add nothing to a gradient."""
    if not batch.padded:
        return seed
    size = len(next(iter(batch.feed.values())))
    if seed.shape[:1] != (size,):
        raise InputError(
            f"the first output, of {seed.shape}, has no row for each of the model's batch of "
            f"{size}, so the batch cannot be filled out; give a multiple of {size} samples"
        )
    kept = seed.copy()
    kept[len(batch.sources) :] = 0
    return kept


class Totals:
    """Over all runs: the sum of each weight's gradients, and the others along their first axis."""

    def __init__(self, is_weight: Mapping[str, bool]) -> None:
        self._is_weight = is_weight
        self._parts: dict[str, list[Array]] = {name: [] for name in is_weight}

    def add(self, outputs: Mapping[str, Array], batch: Batch) -> None:
        for (name, parts), gradient in zip(self._parts.items(), outputs.values(), strict=False):
            if self._is_weight[name]:
                parts[:] = [sum(parts, gradient)]
            elif batch.padded and gradient.shape[:1] == next(iter(batch.feed.values())).shape[:1]:
                parts.append(gradient[: len(batch.sources)])
            else:
                parts.append(gradient)

    def arrays(self) -> dict[str, Array]:
        return {
            name: joined([*map(np.atleast_1d, parts)]) if len(parts) > 1 else np.asarray(parts[0])
            for name, parts in self._parts.items()
        }


def write_gradients(path: PathLike, gradients: Mapping[str, Array]) -> None:
    """As a `.npz`. NumPy's own writer would take a tensor named `file` for its argument."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, gradient in gradients.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, gradient, allow_pickle=False)


def write_saliency(path: PathLike, gradient: Array, channels_last: bool) -> None:
    """A grey PNG of each pixel's largest magnitude, with the samples side by side."""
    sizes = np.nan_to_num(np.abs(gradient).max(3 if channels_last else 1))
    maps = [one / (np.quantile(one, _BELOW_WHITE) or one.max() or 1) for one in sizes]
    with replacing(path) as file:
        Image.fromarray(np.rint(255 * np.hstack(maps).clip(0, 1)).astype(np.uint8)).save(
            file, "PNG"
        )
