"""Every kind of operator by its name in logs, and importing the modules that add users' own."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
import traceback
from pathlib import Path

from vtasim.compiler.errors import KernelError, Line, ScheduleError, WorkloadError
from vtasim.compiler.operator import Operator
from vtasim.compiler.schedule import Knobs, Schedule
from vtasim.files import PathLike, note_input

OPERATORS: dict[str, type[Operator]] = {}


def register(operator: type[Operator]) -> None:
    """Defining it again in the same place, as a notebook does, replaces it."""
    known = OPERATORS.get(operator.kind)
    if known and _place(known) != _place(operator):
        raise KernelError(f"{known.__module__} has a kernel named {operator.kind}; rename this one")
    OPERATORS[operator.kind] = operator


def _place(operator: type[Operator]) -> str:
    """Its file, if it has one: a file can be imported both by its path and from its package."""
    file = getattr(sys.modules.get(operator.__module__), "__file__", None)
    return os.path.realpath(file) if file else operator.__module__


def operator_named(kind: str) -> type[Operator]:
    if kind not in OPERATORS:
        raise WorkloadError(
            f"there is no operator {kind!r}; use one of {', '.join(OPERATORS)}, "
            "or name the file that defines it with --kernels"
        )
    return OPERATORS[kind]


def parse_operator(kind: str, text: str) -> Operator:
    """The inverse of `(operator.kind, str(operator))`."""
    return operator_named(kind).parse(text)


def parse_schedule(kind: str, text: str) -> Schedule:
    """The schedule of an operator of this kind, even if its module is not imported."""
    if kind in OPERATORS:
        return OPERATORS[kind].schedule_type.parse(text)
    try:
        return Schedule.parse(text)
    except ScheduleError:
        return Knobs.parse(text)


def restore(file: str | None, kind: str, text: str) -> Operator:
    """A kernel in a tuner's worker, which imports for itself the file that the user named."""
    if kind not in OPERATORS and file and os.path.isfile(file):
        load_kernels(file)
    if kind not in OPERATORS:
        raise KernelError(
            f"a worker lacks the kernel {kind}; put {file or 'its file'} on each worker's machine, "
            "or import it there with `dask worker --preload`"
        )
    return parse_operator(kind, text)


def load_kernels(source: PathLike) -> dict[str, type[Operator]]:
    """Imports a Python file, or a module by name, and gives the kernels in it by their kinds."""
    path = Path(source)
    is_file = path.suffix.lower() == ".py" or os.sep in str(source)
    if is_file and not path.is_file():
        raise KernelError(f"there is no file {source}; give the Python file that has the kernels")
    try:
        name = (
            _import_file(path.resolve())
            if is_file
            else importlib.import_module(str(source)).__name__
        )
    except (Exception, SystemExit) as error:
        raise _import_failure(source, error) from error
    module = sys.modules[name]
    if module.__file__:
        note_input(module.__file__)
    found = list(vars(module).values())
    return {kind: op for kind, op in OPERATORS.items() if any(op is value for value in found)}


def _import_file(path: Path) -> str:
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") == str(path):
            return name
    # As when Python runs a script, the files beside it can be imported.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    is_its_name = found and found.origin == str(path) and path.stem not in sys.modules
    name = path.stem if is_its_name else f"<{path}>"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
    return name


def _import_failure(source: PathLike, error: BaseException) -> KernelError:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return KernelError(f"SyntaxError: {error.msg}", Line(error.filename, error.lineno))
    lines = [
        Line(frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name == "<module>"
    ]
    if isinstance(error, ModuleNotFoundError) and not lines:
        return KernelError(f"there is no module {source}; install it, or give its .py file")
    message = (
        error.message if isinstance(error, KernelError) else f"{type(error).__name__}: {error}"
    )
    return KernelError(message, lines[0] if lines else None)
