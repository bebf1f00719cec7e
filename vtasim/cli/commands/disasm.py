import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from vtasim.cli.flags.grouping import grouped_options
from vtasim.cli.flags.kernels import KernelOptions
from vtasim.cli.flags.stored_programs import ProgramOption, StoredArgument, images_in
from vtasim.display import cell
from vtasim.files import replacing, require_writable

_LINES_PER_WRITE = 4096


def _pages(lines: Iterator[str]) -> Iterator[str]:
    """Where output is unbuffered, a write for each line would cost as much as making it."""
    while page := list(itertools.islice(lines, _LINES_PER_WRITE)):
        yield "\n".join(page) + "\n"


@grouped_options
def command(
    path: StoredArgument,
    own: KernelOptions,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the text here.")] = None,
    data: Annotated[
        bool | None,
        typer.Option(
            "--data/--no-data",
            help="List memory and expected results after the code, so that asm restores them. "
            "[default: on, except on a terminal or for several programs]",
        ),
    ] = None,
    program: ProgramOption = None,
) -> None:
    """Print a program image, or a saved model's programs, as assembly text."""
    from vtasim.isa.disassembler import disassembly_lines

    require_writable(out)
    own.load()
    images = images_in(path, program)
    if data is None:
        data = len(images) == 1 and (out is not None or not sys.stdout.isatty())

    def lines() -> Iterator[str]:
        for title, image in images.items():
            if title:
                yield f"# {cell(title)}"
            yield from disassembly_lines(image, data)

    pages = _pages(lines())
    if out:
        with replacing(out) as file:
            file.writelines(page.encode() for page in pages)
    else:
        sys.stdout.writelines(pages)
