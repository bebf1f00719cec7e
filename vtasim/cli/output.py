"""Tables and JSON on standard output; everything else on standard error."""

import json
import sys
from collections.abc import Iterable, Sequence

from vtasim.display import cell


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def note(message: str) -> None:
    """Progress and remarks, kept out of standard output so that `--json` stays one document."""
    print(message, file=sys.stderr, flush=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers align right. Nothing is wrapped or cut, so any cell can be copied."""
    cells = [[cell(value) for value in row] for row in rows]
    columns = []
    for at, header in enumerate(headers):
        texts = [row[at] for row in cells]
        width = max(map(len, [header, *texts]))
        numeric = all(not text.strip("0123456789,.-+%x ") for text in texts)
        lines = [header, "-" * width, *texts]
        columns.append([text.rjust(width) if numeric else text.ljust(width) for text in lines])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())
