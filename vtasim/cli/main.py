"""Finds the command, runs it, and turns errors into messages."""

import atexit
import copy
import functools
import gc
import importlib
import inspect
import io
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from vtasim import __version__
from vtasim.cli import commands
from vtasim.cli.reports.help_topics import ByTopic
from vtasim.cli.reports.terminal import fitting_the_terminal, show_everything
from vtasim.errors import VtaError
from vtasim.files import guarding_inputs, note_arguments
from vtasim.streams import safe_streams

_OBJECTS_BETWEEN_COLLECTIONS = 10_000
_WIDE = inspect.Parameter(
    "wide",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[
        bool, typer.Option("--wide", help="Print everything, however narrow the terminal is.")
    ],
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"vtasim {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Simulate, compile for and tune the VTA accelerator."""


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """The command with `--wide`, and with every path among its arguments told to the guard."""

    @functools.wraps(command)
    def guarded(wide: bool, **arguments: Any) -> None:
        if wide:
            show_everything()
        for value in arguments.values():
            values = value if isinstance(value, list) else [value]
            note_arguments(path for path in values if isinstance(path, Path))
        command(**arguments)

    parameters = [*inspect.signature(command, eval_str=True).parameters.values(), _WIDE]
    guarded.__dict__["__signature__"] = inspect.Signature(parameters)
    guarded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return guarded


def _narrowed(group: typer.Typer, asked: list[str]) -> typer.Typer:
    """Only the subcommand that was asked for, since preparing each takes milliseconds."""
    narrowed, every = copy.copy(group), group.registered_commands
    chosen = [command for command in every if [command.name] == asked] or every
    narrowed.registered_commands = [copy.copy(command) for command in chosen]
    for command in narrowed.registered_commands:
        command.callback = command.callback and _guarded(command.callback)
    return narrowed


def _build(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        cls=ByTopic,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # Importing rich would double the time that --help takes.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    files = os.listdir(commands.__path__[0])
    names = sorted(file[:-3] for file in files if file.endswith(".py") and file[0] != "_")
    for name in arguments[:1] if arguments and arguments[0] in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        if hasattr(module, "app"):
            app.add_typer(_narrowed(module.app, arguments[1:2]), name=name)
        else:
            app.command(name)(_guarded(module.command))
    return app


def _spare_the_collector() -> None:
    """Nearly all of a command's objects are its modules', which live until the process ends."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        arguments = sys.argv[1:]
        _spare_the_collector()
    # Starting a BLAS thread per core costs more than our small reference products gain from it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names from files may be beyond the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    with safe_streams(), fitting_the_terminal():
        _run(arguments)


def _run(arguments: list[str]) -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        with guarding_inputs():
            _build(arguments)(arguments, prog_name="vtasim")
    except (VtaError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; use a smaller workload or free some memory")
