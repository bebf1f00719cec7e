"""Which of a model's classes each name in a data set means."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from vtasim.graph.errors import InputError


def classes_named(
    given: Sequence[str], class_count: int | None, names: Sequence[str], where: object
) -> tuple[dict[str, int], str]:
    """The class of each of the `given` names, which are sorted, and how that was decided.

    `names` are the model's own, if it has any. With no `class_count`, any count will do.
    """
    index = _index(names)
    matches = {name: index.get(_key(name), set()) for name in given}
    if all(len(classes) == 1 for classes in matches.values()):
        return {name: min(classes) for name, classes in matches.items()}, "their names"

    numbers = {name: int(name) for name in given if re.fullmatch("[0-9]{1,9}", name)}
    if len(numbers) == len(given):
        if class_count is None or max(numbers.values()) < class_count:
            return numbers, "their numbers"
        cause = f"{max(numbers.values())} is beyond the model's classes, 0 to {class_count - 1}"
    elif class_count not in (None, len(given)):
        odd = next(name for name, classes in matches.items() if len(classes) != 1)
        cause = (
            f"{odd!r} is not the name of exactly one class, and there are {len(given):,} names "
            f"for the model's {class_count:,} classes"
        )
    else:
        clashes = (
            name for at, name in enumerate(given) if matches[name] and at not in matches[name]
        )
        if (clash := next(clashes, None)) is None:
            return {name: at for at, name in enumerate(given)}, "the sorted order of their names"
        odd = next(name for name, classes in matches.items() if len(classes) != 1)
        cause = f"{odd!r} is not the name of exactly one class, and {clash!r} is out of order"
    raise InputError(
        f"cannot tell the classes in {where}: {cause}. List every class with --labels FILE, "
        "name them by their numbers, or give --no-accuracy"
    )


def _key(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", name.casefold())).strip()


def _index(names: Sequence[str]) -> dict[str, set[int]]:
    """The classes by name, then by the parts of a name like `n01440764 tench, Tinca tinca`."""
    whole: dict[str, set[int]] = defaultdict(set)
    parts: dict[str, set[int]] = defaultdict(set)
    for at, name in enumerate(names):
        whole[_key(name)].add(at)
        for part in re.split(r",|(?<=^n[0-9]{8})\s", name):
            parts[_key(part)].add(at)
    return {**parts, **whole}
