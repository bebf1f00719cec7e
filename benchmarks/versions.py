"""This checkout and the last release, run side by side in processes of their own."""

import io
import json
import os
import resource
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.harness import ROOT
from vtasim.tsim.cache import cache_root

RELEASE_COMMIT = "16076ea"
_LONGEST_PROCESS = 300  # seconds
#: The checkout goes last on the path, so that it gives `benchmarks` and hides no installed vtasim.
_CALL = """
import importlib, json, sys
root, module, name, arguments = json.loads(sys.argv[1])
sys.path.append(root)
print(json.dumps(getattr(importlib.import_module(module), name)(*arguments)))
"""


class Failed(Exception):
    """A process failed, or took too long."""


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Holds the processes that are started meanwhile to so many cores, where the system can."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    every = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(every)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, every)


def children_seconds() -> float:
    """The processor time of all the processes that have been waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _output(command: list, folder: Path, **variables: str) -> str:
    words, environment = [*map(str, command)], os.environ | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    try:
        done = subprocess.run(words, cwd=folder, env=environment, timeout=_LONGEST_PROCESS, **pipes)
    except subprocess.TimeoutExpired:
        raise Failed(f"a process took over {_LONGEST_PROCESS} s") from None
    if done.returncode:
        raise Failed(done.stderr[-2000:] or done.stdout[-2000:])
    return done.stdout


@dataclass(frozen=True)
class Version:
    """A Python that imports one vtasim. Give it a folder outside the checkout to work in."""

    name: str
    python: Path

    def command(self, folder: Path, *words: object) -> str:
        """The output of `vtasim WORDS...`."""
        return _output([self.python, "-m", "vtasim", *words], folder)

    def seconds(
        self, folder: Path, *words: object, clock: Callable[[], float] = time.perf_counter
    ) -> float:
        start = clock()
        self.command(folder, *words)
        return clock() - start

    def call(self, folder: Path, function: Callable, *arguments: object):
        """The function's module may import only what every version has. Values travel as JSON."""
        call = json.dumps([ROOT, function.__module__, function.__name__, arguments], default=str)
        return json.loads(_output([self.python, "-c", _CALL, call], folder).splitlines()[-1])


CHECKOUT = Version("this checkout", Path(sys.executable))


def _install_release(python: Path) -> None:
    print(f"building the release, {RELEASE_COMMIT}, once", file=sys.stderr)
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise Failed(f"this clone lacks the commit {RELEASE_COMMIT}; run git fetch --unshallow")
    with tempfile.TemporaryDirectory() as source:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(source)
        flags = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
        tools = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        _output([python, "-m", "pip", "install", *flags, source], python.parent, PATH=tools)


@cache
def release() -> Version:
    """Built from git's history into vtasim's cache. It shares this environment's libraries."""
    home = cache_root() / "benchmarks" / f"{RELEASE_COMMIT}-{sys.implementation.cache_tag}"
    python, built = home / "bin" / "python", home / "built"
    if fresh := not (built.exists() and python.exists()):
        venv.create(home, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    if fresh:
        _install_release(python)
        built.touch()
    return Version("the release", python)
