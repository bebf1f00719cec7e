"""The `name=number,name=number` text of workloads and schedules."""

from __future__ import annotations

import dataclasses
import functools
import operator
import re
from collections.abc import Collection, Mapping
from typing import Any

from vtasim.compiler.errors import WorkloadError
from vtasim.errors import VtaError, did_you_mean

MAX_LIST = 256


def parse_settings(text: str, known: Collection[str], error: type[VtaError]) -> dict[str, Any]:
    """Spaces, letter case, and a wrapper such as `Conv2DWorkload(...)` make no difference.

    A list is written `1:2:3`.
    """
    wrapped = re.fullmatch(r"\s*\w*\s*\((.*)\)\s*", text, re.DOTALL)
    body = re.sub(r"\s*=\s*", "=", (wrapped[1] if wrapped else text).lower())
    values: dict[str, Any] = {}
    for item in re.findall(r"[^\s,;]+", body):
        name, _, value = item.partition("=")
        if name not in known:
            hint = did_you_mean(name, known) or f"use {', '.join(known)}"
            raise error(f"unknown setting {name[:40]!r}; {hint}")
        if name in values:
            raise error(f"{name} is given twice; keep one")
        parts = {"true": "1", "false": "0"}.get(value, value).split(":")
        if not all(re.fullmatch(r"[+-]?\d{1,12}", part) for part in parts):
            raise error(f"{name} is {value[:40]!r}; write {name}=N with a whole number")
        values[name] = tuple(map(int, parts)) if len(parts) > 1 else int(parts[0])
    return values


def format_settings(values: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        return ":".join(map(str, value)) if isinstance(value, tuple) else str(value)

    return ",".join(f"{name}={text(value)}" for name, value in values.items())


def setting(
    low: int, high: int, default: Any = dataclasses.MISSING, *, like: str = "", many: bool = False
) -> Any:
    """A dataclass field that `check_settings` holds to whole numbers from `low` to `high`.

    With `like`, its default is the value of that earlier field. With `many`, it is a tuple.
    """
    metadata = {"range": (low, high), "like": like, "many": many}
    return dataclasses.field(default=None if like else default, metadata=metadata)


def defaults(instance: Any) -> dict[str, Any]:
    """What each field would be, had it been left out."""
    return {
        field.name: getattr(instance, like)
        if (like := field.metadata.get("like"))
        else field.default
        for field in dataclasses.fields(instance)
    }


def check_settings(instance: Any, error: type[VtaError] = WorkloadError) -> None:
    """Also turns NumPy's integers into Python's, which hash, print and multiply safely."""
    kind: Any = type(instance)
    for name, low, high, many, like in _ranges(kind):
        given = getattr(instance, name)
        if type(given) is int and low <= given <= high and not many:
            continue
        if given is None and like:
            given = getattr(instance, like)
        values = tuple(given) if many and isinstance(given, tuple | list) else (given,)
        if not 1 <= len(values) <= MAX_LIST:
            raise error(f"{name} has {len(values)} entries; give from 1 to {MAX_LIST}")
        if not all(hasattr(value, "__index__") and low <= value <= high for value in values):
            raise error(f"{name} is {given}; use a whole number from {low} to {high:,}")
        whole = tuple(int(operator.index(value)) for value in values)
        object.__setattr__(instance, name, whole if many else whole[0])


@functools.lru_cache(maxsize=256)
def _ranges(kind: Any) -> list[tuple[Any, ...]]:
    """The name, `low`, `high`, `many` and `like` of each `setting`."""
    ranged = ((f.name, f.metadata) for f in dataclasses.fields(kind) if "range" in f.metadata)
    return [(name, *about["range"], about["many"], about["like"]) for name, about in ranged]
