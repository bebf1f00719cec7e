"""The two timing profiles' parameters, and the file that holds a board's."""

import dataclasses
import json
import os
import re
from dataclasses import dataclass
from typing import ClassVar

from vtasim.errors import ConfigError, FileError
from vtasim.files import NOT_UTF8, read_bytes, write_text

FORMAT = "vta-timing-1"
BUS_WIDTHS = (64, 128, 256, 512)
MAX_LATENCY = 1_000_000
MAX_PYNQ_PARAMETER = 1e9
DIGEST_DIGITS = 12
#: The PYNQ-Z1's clock, by which cycles become time where no board says otherwise.
USUAL_CLOCK_HZ = 100e6


@dataclass(frozen=True)
class RtlTiming:
    """Our RTL with tsim's memory: `latency` in cycles, `bandwidth` in bytes a cycle each way."""

    #: Rises whenever a release changes the RTL's cycles, so that logs keep old and new apart.
    revision: ClassVar[int] = 2

    latency: int = 20
    bus_bits: int = 64
    bandwidth: int | None = None
    #: The hash of the sources, if a user has edited them. The model does not know such an edit.
    sources: str = dataclasses.field(default="", kw_only=True)

    def __post_init__(self) -> None:
        if self.bus_bits not in BUS_WIDTHS:
            raise ConfigError(f"the bus cannot be {self.bus_bits} bits; use one of {BUS_WIDTHS}")
        if self.latency not in range(1, MAX_LATENCY + 1):
            raise ConfigError(f"latency is {self.latency}; use 1 to {MAX_LATENCY:,} cycles")
        if self.bandwidth is not None and self.bandwidth not in range(1, 1 << 16):
            raise ConfigError(f"bandwidth is {self.bandwidth}; use 1 to 65,535 bytes a cycle")
        if self.sources != "" and not re.fullmatch("[0-9a-f]{8,64}", str(self.sources)):
            raise ConfigError(f"sources is {str(self.sources)[:64]!r}, which is no hash of RTL")

    @property
    def name(self) -> str:
        return "rtl"


@dataclass(frozen=True)
class PynqTiming:
    """The published bitstream on a board under our driver, in cycles.

    The defaults are those of `vtasim calibrate --tvm` on TopHub's times.
    """

    #: Rises whenever a release changes the model or these defaults.
    revision: ClassVar[int] = 2

    #: One ALU step. The HLS source starts one every second cycle.
    alu_step: float = 2.0
    #: The wait for the first data of each row of a LOAD.
    read_row: float = 43.6
    #: 64 bits of a LOAD from DRAM.
    read_beat: float = 1.0
    #: 64 bits of a LOAD that repeats a recent one, and so finds its data in the L2 cache.
    cached_beat: float = 1.0
    #: The least for 64 bits into a scratchpad that is split into banks, as for 16x16 weights.
    banked_beat: float = 2.15
    #: The wait at the end of each row of a STORE.
    write_row: float = 8.36
    #: 64 bits of a STORE.
    write_beat: float = 1.96
    #: A LOAD and a STORE at the same time each take `1 + contention` times as long.
    contention: float = 1.1
    #: The host's time to start a program and see it end. For our driver, an estimate: a register
    #: write and a read, at about 30 microseconds each from Python.
    launch: float = 6000.0
    #: The host's time for each instruction. Our driver uploads them before it starts the clock.
    host_instruction: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            numeric = isinstance(value, int | float) and not isinstance(value, bool)
            if not (numeric and 0 <= value <= MAX_PYNQ_PARAMETER):
                raise ConfigError(f"{name} is {value!r}; use a number from 0 to a billion")

    @property
    def name(self) -> str:
        return "pynq"

    @property
    def bus_bits(self) -> int:
        return 64


#: "rtl", "pynq", the path of a file from `vtasim calibrate`, or the parameters themselves.
Timing = str | os.PathLike[str] | RtlTiming | PynqTiming

_KEYS = ("format", "parameters", "fit")
_NAMED: dict[str, RtlTiming | PynqTiming] = {"rtl": RtlTiming(), "pynq": PynqTiming()}


def load_timing(timing: Timing) -> RtlTiming | PynqTiming:
    """The parameters that a name or a file stands for."""
    if isinstance(timing, RtlTiming | PynqTiming):
        return timing
    if isinstance(timing, str) and timing.lower() in _NAMED:
        return _NAMED[timing.lower()]
    if not os.path.exists(timing):
        raise ConfigError(
            f"there is no timing {str(timing)!r}; use rtl, pynq or a file from `vtasim calibrate`"
        )
    try:
        return _from_json(read_bytes(timing))
    except ConfigError as error:
        raise FileError(f"{timing}: {error}") from None


def _from_json(text: bytes) -> PynqTiming:
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise ConfigError(NOT_UTF8) from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"not valid JSON: {error}") from None
    if not isinstance(document, dict) or "format" not in document:
        raise ConfigError("not a timing file; make one with `vtasim calibrate --out FILE`")
    if document["format"] != FORMAT:
        raise ConfigError(
            f"its format is {document['format']!r} and this version reads {FORMAT}; "
            "upgrade vtasim, or calibrate again"
        )
    known = [field.name for field in dataclasses.fields(PynqTiming)]
    for key in document:
        if key not in _KEYS:
            hint = 'move it into "parameters"' if key in known else f"use only {', '.join(_KEYS)}"
            raise ConfigError(f"unknown key {key[:64]!r}; {hint}")
    given = document.get("parameters")
    if not isinstance(given, dict) or set(given) != set(known):
        raise ConfigError(f'"parameters" must hold exactly {", ".join(known)}')
    return PynqTiming(**given)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    values = dict(pairs)
    for key, value in pairs:
        if values[key] is not value and values[key] != value:
            raise ConfigError(f"{key!r} is given twice with different values; keep one")
    return values


def save_timing(path: str | os.PathLike[str], timing: PynqTiming, about: object) -> None:
    document = {"format": FORMAT, "parameters": vars(timing), "fit": about}
    write_text(path, json.dumps(document, indent=2) + "\n")
