"""What `vtasim bench` measured."""

import math
from typing import TYPE_CHECKING, Any

from vtasim.cli.reports.devices import heading
from vtasim.cli.reports.tables import print_table
from vtasim.cli.reports.terminal import note
from vtasim.display import percent

if TYPE_CHECKING:
    from vtasim.autotune import Measurement
    from vtasim.compiler import Operator, Schedule
    from vtasim.isa import Config


def note_passes(name: str, operator: "Operator", config: "Config", schedule: "Schedule") -> None:
    from vtasim.compiler.lang import Kernel

    assert isinstance(operator, Kernel)  # The command line can name no other operator.
    before = ""
    for stage, text in operator.explain(config, schedule).items():
        note(f"# {name}, after {stage}" + (": no change\n" if text == before else f"\n{text}\n"))
        before = text


def describe_measurement(
    found: "Measurement", schedule: "Schedule", choice_seconds: float
) -> dict[str, Any]:
    operator, result = found.operator, found.result
    return {
        "workload": str(operator),
        "correct": found.correct,
        "mismatch": found.mismatch,
        "schedule": str(schedule),
        "instructions": len(found.program),
        "compile_seconds": choice_seconds + found.compile_seconds,
        "seconds": result.seconds,
        "operations": operator.operations,
        "gops": operator.operations / result.seconds / 1e9,
        "counters": result.counters,
        "cycles": result.cycles,
        "utilisation": found.utilisation,
    }


def print_measurements(rows: list[dict[str, Any]]) -> None:
    from vtasim.compiler.schedule import KNOBS

    def brief(schedule: str) -> str:
        knobs = schedule.split(",")
        return ",".join(k for k in knobs if k not in {f"{n}={v}" for n, v in KNOBS.items()}) or "-"

    print(heading(rows[0]["design"], rows[0]["device"]["name"]))
    headers = ["layer", "correct", "compile ms", "run ms", "GOPS", "cycles", "utilisation"]
    table = [
        [
            row["layer"],
            row["correct"],
            f"{row['compile_seconds'] * 1e3:.1f}",
            f"{row['seconds'] * 1e3:.2f}",
            f"{row['gops']:.{1 if row['gops'] >= 1 else 3}f}",
            row["cycles"],
            percent(row["utilisation"]),
            brief(row["schedule"]),
        ]
        for row in rows
    ]
    print_table([*headers, "schedule"], table, spare=["schedule"])
    if len(rows) > 1:
        seconds, operations = (math.fsum(r[key] for r in rows) for key in ("seconds", "operations"))
        verified = sum(row["correct"] for row in rows)
        print(
            f"{verified} of {len(rows)} match NumPy; "
            f"{seconds * 1e3:.1f} ms in all, {operations / seconds / 1e9:.1f} GOPS"
        )
