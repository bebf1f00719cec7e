"""A schedule: the choices that change a program's speed and never its result."""

from __future__ import annotations

import dataclasses
import numbers
import re
from dataclasses import dataclass

from vtasim.compiler.errors import ScheduleError
from vtasim.compiler.settings import check_settings, format_settings, parse_settings, setting

MAX_TILE = 1 << 20
#: The most threads on an axis, and the most buffers for a tile.
MAX_BUFFERS = 8
KNOB_NAME = re.compile(r"[a-z][a-z0-9_]*")
#: The text of the one schedule of a kernel without knobs.
_NO_KNOBS = "fixed"


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """TVM's seven knobs, then ours. docs/compiler.md says what each does.

    Tiles are inner extents, in blocks for batch and channels. They need not divide their axis,
    and one that is longer than its axis is cut down to it.
    """

    tile_b: int = setting(1, MAX_TILE, 1)
    tile_h: int = setting(1, MAX_TILE, 1)
    tile_w: int = setting(1, MAX_TILE, 1)
    tile_ci: int = setting(1, MAX_TILE, 1)
    tile_co: int = setting(1, MAX_TILE, 1)
    oc_nthread: int = setting(1, MAX_BUFFERS, 1)
    h_nthread: int = setting(1, MAX_BUFFERS, 1)
    load_buffers: int = setting(1, MAX_BUFFERS, 1)
    acc_buffers: int = setting(1, MAX_BUFFERS, 1)
    co_outer: int = setting(0, 1, 0)
    keep_inp: int = setting(0, 1, 0)
    keep_wgt: int = setting(0, 1, 0)
    gather_w: int = setting(0, 1, 0)

    def __post_init__(self) -> None:
        check_settings(self, ScheduleError)

    @classmethod
    def parse(cls, text: str) -> Schedule:
        """From `tile_h=7,tile_w=7,...`. Knobs that are left out keep their defaults."""
        values = parse_settings(text, KNOBS, ScheduleError)
        if not values:
            raise ScheduleError("the schedule is empty; give knobs such as tile_h=7,tile_w=7")
        return cls(**values)

    def __str__(self) -> str:
        values = {name: getattr(self, name) for name in KNOBS}
        return format_settings({k: v for k, v in values.items() if k in TVM_KNOBS or v != KNOBS[k]})


#: Every knob, with its default.
KNOBS: dict[str, int] = dataclasses.asdict(Schedule())
TVM_KNOBS = tuple(KNOBS)[:7]


class Knobs(Schedule):
    """The schedule of a kernel that declares its own knobs. `vars` gives them by name."""

    def __init__(self, /, **values: int) -> None:
        for name, value in values.items():
            if not isinstance(value, numbers.Integral):
                raise ScheduleError(f"{name} is {value!r}; use a whole number")
            vars(self)[name] = int(value)

    @classmethod
    def parse(cls, text: str) -> Knobs:
        """From `name=number,...`. The kernel checks the names and the values when it compiles."""
        if text.strip().lower() == _NO_KNOBS:
            return cls()
        values = parse_settings(text, re.findall(KNOB_NAME, text.lower()), ScheduleError)
        if not values:
            raise ScheduleError("the schedule is empty; give knobs as name=number")
        return cls(**values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Knobs) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __str__(self) -> str:
        return format_settings(vars(self)) or _NO_KNOBS

    def __repr__(self) -> str:
        return f"Knobs({', '.join(f'{name}={value}' for name, value in vars(self).items())})"
