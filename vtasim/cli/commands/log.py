import dataclasses
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.flags.common import JsonFlag, ObjectiveOption
from vtasim.cli.flags.logs import read_logs
from vtasim.cli.flags.networks import CostsOption
from vtasim.cli.reports.logs import note_skipped, print_best
from vtasim.cli.reports.terminal import note, print_json
from vtasim.errors import FileError
from vtasim.files import require_writable, write_text

if TYPE_CHECKING:
    from vtasim.schedules import Record

app = typer.Typer(help="Read, merge and convert tuning logs.", no_args_is_help=True)


Logs = Annotated[list[Path], typer.Argument(metavar="LOG...", help="Ours or AutoTVM's.")]
Design = Annotated[
    str | None,
    typer.Option(metavar="FILE|NAME", help="The design of AutoTVM records that name only a board."),
]


@app.command("show")
def show(
    logs: Logs,
    config: Design = None,
    objective: ObjectiveOption = "cycles",
    costs: CostsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """The best schedule of each workload, design and kind of measurement."""
    from vtasim.estimate import Costs
    from vtasim.estimate.objectives import ENERGY, checked_objective
    from vtasim.schedules.lookup import by_task, without_wrong
    from vtasim.schedules.rebuilding import rebuilt
    from vtasim.schedules.spending import best_trial

    objective = checked_objective(objective)
    if costs and objective != ENERGY:
        note("--costs play no part in ranking by cycles; add --objective energy")
    prices = Costs.load(costs)
    tasks = by_task(without_wrong(_read(logs, config)))
    best = [(best_trial(task, rebuilt, objective, prices), len(task)) for task in tasks]
    if as_json:
        print_json([{**dataclasses.asdict(record), "trials": n} for record, n in best])
    else:
        print_best(best, objective == ENERGY)


@app.command("import")
def import_(
    logs: Logs,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The log to add them to.")],
    config: Design = None,
) -> None:
    """Add the records of other logs to one of ours, leaving out those that it has."""
    from vtasim.schedules.log import LogWriter

    records = _read(logs, config)
    if not records:
        raise FileError("there is no record to import; give a log with VTA's convolutions")
    with LogWriter(out) as writer:
        held = set(writer.records)
        fresh = [record for record in dict.fromkeys(records) if record not in held]
        for record in fresh:
            writer.append(record)
    print(f"added {len(fresh):,} of {len(records):,} records to {out}")


@app.command("export")
def export(
    logs: Logs,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The AutoTVM log to write.")],
    config: Design = None,
) -> None:
    """Write the schedules that lie within TVM's knobs as an AutoTVM log."""
    from vtasim.schedules.export import autotvm_lines
    from vtasim.schedules.log import holds_our_records

    require_writable(out)
    records = _read(logs, config)
    if holds_our_records(out):
        raise FileError(f"{out} is a log of vtasim's, and would be lost; give another --out")
    skipped: list[str] = []
    lines = list(autotvm_lines(records, skipped.append))
    note_skipped(Counter(skipped))
    if not lines:
        raise FileError("no schedule lies within TVM's knobs; tune with --tvm-knobs")
    write_text(out, "".join(f"{line}\n" for line in lines))
    print(f"wrote {len(lines):,} of {len(records):,} records to {out}")


def _read(paths: list[Path], config: str | None) -> list["Record"]:
    from vtasim.schedules.usage import records_in

    return records_in(read_logs(paths, config))
