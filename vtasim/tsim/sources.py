"""The RTL of a design, as text."""

from pathlib import Path

from vtasim.errors import FileError
from vtasim.files import PathLike, read_text, write_text
from vtasim.isa import Config
from vtasim.tsim.packages import generated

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
        raise FileError(f"cannot make the folder {folder}: {error.strerror}") from None
    for name, text in files.items():
        write_text(Path(folder) / name, text)
    return [Path(folder) / name for name in files]
