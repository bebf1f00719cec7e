"""Making and saving figures. matplotlib is slow to import, so that waits for the first figure."""

from __future__ import annotations

import functools
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vtasim.errors import FileError
from vtasim.files import PathLike, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf")
_TRUETYPE = 42


def plot_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise FileError(f"cannot draw {path}; end its name in .{', .'.join(_FORMATS)}")
    return suffix


def new_figure(**options: Any) -> Figure:
    """A figure that a notebook shows, though pyplot, which usually sees to that, is not loaded."""
    from matplotlib.figure import Figure

    figure = Figure(**options)
    vars(figure)["_repr_png_"] = functools.partial(_png, figure)
    return figure


def saved(figure: Figure, path: PathLike | None) -> Figure:
    """The figure, once it is written to `path`, if there is one."""
    if path is not None:
        file_format = plot_format(path)
        from matplotlib import rc_context

        # Publishers refuse the Type 3 fonts that a PDF would have otherwise.
        with replacing(path) as file, rc_context({"pdf.fonttype": _TRUETYPE}):
            figure.savefig(file, format=file_format)
    return figure


def _png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
