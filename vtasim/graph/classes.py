"""Reading a classifier's output."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vtasim.errors import FileError
from vtasim.files import PathLike, read_text
from vtasim.graph.ends import ScoreMeaning
from vtasim.graph.ir import Array
from vtasim.graph.metadata import Entries

MAX_LABELS_BYTES = 1 << 26
#: Scores that add up to one, to within this, are probabilities already.
_SUM_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Guess:
    index: int
    label: str | None
    probability: float


def read_labels(path: PathLike) -> list[str]:
    """One to a line, or in the order of their numbers if all have one. Blank lines do not count."""
    lines = (" ".join(line.split()) for line in read_text(path, MAX_LABELS_BYTES).split("\n"))
    labels = [line for line in lines if line]
    if not labels:
        raise FileError(f"{path} has no labels; write one for each class, one to a line")
    numbered = {found[1]: line for line in labels if (found := re.match(r"(\d+)[ :;,.]", line))}
    ordered = _in_order(numbered)
    return ordered if len(ordered) == len(labels) else labels


def _in_order(numbered: Mapping[Any, object]) -> list[str]:
    """Empty unless the keys count from 0."""
    names = {str(number): str(name) for number, name in numbered.items()}
    numbers = [str(at) for at in range(len(names))]
    return [names[number] for number in numbers] if names.keys() == set(numbers) else []


def labels_in(metadata: Mapping[str, str]) -> list[str]:
    """A list, a dictionary by number, or OpenVINO's words. The keys have other uses too."""
    entries = Entries(metadata)
    for key, value in entries.all("labels|names|class_names|id2label|model_info_labels"):
        if isinstance(value, list | tuple):
            return [str(label) for label in value]
        if isinstance(value, dict):
            return _in_order(value)
        if key == "model_info labels":
            return str(value).split()
    return []


def class_count(shape: tuple[int, ...]) -> int:
    """Zero unless the shape is of one score per class for each sample."""
    is_scores = len(shape) >= 2 and shape[1] > 1 and set(shape[2:]) <= {1}
    return shape[1] if is_scores else 0


def top_classes(
    scores: Array, labels: Sequence[str], count: int, metadata: Mapping[str, str]
) -> list[Guess]:
    """`metadata` is the model's, which says what its scores mean."""
    values = probabilities(scores, metadata)
    if not np.isfinite(values).all():
        return []
    best = np.argsort(-scores.astype(np.float64).ravel(), kind="stable")[:count].tolist()
    return [Guess(at, labels[at] if at < len(labels) else None, float(values[at])) for at in best]


def probabilities(scores: Array, metadata: Mapping[str, str]) -> Array:
    """Of one sample's classes. Scores that are not probabilities already go through softmax."""
    meaning = ScoreMeaning.from_metadata(metadata)
    values = (scores.astype(np.float64).ravel() - meaning.zero_point) * meaning.scale
    if meaning.are_probabilities:
        return np.clip(values, 0, 1)
    with np.errstate(all="ignore"):
        if len(values) == 1:  # A lone score stands against a score of zero.
            return np.asarray(1 / (1 + np.exp(-values)))
        if values.min() >= 0 and abs(values.sum() - 1) <= _SUM_TOLERANCE:
            return values
        values = np.exp(values - values.max())  # A class that is masked out has minus infinity.
        return np.asarray(values / values.sum())
