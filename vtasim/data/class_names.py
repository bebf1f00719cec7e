"""Which of a model's classes each name in a data set means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from vtasim.data.classes import CLASS_NUMBER, numbering
from vtasim.errors import InputError

#: ImageNet's folders are named so, and its classes are in their sorted order.
_WORDNET_ID = "n[0-9]{8}"
_LONGEST_NUMBER = 20
_SPLITS = "train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval|calib(ration)?"
BY_ORDER = "the sorted order of their names"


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

    odd = next(name for name, classes in matches.items() if len(classes) != 1)
    cause = f"{odd!r} is not the name of exactly one class"
    numbers = {name: int(name) for name in given if re.fullmatch(CLASS_NUMBER, name)}
    are_imagenets = all(re.fullmatch(_WORDNET_ID, name) for name in given)
    if len(numbers) == len(given):
        if class_count is not None and max(numbers.values()) >= class_count:
            cause = f"{max(numbers.values())} is beyond the model's classes, 0 to {class_count - 1}"
        elif all(at in matches[name] for name, at in numbers.items() if matches[name]):
            return numbers, "their numbers"
    elif class_count not in (None, len(given)):
        cause += f", and there are {len(given):,} names for the model's {class_count:,} classes"
    elif all(re.fullmatch(_SPLITS, _key(name)) for name in given):
        cause = f"{odd!r} looks like a part of a data set, and not a class, so give that folder"
    elif not names and list(given) != sorted(given, key=_by_numbers):
        cause = "their names sort one way by letters and another by their numbers"
    elif not names or (are_imagenets and not any(matches.values())):
        return {name: at for at, name in enumerate(given)}, BY_ORDER
    else:
        cause += f", such as {names[0]!r}"
    raise InputError(
        f"cannot tell the classes in {where}: {cause}. List every class with --labels FILE, "
        "name them by their numbers, or give --no-accuracy"
    )


def _by_numbers(name: str) -> str:
    """A key by which `class_2` comes before `class_10`."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(_LONGEST_NUMBER), name)


def _key(name: str) -> str:
    composed = unicodedata.normalize("NFKC", name)  # A Mac stores a folder's accents apart.
    return " ".join(re.split(r"[\s_-]+", composed.casefold())).strip()


def _index(names: Sequence[str]) -> dict[str, set[int]]:
    """The classes by name, then by the parts of a name like `n01440764 tench, Tinca tinca`."""
    whole: dict[str, set[int]] = defaultdict(set)
    parts: dict[str, set[int]] = defaultdict(set)
    numbered = numbering(names)
    for at, name in enumerate(names):
        whole[_key(name)].add(at)
        for piece in numbered[at] if numbered else [name]:
            for part in filter(None, re.split(rf",|\b({_WORDNET_ID})\b:?", piece)):
                parts[_key(part)].add(at)
    return {**parts, **whole}
