"""Measures everything in one run, and prints the tables that docs/performance.md carries.

`uv run python -m benchmarks [NAME...]`; with `--write`, the page's tables are replaced too.
"""

import argparse
import importlib
import json
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import NEEDS_SHARED, Figure

FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs" / "performance.md"
#: The page names each script where its table goes, so it is also the list of what to run.
TABLE = re.compile(r"(<!-- benchmarks\.(\w+) -->\n)(?:\|.*\n)*")


def measured(name: str) -> list[Figure]:
    """In a process of its own, so that its memory and CPU affinity affect no other script.

    There are no figures if it needs reference data that is absent.
    """
    command = [sys.executable, "-m", "benchmarks", "--one", name]
    done = subprocess.run(command, stdout=subprocess.PIPE, cwd=FOLDER.parent)
    if done.returncode == NEEDS_SHARED:
        return []
    if done.returncode:
        sys.exit(f"benchmarks.{name} failed")
    return [Figure(**figure) for figure in json.loads(done.stdout.splitlines()[-1])]


def table(figures: list[Figure]) -> str:
    lines = ["| what | measured | target |", "|---|--:|---|"]
    for what, value, target, met in (figure.row() for figure in figures):
        lines.append(f"| {what} | {value} | {target}{' (**missed**)' if met is False else ''} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    known = [name for _, name in TABLE.findall(PAGE.read_text())]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(known)}")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        figures = importlib.import_module(f"benchmarks.{arguments.one}").measure()
        print(json.dumps([asdict(figure) for figure in figures], default=float))
        return
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark {min(unknown)}; choose from {', '.join(known)}")

    missed = False
    for name in arguments.names or known:
        figures = measured(name)
        if not figures:
            print(f"## {name}\n\nskipped, for want of the reference data\n", flush=True)
            continue
        missed |= any(figure.met is False for figure in figures)
        text = table(figures)
        print(f"## {name}\n\n{text}", flush=True)
        if arguments.write:
            page = PAGE.read_text()
            old = next(found for found in TABLE.finditer(page) if found[2] == name)
            PAGE.write_text(page[: old.end(1)] + text + page[old.end() :])
    sys.exit(missed)


if __name__ == "__main__":
    main()
