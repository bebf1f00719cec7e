"""Dataclasses as groups of flags."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def grouped_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter whose type is a dataclass into one flag for each of its fields."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name], eval_str=True).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def flattened(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        command(**values)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    flattened.__dict__["__signature__"] = signature
    flattened.__annotations__ = {p.name: p.annotation for p in parameters}
    return flattened
