"""What the benchmark, the tuner and the graph runner need of an operator."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from vtasim.compiler.errors import WorkloadError
from vtasim.compiler.schedule import Schedule
from vtasim.compiler.settings import defaults, format_settings, parse_settings
from vtasim.compiler.space import Rates, Space
from vtasim.isa import Config, Program

MAX_TENSOR_VALUES = 1 << 30
#: The buffer in which every operator's program leaves its result.
OUTPUT = "output"


@dataclass(frozen=True)
class Example:
    """Arrays for a program's input buffers, and what NumPy says its `output` buffer must hold."""

    inputs: Mapping[str, NDArray[Any]]
    expected: NDArray[np.int8]
    #: What any further outputs must hold, by name.
    others: Mapping[str, NDArray[np.int8]] = dataclasses.field(default_factory=dict)

    @property
    def outputs(self) -> dict[str, NDArray[np.int8]]:
        """What every output must hold, by name."""
        return {OUTPUT: self.expected, **self.others}


class Operator(ABC):
    """A frozen dataclass of settings that describes a computation.

    Its text is those settings, and `parse(str(op))` equals `op`.
    """

    #: The name that logs know it by.
    kind: ClassVar[str]
    #: What its schedules are, and what parses their text.
    schedule_type: ClassVar[type[Schedule]] = Schedule
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    @classmethod
    def parse(cls, text: str, amended: str = "") -> Self:
        """Settings in `amended` replace those in `text`."""
        names = cls._setting_names()
        values = parse_settings(text, names, WorkloadError)
        values |= parse_settings(amended, names, WorkloadError)
        required = (f.name for f in dataclasses.fields(cls) if f.default is dataclasses.MISSING)
        if missing := [name for name in required if name not in values]:
            raise WorkloadError(f"the workload needs {', '.join(missing)}; add each as name=N")
        return cls._from_settings(values)

    @classmethod
    def _setting_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def _from_settings(cls, values: dict[str, Any]) -> Self:
        return cls(**values)

    def _shown_settings(self) -> dict[str, Any]:
        """The settings in its text, which leaves out those that have their default."""
        usual = defaults(self)
        return {name: value for name in usual if (value := getattr(self, name)) != usual[name]}

    def __str__(self) -> str:
        return format_settings(self._shown_settings())

    @property
    @abstractmethod
    def operations(self) -> int:
        """Useful operations, counting a multiply and an add as two."""

    @property
    def _multiplies(self) -> int:
        """The useful products among those. A pool or a sum has none."""
        return self.operations // 2

    @abstractmethod
    def space(self, config: Config, rates: Rates | None = None) -> Space:
        """The schedules worth trying. Raises `ScheduleError` if none fits."""

    def default_schedule(self, config: Config, rates: Rates | None = None) -> Schedule:
        """The schedule that `compile` takes if it is given none."""
        return self.space(config, rates).best()

    def _shortlist(self, config: Config, rates: Rates, count: int) -> list[Schedule]:
        """At most `count` schedules that may be the best among other layers, likeliest first."""
        return [self.default_schedule(config, rates)]

    @abstractmethod
    def compile(self, config: Config, schedule: Schedule | None = None) -> Program:
        """A program with a buffer for each of `example().inputs`, and one named `output`."""

    @abstractmethod
    def example(self, config: Config, seed: int = 0) -> Example:
        """Seeded random inputs for which few outputs are clipped."""


def require_sizes(**shapes: tuple[int, ...]) -> None:
    """Raises `WorkloadError` if one of these named shapes has too many values for a tensor."""
    for name, shape in shapes.items():
        if math.prod(shape) > MAX_TENSOR_VALUES:
            raise WorkloadError(
                f"the {name} has {math.prod(shape):,} values; the limit is {MAX_TENSOR_VALUES:,}"
            )
