"""Reading a classifier's output."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vtasim.data.arrays import Array, Shape
from vtasim.data.ends import ScoreMeaning
from vtasim.data.metadata import Metadata, entries_in
from vtasim.errors import FileError
from vtasim.files import PathLike, read_text

MAX_LABELS_BYTES = 1 << 26
#: Scores that add up to one, to within this, are probabilities already.
_SUM_TOLERANCE = 1e-3
_LABEL_KEYS = "labels|names|classes|class_(names|labels|to_idx)|id2label|label2id|model_info_labels"
CLASS_NUMBER = "[0-9]{1,9}"
_NUMBERED = (
    f"(?P<number>{CLASS_NUMBER})[ :;,.]+(?P<name>.+)",
    f"(?P<name>.*[^ :;,]) ?[ :;,] ?(?P<number>{CLASS_NUMBER})",
)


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
    numbers = [number for number, _ in numbering(labels)]
    return _in_order(numbers, labels) if numbers else labels


def numbering(labels: Sequence[str]) -> list[tuple[str, str]]:
    """Each one's number and the rest of it. Empty unless they count from 0 or 1, in any order."""
    countings = [[*range(first, first + len(labels))] for first in (0, 1)]
    for pattern in _NUMBERED:
        found = (re.fullmatch(pattern, label) for label in labels)
        pairs = [(one["number"], one["name"]) for one in found if one]
        differ = len({name for _, name in pairs}) > 1  # `grade 2` and `grade 1` are just names.
        if differ and sorted(int(number) for number, _ in pairs) in countings:
            return pairs
    return []


def _in_order(numbers: Collection[object], names: Iterable[object]) -> list[str]:
    """Empty unless all the numbers are numbers."""
    if not all(re.fullmatch(CLASS_NUMBER, str(number)) for number in numbers):
        return []
    pairs = ((int(str(number)), str(name)) for number, name in zip(numbers, names, strict=True))
    return [name for _, name in sorted(pairs)]


def labels_in(metadata: Metadata) -> list[str]:
    """A list, a dictionary of numbers and names, or text. The keys have other uses too."""
    for key, value in entries_in(metadata, _LABEL_KEYS):
        if isinstance(value, list | tuple):
            return [str(label) for label in value]
        if isinstance(value, dict):
            return _in_order(value, value.values()) or _in_order(value.values(), value)
        if key == "model_info labels":
            return str(value).split()
        if isinstance(value, str):
            labels = value.strip().split("\n" if "\n" in value.strip() else ",")
            if len(labels) > 1:
                return [label.strip() for label in labels if label.strip()]
    return []


def class_count(shape: Shape) -> int:
    """Zero unless the shape is of one score per class for each sample."""
    is_scores = len(shape) >= 2 and shape[1] > 1 and set(shape[2:]) <= {1}
    return shape[1] if is_scores else 0


def top_classes(
    scores: Array, labels: Sequence[str], count: int, metadata: Metadata
) -> list[Guess]:
    """`metadata` is the model's, which says what its scores mean."""
    values = probabilities(scores, metadata)
    if not np.isfinite(values).all():
        return []
    best = np.argsort(-scores.astype(np.float64).ravel(), kind="stable")[:count].tolist()
    return [Guess(at, labels[at] if at < len(labels) else None, float(values[at])) for at in best]


def probabilities(scores: Array, metadata: Metadata) -> Array:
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
