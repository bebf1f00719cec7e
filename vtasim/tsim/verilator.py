"""Finding Verilator, and running it and the tools that it needs."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from vtasim.errors import DeviceError, cause_of
from vtasim.tsim.cache import cache_root
from vtasim.tsim.cleanup import mortal_group

SETTING = "VTASIM_VERILATOR"
OLDEST = "5.006"
#: The file that marks an installation in the cache as whole.
COMPLETE = "complete"

_UNWRAPPED = "verilator_bin"
_ROOT_LINK = "verilator-root"
_HOW = (
    "run `vtasim install verilator`, which needs no root; or use your system's "
    f"(`apt install verilator`, `brew install verilator`), or set {SETTING} to the path of one"
)


class ToolError(DeviceError):
    """Verilator, make or the C++ compiler is missing, too old, or failed."""


@dataclass(frozen=True)
class Verilator:
    path: Path
    version: str  # Such as "5.006"; these sort as text.
    banner: str

    def make_variables(self) -> dict[str, str]:
        """conda-forge's build names compilers of its own. The system's match Python's libraries."""
        compiler = os.environ.get("CXX") or shutil.which("c++") or shutil.which("g++")
        if compiler:
            return {"CXX": compiler, "LINK": compiler, "AR": "ar"}
        if not any(self.path.parent.glob("*-c++")):
            raise ToolError("tsim needs a C++ compiler; install g++ or set CXX")
        return {}

    def environment(self) -> dict[str, str]:
        """With the tools that were installed beside Verilator as a last resort."""
        kept = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
        return {**kept, "PATH": os.pathsep.join([*os.get_exec_path(), str(self.path.parent)])}

    def lend_compression(self, folder: Path) -> list[str]:
        """FST files need zlib and LZ4. If conda put them beside Verilator, let a build see those.

        Only those: the rest of that environment may not suit the system's compiler.
        """
        prefix = self.path.parents[1]
        if not (prefix / "conda-meta").is_dir():
            return []
        for pattern in ("include/lz4.h", "include/z[lc]*.h", "lib/liblz4.*", "lib/libz.*"):
            for path in prefix.glob(pattern):
                (folder / path.name).symlink_to(path)
        return [f"USER_LDFLAGS=-L. -Wl,-rpath,{shlex.quote(str(prefix / 'lib'))}"]

    def run(self, command: Sequence[str | Path], folder: Path) -> None:
        # A compiler that is killed leaves its temporary files, so they go where the build goes.
        environment = {**self.environment(), "TMPDIR": str(folder)}
        if self.path.name == _UNWRAPPED:  # Its path may be one that make cannot name.
            environment["VERILATOR_ROOT"] = _ROOT_LINK
            if not (folder / _ROOT_LINK).is_symlink():
                (folder / _ROOT_LINK).symlink_to(_ask(self.path, "--getenv", "VERILATOR_ROOT"))
        _run(command, folder, environment)

    def make(self, folder: Path, makefile: str, *arguments: str) -> None:
        variables = [f"{name}={value}" for name, value in self.make_variables().items()]
        # Verilator's makefiles refuse a folder whose path has a space, though ours never use it.
        variables.append("CURDIR=.")
        jobs = f"-j{min(os.cpu_count() or 1, 4)}"
        self.run(["make", "-s", jobs, "-f", makefile, *variables, *arguments], folder)


def installed_path() -> Path:
    """Where `vtasim install verilator` puts it."""
    return installation_mark().parent / "bin" / "verilator"


def installation_mark() -> Path:
    """A file that exists only while that installation is complete."""
    return cache_root() / "tsim-verilator" / COMPLETE


def find_verilator(oldest: str = OLDEST, program: str | None = None) -> Verilator:
    """The one that `program` or the setting names; or else the installed one, or that on PATH."""
    setting = program or os.environ.get(SETTING)
    usual = str(installed_path()) if installation_mark().exists() else "verilator"
    path = shutil.which(os.path.expanduser(setting or usual))
    need = f"tsim needs Verilator {oldest} or later"
    if not path:
        where = "none is in the cache or on PATH"
        if setting:
            where = f"{SETTING} is {setting!r}, which is not a program"
        raise ToolError(f"{need}, and {where}; {_HOW}")
    # `verilator` is a script that gives its own path to a shell, unquoted, to start this program.
    unwrapped = Path(path).resolve().with_name(_UNWRAPPED)
    if shlex.quote(str(unwrapped)) != str(unwrapped) and unwrapped.exists():
        path = str(unwrapped)
    banner = _banner(path, os.stat(path).st_ctime_ns)
    found = re.match(r"Verilator (\d\.\d{3})", banner)
    if not found or found[1] < oldest:
        what = f"is {found[1]}" if found else "does not give its version"
        raise ToolError(f"{need}, and {path} {what}; {_HOW}")
    return Verilator(Path(path).absolute(), found[1], banner)


@cache
def _banner(path: str, _changed: int) -> str:
    return _ask(path, "--version")


def _ask(program: str | Path, *question: str) -> str:
    try:
        asked = subprocess.run(
            [program, *question], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(asked.stdout).strip()


def _run(command: Sequence[str | Path], folder: Path, environment: Mapping[str, str]) -> None:
    name = Path(command[0]).name
    # The group ends first, with any compilers that make started, and then the tool is awaited.
    with contextlib.ExitStack() as awaited, mortal_group() as group:
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=group,
            )
        except OSError as error:
            raise ToolError(f"tsim cannot run {name} ({cause_of(error)}); install it") from None
        output = awaited.enter_context(process).communicate()[0].decode(errors="replace")
    if process.returncode and re.search(r"(lz4|zlib)\.h.*(No such file|not found)", output):
        raise ToolError(
            "waveforms need the zlib and LZ4 headers; `apt install zlib1g-dev liblz4-dev`, or "
            "`conda install -c conda-forge zlib lz4-c` beside a Verilator from conda"
        )
    if process.returncode:
        lines = output.strip().splitlines()
        # A warning may quote a line that has the word, such as one that drives `error_o`.
        is_error = re.compile(r"%Error|(?!%Warning|\s).*error", re.IGNORECASE).match
        first = next((at for at, line in enumerate(lines) if is_error(line)), 0)
        raise ToolError("\n".join([f"{name} failed while building the RTL:", *lines[first:][:12]]))
