from collections.abc import Callable, Iterator

import typer

from vtasim import __version__
from vtasim.cli.flags.common import JsonFlag
from vtasim.cli.reports.tables import print_table
from vtasim.cli.reports.terminal import print_json
from vtasim.errors import VtaError

#: Each package that only some commands import: its module, its use, and how to get it.
_PACKAGES = [
    ("xgboost", "tune", "reinstall vtasim"),
    ("matplotlib", "plots", "reinstall vtasim"),
    ("onnx", "infer", "reinstall vtasim"),
    ("distributed", "tune --cluster", "install vtasim with its `cluster` extra"),
]


def command(as_json: JsonFlag = False) -> None:
    """Say what is installed and what is missing.

    Exits 1 only if fsim does not work.
    """
    parts = []
    for name, use, probe in _probes():
        try:
            ok, detail = True, probe()
        except (VtaError, ImportError) as error:
            ok, detail = False, str(error)
        parts.append({"name": name, "ok": ok, "needed_for": use, "detail": detail})
    works = parts[0]["ok"]
    if as_json:
        print_json({"version": __version__, "ok": works, "parts": parts})
    else:
        print_table(["part", "found", "needed for", "detail"], ([*part.values()] for part in parts))
    if not works:
        raise typer.Exit(1)


def _probes() -> Iterator[tuple[str, str, Callable[[], str]]]:
    from functools import partial

    yield "fsim", "everything", _fsim
    yield "python", "everything", _python
    yield "verilator", "tsim", _verilator
    yield "make", "tsim", partial(_program, "make", "install make")
    yield "c++", "tsim", partial(_program, "c++", "install g++ or clang")
    yield "vivado", "our own bitstream", partial(_program, "vivado", "source its settings64.sh")
    for module, use, remedy in _PACKAGES:
        yield module, use, partial(_package, module, remedy)


def _fsim() -> str:
    import numpy as np

    from vtasim.compiler import Conv2D
    from vtasim.fsim import Fsim, kernels
    from vtasim.isa import Config, execute

    config = Config()
    trial = Conv2D(height=6, width=6, in_filter=32, out_filter=32, hkernel=3, wkernel=3)
    example, program = trial.example(config), trial.compile(config)
    for kernel in kernels():
        outputs, _ = execute(Fsim(config, kernel=kernel), program, example.inputs)
        if not np.array_equal(outputs["output"], example.expected):
            raise VtaError(f"the {kernel} kernel gives a wrong result; please report it")
    return f"vtasim {__version__}; kernels verified: {', '.join(kernels())}"


def _python() -> str:
    import platform

    import numpy as np

    return f"{platform.python_version()} on {platform.machine()}, NumPy {np.__version__}"


def _verilator() -> str:
    from vtasim.tsim.verilator import find_verilator

    found = find_verilator()
    return f"{found.version} at {found.path}"


def _program(name: str, remedy: str) -> str:
    import shutil

    if path := shutil.which(name):
        return path
    raise VtaError(f"not on PATH; {remedy}")


def _package(module: str, remedy: str) -> str:
    from importlib import metadata, util

    if util.find_spec(module) is None:
        raise VtaError(f"not installed; {remedy}")
    for distribution in (module, f"{module}-cpu"):
        if found := list(metadata.distributions(name=distribution)):
            return found[0].version
    return "installed"
