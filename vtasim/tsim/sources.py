"""The RTL of a design, as text."""

import os
from pathlib import Path

from vtasim.errors import FileError, cause_of
from vtasim.files import PathLike, read_text, require_writable, write_text
from vtasim.isa import Config
from vtasim.tsim.packages import generated, is_generated

TOP = "vta_top"

_INSTALLED = Path(__file__).parent / "rtl"
RTL_FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "hw" / "rtl"


def sources(config: Config, folder: PathLike | None = None) -> dict[str, str]:
    """Each file's text by name, in the order in which a tool must read them."""
    folder = Path(folder or RTL_FOLDER)
    packages = generated(config)
    paths = [path for path in folder.glob("*.sv") if path.name not in packages]
    files = {path.name: read_text(path) for path in paths}
    if f"{TOP}.sv" not in files:
        raise FileError(f"{folder} has no {TOP}.sv; give a folder that `vtasim rtl` wrote")
    files.update(packages)
    return dict(sorted(files.items(), key=lambda file: (not file[0].endswith("_pkg.sv"), file[0])))


def write_sources(files: dict[str, str], folder: PathLike) -> list[Path]:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {folder}: {cause_of(error)}") from None
    for name, text in files.items():
        write_text(Path(folder) / name, text)
    return [Path(folder) / name for name in files]


def export_sources(config: Config, folder: Path) -> list[Path]:
    """Makes the folder hold a design's RTL, and lists it. Only unedited packages are replaced."""
    packages, has_rtl = generated(config), (folder / f"{TOP}.sv").is_file()
    files = sources(config, folder if has_rtl else None)
    wanted = packages if has_rtl else files
    there = {name: _text_of(folder / name) for name in wanted if os.path.lexists(folder / name)}
    changes = {name: text for name, text in wanted.items() if there.get(name) != text}
    # The packages among vtasim's own sources follow its tables, which may just have changed.
    is_ours = folder.resolve() == RTL_FOLDER.resolve()
    edited = [
        name
        for name in changes
        if name in there and not (name in packages and (is_ours or is_generated(name, there[name])))
    ]
    if edited:
        raise FileError(
            f"{folder} holds {', '.join(edited)}, edited or not from this version of vtasim, and "
            "nothing was written; move or delete what is named, or give another folder"
            + ("" if has_rtl else f". With a {TOP}.sv there, your other sources would be kept")
        )
    require_writable(*(folder / name for name in changes if name in there))
    write_sources(changes, folder)
    return [folder / name for name in files]


def _text_of(path: Path) -> str:
    """Read around the guard on inputs, since the file may then be replaced."""
    try:
        return path.read_text("utf-8", "replace") if path.is_file() else ""
    except OSError as error:
        raise FileError(f"cannot read {path}: {cause_of(error)}") from None
