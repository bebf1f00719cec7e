"""What one run of a program counted."""

from typing import TYPE_CHECKING

from vtasim.cli.reports.tables import print_table

if TYPE_CHECKING:
    from vtasim.isa import Program, Result


def print_run(title: str, program: "Program", result: "Result", correct: bool | None) -> None:
    rows = [
        ("instructions", len(program)),
        *result.counters.items(),
        ("cycles", result.cycles),
        ("milliseconds", f"{result.seconds * 1e3:.3f}"),
        ("as expected", correct),
    ]
    print(title)
    print_table(["measure", "value"], rows)
