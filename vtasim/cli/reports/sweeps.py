"""A sweep's results."""

import json
from typing import TYPE_CHECKING

from vtasim.cli.reports.tables import print_table
from vtasim.cli.reports.terminal import is_fitted
from vtasim.display import cell, counted

if TYPE_CHECKING:
    from vtasim.sweep import Sweep

#: How many designs a terminal is shown.
_MOST_SHOWN = 24


def print_sweep(result: "Sweep") -> None:
    points = result.best_first()
    if is_fitted() and len(points) > _MOST_SHOWN:
        kept = sorted(
            points, key=lambda p: (not (p.recommended or p.baseline), not p.pareto, p.fits is False)
        )
        print(f"{_MOST_SHOWN} of {len(points):,} points, from the front on (--wide lists all)")
        points = sorted(kept[:_MOST_SHOWN], key=lambda point: point.spent(result.objective))
    table, left_out = result.table(points), result.left_out()
    if points:
        print_table(table.headers, table.rows)
        print()
    if left_out.rows and points and is_fitted():
        print(f"Left out: {counted(len(left_out.rows), 'design')} (--wide says why).")
    elif left_out.rows:
        print_table(left_out.headers, left_out.rows)
        print()
    for sentence in result.caveats():
        print(cell(sentence))
    print(f"\n{cell(result.verdict())}")
    if result.recommended:
        print("\nIts vta_config.json:")
        print(json.dumps(result.config_of(result.recommended).to_dict(), indent=2))
