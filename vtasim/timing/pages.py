"""Writing an HTML page that carries its own style, scripts and data, and so needs no network."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from string import Template

from vtasim.files import PathLike, write_text

#: Holds the style and the script that every page has.
FOLDER = Path(__file__).with_name("page")


def fill_page(template: Path, scripts: Sequence[Path], data: object, path: PathLike) -> None:
    page = Template(template.read_text("utf-8")).substitute(
        style=(FOLDER / "page.css").read_text("utf-8"),
        script="\n".join(file.read_text("utf-8") for file in (FOLDER / "page.js", *scripts)),
        data=json.dumps(data).replace("<", "\\u003c"),  # No name can then close the script element.
    )
    write_text(path, page)


def packed(data: bytes) -> str:
    """For `inflate` in page.js."""
    return base64.b64encode(zlib.compress(data)).decode()
