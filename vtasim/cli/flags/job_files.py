"""Job files: a command's flags, written as TOML."""

import tomllib
from pathlib import Path
from typing import Any

import typer

from vtasim.errors import FileError, did_you_mean
from vtasim.files import read_text

_PATHS = ("log", "warm_start", "plot", "rtl", "costs")
_PATHS_OR_NAMES = ("config", "timing", "network")


def shipped_jobs() -> dict[str, Path]:
    from vtasim.schedules.lookup import TUNING

    return {path.stem: path for path in sorted(TUNING.glob("*.toml"))}


def find_job(given: Path) -> Path:
    """A file, or else a job that ships, such as `resnet18`."""
    if given.exists():
        return given
    shipped = shipped_jobs()
    for name, path in shipped.items():
        if str(given) in (name, path.name, f"tuning/{path.name}"):
            return path
    raise FileError(
        f"there is no file {given}; the jobs that ship are {', '.join(shipped)}, "
        "and --help lists the built-in networks"
    )


def apply_job(context: typer.Context, path: Path) -> None:
    """Make the file's values the command's defaults, so that flags override them."""
    flags = {
        parameter.opts[0].removeprefix("--").replace("-", "_"): parameter
        for parameter in context.command.params
        if parameter.opts[0].startswith("--")
    }
    defaults: dict[str, Any] = {}
    for key, value in _read(path).items():
        flag = key.strip().lower().replace("-", "_")
        flag = flag if flag in flags else flag.removesuffix("s")  # `layers` reads better.
        if flag not in flags:
            hint = did_you_mean(flag, flags) or "the keys are the flags of --help"
            raise FileError(f"{path}: unknown key {key!r}; {hint}")
        if flag == "kernels":  # A job file may come from anyone, so it cannot make code run.
            raise FileError(f"{path}: a job file cannot import code; give --kernels as a flag")
        parameter = flags[flag]
        if parameter.name in defaults:
            raise FileError(f"{path}: {flag} is given twice; keep one")
        items = value if parameter.multiple and isinstance(value, list) else [value]
        if not items or any(isinstance(item, list | dict) for item in items):
            wanted = "a list of at least one text" if parameter.multiple else "a single value"
            raise FileError(f"{path}: {key} must be {wanted}")
        texts = [_beside(path, flag, str(item).strip()) for item in items]
        defaults[str(parameter.name)] = given = texts if parameter.multiple else texts[0]
        try:
            parameter.process_value(context, given)
        except typer.BadParameter as error:
            raise FileError(f"{path}: {key}: {error.message}") from None
    if not defaults:
        raise FileError(f'{path} is empty; give it keys such as layers = ["C2"]')
    context.default_map = defaults


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FileError(
            f"{path} is not valid TOML: {error}; mend it in a plain text editor, "
            'with straight quotes (") and ordinary spaces'
        ) from None


def _beside(job: Path, flag: str, value: str) -> str:
    """A job's paths start from its own folder."""
    if flag in _PATHS or flag in _PATHS_OR_NAMES:
        path = job.parent / Path(value).expanduser()
        if flag in _PATHS or path.is_file():
            return str(path)
    return value
