import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from vtasim.files import replacing, require_writable

_LINES_PER_WRITE = 4096


def _pages(lines: Iterator[str]) -> Iterator[str]:
    """Where output is unbuffered, a write for each line would cost as much as making it."""
    while page := list(itertools.islice(lines, _LINES_PER_WRITE)):
        yield "\n".join(page) + "\n"


def command(
    path: Annotated[Path, typer.Argument(metavar="IMAGE.npz", help="A program image.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the text here.")] = None,
    data: Annotated[
        bool | None,
        typer.Option(
            "--data/--no-data",
            help="List memory and expected results after the code, so that asm restores them. "
            "[default: on, except on a terminal]",
        ),
    ] = None,
) -> None:
    """Print a program image as assembly text."""
    from vtasim.isa import Image
    from vtasim.isa.disassembler import disassembly_lines

    if data is None:
        data = out is not None or not sys.stdout.isatty()
    require_writable(out)
    pages = _pages(disassembly_lines(Image.load(path), data))
    if out:
        with replacing(out) as file:
            file.writelines(page.encode() for page in pages)
    else:
        sys.stdout.writelines(pages)
