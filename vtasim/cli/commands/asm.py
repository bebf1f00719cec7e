from pathlib import Path
from typing import Annotated

import typer

from vtasim.cli.flags.common import ConfigOption, load_config
from vtasim.cli.reports.terminal import note
from vtasim.display import counted
from vtasim.errors import FileError, ProgramError
from vtasim.files import read_lines, read_standard_input, require_writable

#: Room for the text of the largest image.
MAX_TEXT_BYTES = 1 << 34


def command(
    path: Annotated[Path, typer.Argument(metavar="TEXT", help="Assembly text; - reads stdin.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The image to write. [default: TEXT.npz]")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Assemble text into a program image."""
    from vtasim.isa.assembler import assemble_lines

    piped = str(path) == "-"
    if piped and out is None:
        raise FileError("name the image to write with --out")
    if out is None:
        out = path.parent / f"{path.stem}.npz"
        if out.exists():
            raise FileError(f"{out} exists; to replace it, name it with --out")
    require_writable(out)
    lines = read_standard_input(MAX_TEXT_BYTES) if piped else read_lines(path, MAX_TEXT_BYTES)
    try:
        image = assemble_lines(lines, load_config(config) if config else None)
    except ProgramError as error:
        raise FileError(f"{path}: {error}") from None
    image.save(out)
    note(f"wrote {counted(len(image.program), 'instruction')} to {out}")
