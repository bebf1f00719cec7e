"""Accounting for logs: how many layers took a schedule from each, and why the others did not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from vtasim.compiler import Operator
from vtasim.files import PathLike
from vtasim.isa import Config
from vtasim.schedules.aim import Aim
from vtasim.schedules.log import read_log
from vtasim.schedules.lookup import best_record, program_of
from vtasim.schedules.records import Record, records_of_layer
from vtasim.schedules.sifting import sift
from vtasim.timing import Timing


@dataclass(frozen=True)
class Log:
    path: PathLike
    records: list[Record]
    #: Why AutoTVM's records were left out, and how many for each reason.
    skipped: Counter[str]

    @classmethod
    def read(cls, path: PathLike, config: Config | None = None) -> Log:
        reasons: list[str] = []
        return cls(path, read_log(path, reasons.append, config), Counter(reasons))


def records_in(logs: Iterable[Log]) -> list[Record]:
    return [record for log in logs for record in log.records]


def on_bitstream(logs: Sequence[Log], bitstream: str | None) -> list[Log]:
    """Without the times of other bitstreams, for each layer that this one has been timed on."""
    if not bitstream:
        return list(logs)
    timed = {r.task for r in records_in(logs) if r.bitstream == bitstream and not r.failure}

    def keeps(record: Record) -> bool:
        return record.bitstream in (bitstream, None) or record.task not in timed

    return [replace(log, records=[*filter(keeps, log.records)]) for log in logs]


@dataclass
class Usage:
    """What became of one log. `passed_over` counts the layers that took nothing, by reason."""

    log: Log
    config: Config
    taken: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)

    @property
    def layers(self) -> int:
        return self.taken + self.passed_over.total()

    def count(
        self, layer: Operator, timing: Timing | None, took: Collection[Record], otherwise: str
    ) -> None:
        """Count a layer that `took` these records, from whichever logs.

        `otherwise` is the reason if it took none from this log, though there were some to take.
        """
        usable, reason = sift(self.log.records, layer, self.config, timing)
        if took and not set(took).isdisjoint(records_of_layer(self.log.records, layer)):
            self.taken += 1
        elif not self.log.records:
            self.passed_over["it has no usable record"] += 1
        elif reason:
            self.passed_over[reason] += 1
        elif all(program_of(record, layer, self.config) is None for record in usable):
            self.passed_over["its schedules do not fit, or have knobs that are unknown"] += 1
        else:
            self.passed_over[otherwise] += 1


def look_up_usage(
    logs: Sequence[Log], layers: Iterable[Operator], config: Config, timing: Timing
) -> list[Usage]:
    """What `best_schedule` makes of the logs for these layers."""
    usages, records = [Usage(log, config) for log in logs], records_in(logs)
    for layer in layers if logs else ():
        best = best_record(layer, config, Aim.of(timing), records)
        otherwise = "another log has a better schedule" if best else "another log shows it wrong"
        for usage in usages:
            usage.count(layer, timing, [best] if best else [], otherwise)
    return usages
