"""The RTL of a design, as text."""

import os
import re
from collections.abc import Container
from pathlib import Path

from vtasim.errors import FileError, cause_of
from vtasim.files import PathLike, read_text, require_regular, require_writable, write_text
from vtasim.isa import Config
from vtasim.tsim.packages import generated, is_generated, require_operations, stamped

TOP = "vta_top"
COMPILED = (".sv", ".v")
INCLUDED = (".svh", ".vh")

_PACKAGE = re.compile(r"^\s*package\s+(\w+)\s*;", re.MULTILINE)
_INSTALLED = Path(__file__).parent / "rtl"
RTL_FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "hw" / "rtl"


def sources(config: Config, folder: PathLike | None = None) -> dict[str, str]:
    """Each file's text by name, in the order in which a tool must read them."""
    require_operations(config, files := as_they_stand(config, folder))
    return files


def as_they_stand(config: Config, folder: PathLike | None = None) -> dict[str, str]:
    """The `sources`, even if a new operation has yet to be written into them."""
    packages = generated(config)
    return in_order(read_folder(Path(folder or RTL_FOLDER), skipping=packages) | packages)


def read_folder(folder: Path, skipping: Container[str] = ()) -> dict[str, str]:
    """Its sources and their headers, but for hidden files, which are an editor's."""
    advice = f"give the folder to which `vtasim rtl FOLDER` wrote {TOP}.sv and the rest"
    try:
        names = [name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    except OSError as error:
        raise FileError(f"cannot read the folder {folder}: {cause_of(error)}; {advice}") from None
    if f"{TOP}.sv" not in names:
        raise FileError(f"{folder} has no {TOP}.sv; {advice}")
    files = {}
    for name in names:
        if name.lower().endswith((*COMPILED, *INCLUDED)) and name not in skipping:
            if not re.fullmatch(r"\w[\w.-]*\.[a-z]+", name, re.ASCII):
                raise FileError(
                    f"the tools cannot take a file named {name!r}; move it out of {folder}, or "
                    "name it with letters, digits and underscores, and a suffix in lower case"
                )
            require_regular(folder / name)
            files[name] = read_text(folder / name)
    return files


def in_order(files: dict[str, str]) -> dict[str, str]:
    """Packages come first, each after those that it uses."""
    declared = {name: _PACKAGE.findall(files[name]) for name in sorted(files)}
    waiting, ordered = [name for name in declared if declared[name]], []

    def is_ready(name: str) -> bool:
        others = (package for other in waiting if other != name for package in declared[other])
        return not any(f"{package}::" in files[name] for package in others)

    while waiting:
        ordered.append(next(filter(is_ready, waiting), waiting[0]))
        waiting.remove(ordered[-1])
    return {name: files[name] for name in (*ordered, *declared)}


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
    # The packages among vtasim's own sources follow its tables, which may just have changed.
    is_ours = folder.resolve() == RTL_FOLDER.resolve()
    files = as_they_stand(config, folder if has_rtl else None)
    wanted = ({} if has_rtl else files) | {
        name: text if is_ours else stamped(text) for name, text in packages.items()
    }
    there = {name: _text_of(folder / name) for name in wanted if os.path.lexists(folder / name)}
    changes = {name: text for name, text in wanted.items() if there.get(name) != text}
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
    return [folder / name for name in files if name.endswith(COMPILED)]


def _text_of(path: Path) -> str:
    """Read around the guard on inputs, since the file may then be replaced."""
    try:
        return path.read_text("utf-8", "replace") if path.is_file() else ""
    except OSError as error:
        raise FileError(f"cannot read {path}: {cause_of(error)}") from None
