"""A model's metadata, however its exporter spelled the keys and the values."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vtasim.errors import ModelError

Metadata = Mapping[str, str]

#: Keys under which an exporter keeps a whole dictionary of settings.
_GROUPS = re.compile(
    r"(image_|img_)?(pre_?process|process|normali[sz]|transform)\w*"
    r"|(pretrained|default|data)_(cfg|config)|img_norm_cfg|model_info|config|metadata"
)
_UNREADABLE = (ValueError, TypeError, SyntaxError, ArithmeticError, RecursionError, MemoryError)
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_Meaning = TypeVar("_Meaning")


def plain(name: str) -> str:
    """In lower case, with one `_` for whatever stands between its words."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def parsed(text: str) -> Any:
    """What it means as JSON or as Python, or else the text."""
    with contextlib.suppress(*_UNREADABLE):
        return json.loads(text)
    if text.lstrip().startswith(("{", "[", "(")):
        with contextlib.suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text.strip())
    return text


def numbers_in(value: object) -> tuple[float, ...] | None:
    """A number or a list of them, in any brackets, and with commas or spaces between."""
    words = re.findall(r"[^\s,;()\[\]'\"]+", re.sub(r"\b(array|tensor)\(", "(", str(value)))
    try:
        return tuple(float(Fraction(word) if "/" in word else word) for word in words) or None
    except _UNREADABLE:
        return None


class Entry(NamedTuple):
    #: As the model spells it.
    key: str
    value: Any

    def numbers(self) -> tuple[float, ...]:
        if (numbers := numbers_in(self.value)) is None:
            raise self.unreadable("numbers")
        return numbers

    def positive_number(self) -> float:
        number, *more = self.numbers()
        if more or not 0 < number < np.inf:
            raise self.unreadable("one number above 0")
        return number

    def choice(self, meanings: Mapping[str, _Meaning]) -> _Meaning:
        if (word := plain(str(self.value))) not in meanings:
            raise self.unreadable(f"one of {', '.join(meanings)}")
        return meanings[word]

    def is_true(self) -> bool:
        return self.choice(_TRUTHS)

    def unreadable(self, expected: str) -> ModelError:
        return ModelError(
            f"the model's metadata {self.key!r} is {str(self.value)[:60]!r}, and must be "
            f"{expected}; correct it, or give --mean, --std and --channels"
        )


def entries_in(metadata: Metadata, pattern: str) -> Iterator[Entry]:
    """Those that hold something and whose `plain` key matches, in a dictionary of settings too."""
    for key, text in metadata.items():
        is_wanted = re.fullmatch(pattern, plain(key)) or _GROUPS.fullmatch(plain(key))
        if is_wanted and not key.startswith("vtasim."):
            yield from _within(key, parsed(text), pattern)


def _within(key: str, value: Any, pattern: str) -> Iterator[Entry]:
    if re.fullmatch(pattern, plain(key)):
        if value not in (None, "", "None", [], ()):
            yield Entry(key, value)
    elif isinstance(value, dict) and _GROUPS.fullmatch(plain(key)):
        for inner, held in value.items():
            yield from _within(str(inner), held, pattern)
