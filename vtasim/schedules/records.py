"""One measurement of one schedule, and its line in a log."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from vtasim import display
from vtasim.compiler import Operator, Schedule, ScheduleError
from vtasim.compiler.lang.fingerprint import fingerprint, is_built_in
from vtasim.compiler.registry import parse_operator, parse_schedule
from vtasim.errors import FileError, VtaError
from vtasim.isa import Config
from vtasim.isa.device import times_its_host

FORMAT_FAMILY = "vta-tuning-"
FORMAT = f"{FORMAT_FAMILY}3"
#: Earlier versions lack some keys, and read with their defaults.
_READABLE = (f"{FORMAT_FAMILY}1", f"{FORMAT_FAMILY}2", FORMAT)
#: The failure that rules a schedule out for good, whatever its other records say.
WRONG = "wrong output"
#: fsim gives the right output, and no device of the job did. Any success on one lifts it.
DOUBTED = "not right on the device"
#: The `backend` of a record that TVM measured, on a program from its own compiler.
AUTOTVM = "autotvm"
#: The `backend` of whatever is timed by the clock.
BOARD = "pynq"
#: The `timing` of a simulator that does not say what its cycles stand for.
UNSTATED = "unstated"
#: A float holds every whole number below this exactly.
_LARGEST_NUMBER = 1e15


class Objective(NamedTuple):
    """What a trial measures. Costs compare only within one."""

    backend: str
    timing: str
    #: 0 for times by the clock, which no revision of a profile changes.
    revision: int
    virtual: str = ""
    board: str = ""
    bitstream: str = ""

    def __str__(self) -> str:
        if self.backend in (BOARD, AUTOTVM):
            from vtasim.board.boards import board_text

            return board_text(self.board, self.virtual, self.bitstream)
        return f"{self.backend} ({self.timing}, revision {self.revision})"

    def compares_with(self, other: Objective) -> bool:
        """Simulators of one timing do, since the model gives the RTL's cycles."""
        same_clock = (self.backend in (BOARD, AUTOTVM)) == (other.backend in (BOARD, AUTOTVM))
        return same_clock and self._replace(backend=other.backend) == other


@dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    """Everything is kept as text, so that a log outlives changes to operators and knobs.

    `backend` is what ran the trial, and `timing` the hardware that it stands for, in that
    profile's `revision`. A board's time is in `seconds`, with `spread` its runs' range as a share
    of it. `board` is its kind, `bitstream` the SHA-256 of what it held, and `virtual` the fabric if
    it was simulated. `pool` is the tracker's key, and `body` a digest of the kernel's trace. A
    failed trial has neither cycles nor seconds: `failure` is the cause and `message` the details.
    `dram_bytes` is the program's traffic, and `joules` its estimated energy, at the shipped prices
    unless `costs` holds a digest of others. Not every record has them. `goal` is "energy" if the
    job that chose the trial sought that.
    """

    kind: str
    workload: str
    body: str | None = None
    design: str
    hw_ver: str
    timing: str
    revision: int = 1
    backend: str
    virtual: str | None = None
    board: str | None = None
    bitstream: str | None = None
    pool: str | None = None
    schedule: str
    cycles: int | None = None
    seconds: float | None = None
    spread: float | None = None
    # These follow from the rest, so a trial that is priced again is still the same trial.
    dram_bytes: int | None = dataclasses.field(default=None, compare=False)
    joules: float | None = dataclasses.field(default=None, compare=False)
    costs: str | None = dataclasses.field(default=None, compare=False)
    failure: str | None = None
    message: str | None = None
    tuner: str | None = None
    goal: str | None = None
    time: float | None = None

    @property
    def cost_text(self) -> str:
        """The cost with its unit, for people to read."""
        if self.seconds:
            return f"{self.seconds * 1e3:.3f} ms{' (virtual)' if self.virtual else ''}"
        return f"{self.cycles or 0:,} cycles"

    @property
    def energy_text(self) -> str:
        return "unknown" if self.joules is None else display.joules(self.joules)

    @property
    def cost(self) -> float:
        """The measured time: seconds on a board, else cycles. Infinite after a failure."""
        return math.inf if self.failure else self.seconds or self.cycles or math.inf

    @property
    def times_host(self) -> bool:
        """Whether a virtual board that follows no profile gave its time, which ranks nothing."""
        return times_its_host(self.virtual)

    @property
    def task(self) -> tuple[str, str, str, str]:
        """The layer and the design."""
        return self.kind, self.workload, self.design, self.hw_ver

    @property
    def objective(self) -> Objective:
        revision = 0 if self.backend in (BOARD, AUTOTVM) else self.revision
        hardware = (text or "" for text in (self.virtual, self.board, self.bitstream))
        # Nor does the fit that guided a job change a board's times.
        timing = self.timing.partition(":")[0] if self.backend == BOARD else self.timing
        return Objective(self.backend, timing, revision, *hardware)

    def to_json(self) -> str:
        values = {name: value for name in _TYPES if (value := getattr(self, name)) is not None}
        return json.dumps({"format": FORMAT, **values})

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Record:
        """Keys that this version does not know are ignored."""
        if "format" not in values:
            raise FileError("it is not a tuning record; give a log from `vtasim tune` or AutoTVM")
        if str(values["format"]).strip().lower() not in _READABLE:
            raise FileError(
                f"its format is {str(values['format'])[:40]!r} and this version reads "
                f"{', '.join(_READABLE)}; upgrade vtasim"
            )
        given = {
            name: _usual(name, value) if type(value) is str else _value(name, value)
            for name, value in values.items()
            if name in _TYPES and value is not None and value != ""
        }
        if not given.keys() >= _REQUIRED.keys():
            missing = (name for name in _REQUIRED if name not in given)
            raise FileError(f"the record lacks {', '.join(missing)}")
        record = cls(**given)
        if not record.failure and record.cost == math.inf:
            raise FileError("the record lacks cycles, seconds or a failure")
        return record


KEYS = ("format", *(field.name for field in dataclasses.fields(Record)))
_TYPES = {field.name: str(field.type).split()[0] for field in dataclasses.fields(Record)}
_REQUIRED = {f.name: f for f in dataclasses.fields(Record) if f.default is dataclasses.MISSING}
_NUMBERS: dict[str, Any] = {"int": int, "float": float}


def _value(name: str, value: Any) -> Any:
    """An editor's spaces and capitals, or a data frame's `5.0` for 5, make no difference."""
    kind = _TYPES[name]
    is_of_kind = type(value) is _NUMBERS.get(kind)
    if is_of_kind and 0 <= value < _LARGEST_NUMBER:
        return value
    if kind == "str" and isinstance(value, str):
        return value if name == "message" else sys.intern(value.strip().lower())
    if kind != "str":
        with contextlib.suppress(ValueError):
            number = float(str(value))
            if 0 <= number < _LARGEST_NUMBER and (kind == "float" or number.is_integer()):
                return number if kind == "float" else int(number)
    wanted = {"str": "text", "int": "a whole number from 0 up", "float": "a number from 0 up"}
    raise FileError(f"{name} is {str(value)[:40]!r}; it must be {wanted[kind]}")


#: Most of a log's texts are the same from line to line.
_usual = functools.lru_cache(maxsize=1024)(_value)


def records_of(records: Iterable[Record], operator: Operator, config: Config) -> list[Record]:
    """Those of this operator on this design."""
    design = config.name
    ours = (r for r in records if r.design == design and suits_encoding(r, config))
    return records_of_layer(ours, operator)


def is_current(record: Record, operator: Operator, config: Config) -> bool:
    """Whether it measured today's kernel. With no `body`, that is known only of a built-in."""
    if record.body is None:
        return is_built_in(operator)
    return record.body == fingerprint(operator, config)


def by_cost(record: Record) -> tuple[float, str]:
    """A key to sort by. Ties go by the text, so that the order of the trials plays no part."""
    return record.cost, record.schedule


def suits_encoding(record: Record, config: Config) -> bool:
    """TVM's logs do not say which encoding the board had, and its schedules suit both."""
    return record.hw_ver == config.hw_ver or record.backend == AUTOTVM


def records_of_layer(records: Iterable[Record], operator: Operator) -> list[Record]:
    """Those of this operator on any design, however their workload is spelled."""
    found = []
    same: dict[str, bool] = {}
    for record in records:
        if record.kind == operator.kind:
            same = same or {str(operator): True}
            if record.workload not in same:
                same[record.workload] = operator_of(record, operator) == operator
            if same[record.workload]:
                found.append(record)
    return found


# A record's text becomes an operator and a schedule in these two functions, and nowhere else.


def operator_of(record: Record, like: Operator | None = None) -> Operator | None:
    """None if it has a kind or a setting that this version lacks.

    `like` is an operator of the record's kind, which then need not be one that is built in.
    """
    try:
        if like:
            return _parsed(type(like), record.workload)
        return parse_operator(record.kind, record.workload)
    except VtaError:
        return None


@functools.lru_cache(maxsize=4096)
def _parsed(kind: type[Operator], workload: str) -> Operator:
    """Every layer's look-up goes through the same workloads."""
    return kind.parse(workload)


def schedule_of(record: Record) -> Schedule | None:
    """None if it has a knob that this version lacks."""
    try:
        return parse_schedule(record.kind, record.schedule)
    except ScheduleError:
        return None
