"""Fitting a timing profile to the trials of a job on a board."""

from __future__ import annotations

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from vtasim.autotune.probes import PROBE
from vtasim.display import counted
from vtasim.errors import TuningError, VtaError
from vtasim.files import PathLike
from vtasim.isa import Program
from vtasim.schedules.rebuilding import rebuild
from vtasim.schedules.records import AUTOTVM, BOARD, Record
from vtasim.timing import PynqTiming, RtlTiming
from vtasim.timing.fitting import fit_profile
from vtasim.timing.parameters import USUAL_CLOCK_HZ, save_timing

#: One for each parameter.
MIN_TRIALS = 10
#: More trials than these, or more instructions, make a fit slower and hardly any better.
_MOST_TRIALS, _MOST_INSTRUCTIONS = 160, 200_000
#: Programs longer than this are fitted only if there are too few others.
_LONG_PROGRAM, _ENOUGH_TRIALS = 10_000, 40
#: A fit explains its board poorly beyond this error, or this share of outliers.
_POOR_ERROR, _POOR_OUTLIERS = 0.05, 0.15
_SPARE = "enough others were fitted"


@dataclass(frozen=True)
class BoardFit:
    """A profile, and how well it explains the `trials` that it was fitted to."""

    #: What `timing=` takes.
    timing: PynqTiming | RtlTiming
    #: The board, in words.
    board: str
    #: The standard deviation of each parameter of `pynq`, or None if it is `undetermined`.
    uncertainty: dict[str, float | None]
    #: Why records were not used, and how many for each reason.
    skipped: Counter[str]
    trials: tuple[Record, ...] = field(repr=False)
    #: Each trial's cycles: as measured, as fitted, and by a fit that saw no trial of its layer.
    measured: tuple[float, ...] = field(repr=False)
    fitted: tuple[float, ...] = field(repr=False)
    held_out: tuple[float, ...] = field(repr=False)
    #: Whether each trial lies so far from the rest that it was left out.
    outliers: tuple[bool, ...] = field(repr=False)

    @property
    def undetermined(self) -> list[str]:
        """The parameters that the trials leave open, which stay as near to `pynq`'s as they can."""
        return [name for name, spread in self.uncertainty.items() if spread is None]

    @property
    def layers(self) -> int:
        return len({record.task for record in self.trials})

    def errors(self) -> dict[str, float]:
        """Relative errors, without the outliers. Expect the held-out ones on other layers."""
        both = abs(np.divide([self.fitted, self.held_out], self.measured) - 1)
        fitted, held_out = both[:, np.logical_not(self.outliers)]
        return {
            "mean_error": float(fitted.mean()),
            "held_out_mean_error": float(held_out.mean()),
            "held_out_worst_error": float(held_out.max()),
        }

    @property
    def is_poor(self) -> bool:
        """Whether the profile explains the trials too badly to be relied on."""
        is_far = self.errors()["held_out_mean_error"] > _POOR_ERROR
        return is_far or sum(self.outliers) > _POOR_OUTLIERS * len(self.trials)

    def about(self) -> dict[str, object]:
        counts = {"trials": len(self.trials), "layers": self.layers, "outliers": sum(self.outliers)}
        return {"board": self.board, **counts, **self.errors(), "undetermined": self.undetermined}

    def save(self, path: PathLike) -> None:
        """Write the file that `timing=` and `--timing` take."""
        save_timing(path, self.timing, self.about())


def fit_board(
    records: Iterable[Record], *, board: int | None = None, mhz: float | None = None
) -> BoardFit:
    """Fit a timing profile to the trials that a board timed, as `vtasim calibrate` does.

    board: which to take, counting from 1, if the records are of several boards or bitstreams.
    mhz: the clock of the board's VTA. It may be left out for a PYNQ-Z1 or a virtual board.

    A board with our RTL counts its cycles, and the `rtl` profile's memory is fitted to those.
    """
    skipped = Counter[str]()
    timed = _of_one_board(_timed(records, skipped), board, skipped)
    is_rtl = _ran_our_rtl(timed[0])
    clock_hz = _clock_hz(timed[0], mhz)
    programs = _sample(timed, skipped)
    if len(programs) < MIN_TRIALS:
        raise _too_few(len(programs), skipped)
    measured = [(record.cycles or 0) if is_rtl else record.cost * clock_hz for record in programs]
    layers: list[object] = [record.task for record in programs]
    groups = layers if len(set(layers)) > 1 else range(len(layers))
    fit = fit_profile([*programs.values()], measured, groups, is_rtl)
    return BoardFit(
        fit.timing,
        str(timed[0].objective),
        fit.uncertainty,
        skipped,
        tuple(programs),
        tuple(measured),
        *(tuple(column.tolist()) for column in (fit.fitted, fit.held_out, fit.outliers)),
    )


def _ran_our_rtl(record: Record) -> bool:
    """Before records named their board and their kernel's body, only its cycles showed that."""
    is_early = not (record.board or record.body) and record.virtual in (None, "rtl")
    return bool(record.cycles) and (record.objective.timing == "rtl" or is_early)


def _why_untimed(record: Record) -> str | None:
    if record.failure:
        return "its trial failed"
    if record.backend == AUTOTVM:
        return "TVM timed it, on a program of its own; `--tvm` fits a table of such programs"
    if record.backend != BOARD or not record.seconds:
        return "it was simulated; tune with --remote or --tracker, to reach a board"
    if record.times_host and not _ran_our_rtl(record):
        return "a virtual board gave its host's time; start the server with --timing FILE"
    return None


def _timed(records: Iterable[Record], skipped: Counter[str]) -> list[Record]:
    reasons = {record: _why_untimed(record) for record in records}
    skipped.update(filter(None, reasons.values()))
    if timed := [record for record, reason in reasons.items() if not reason]:
        return timed
    raise _too_few(0, skipped)


def _too_few(usable: int, skipped: Counter[str]) -> TuningError:
    heading = (
        f"a fit needs at least {MIN_TRIALS} trials from a board, and there are {usable} to use; "
        "tune several layers on one, such as with `vtasim tune --trials 6 --remote HOST:PORT`"
    )
    reasons = (f"  skipped {count:,}: {reason}" for reason, count in skipped.most_common())
    return TuningError("\n".join([heading, *reasons]))


def _of_one_board(timed: list[Record], chosen: int | None, skipped: Counter[str]) -> list[Record]:
    """A bitstream also runs designs with fewer extensions, so those part only if it is unknown."""
    groups = defaultdict(list)
    for record in timed:
        design = None if record.bitstream else (record.design, record.hw_ver)
        groups[record.objective, design, _ran_our_rtl(record)].append(record)
    boards = list(groups.values())
    if chosen in range(1, len(boards) + 1) or (chosen is None and len(boards) == 1):
        taken = boards[(chosen or 1) - 1]
        skipped.update(["it is of another board or bitstream"] * (len(timed) - len(taken)))
        return taken
    problem = "the trials are of boards whose times do not compare"
    lines = (
        f"  {number}: {of[0].objective}, design {of[0].design}, {counted(len(of), 'trial')}"
        for number, of in enumerate(boards, start=1)
    )
    heading = problem if chosen is None else f"there is no board {chosen}"
    raise TuningError("\n".join([f"{heading}; choose one with --board NUMBER:", *lines]))


def _clock_hz(record: Record, mhz: float | None) -> float:
    if mhz is None:
        if not (record.virtual or record.board in (None, "pynq") or _ran_our_rtl(record)):
            raise TuningError(f"the clock of {record.objective} is not known; give it with --mhz")
        return USUAL_CLOCK_HZ
    if _ran_our_rtl(record):
        raise TuningError("the board runs our RTL, which counts its own cycles; drop --mhz")
    if not 0 < mhz < math.inf:
        raise TuningError(f"the clock is {mhz} MHz; give a positive number")
    return mhz * 1e6


def _sample(timed: Sequence[Record], skipped: Counter[str]) -> dict[Record, Program]:
    """The trials to fit, in the log's order: from each layer in turn, and probes first."""
    layers = defaultdict(list)
    for record in sorted(random.Random(0).sample(timed, len(timed)), key=_is_no_probe):
        layers[record.task].append(record)
    turns = (record for turn in itertools.zip_longest(*layers.values()) for record in turn)
    taken, long, length, unusable = dict[Record, Program](), dict[Record, Program](), 0, 0
    for record in filter(None, turns):
        is_full = length > _MOST_INSTRUCTIONS or len(taken) + len(long) >= _MOST_TRIALS
        if is_full and len(taken) + len(long) >= _ENOUGH_TRIALS:
            break
        try:
            program = rebuild(record)
        except VtaError as error:
            skipped[str(error).partition("\n")[0]] += 1
            unusable += 1
            continue
        if len(program) > _LONG_PROGRAM:
            long[record] = Program(program.config, program.insn)  # Timing needs no buffers.
        else:
            taken[record], length = program, length + len(program)
    for record in sorted(long, key=lambda r: len(long[r]))[: max(0, _ENOUGH_TRIALS - len(taken))]:
        taken[record] = long[record]
    skipped.update([_SPARE] * (len(timed) - len(taken) - unusable))
    return {record: taken[record] for record in timed if record in taken}


def _is_no_probe(record: Record) -> bool:
    return record.tuner != PROBE
