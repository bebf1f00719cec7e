"""Cleaning up after a build, even if this process is killed.

A library cannot take over the program's signals, and SIGKILL has no handler. So a small shell
waits on a pipe, which closes however this process ends, and then does the work.
"""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

_WAIT = 'trap "" HUP INT TERM; read -r line'
# A compiler that is being killed may still add a file during the first attempt.
_REMOVE = 'rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'


@contextlib.contextmanager
def _afterwards(script: str, *arguments: str) -> Iterator[int]:
    """Runs `script` when the block or this process ends, in the process group that it yields."""
    shell = subprocess.Popen(
        ["/bin/sh", "-c", f"{_WAIT}; {script}", "vtasim-cleanup", *arguments],
        env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,  # Out of reach of whatever is sent to this process's group.
    )
    starter = os.getpid()
    try:
        yield shell.pid
    finally:
        if os.getpid() == starter:
            shell.communicate(b"\n")  # A line, since a forked child may be holding the pipe open.


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty folder, in TMPDIR unless `parent` is given, that does not outlast the block."""
    folder = os.path.abspath(tempfile.mkdtemp(prefix="vtasim-", dir=parent))
    with _afterwards(_REMOVE, folder):
        yield Path(folder)


def mortal_group() -> contextlib.AbstractContextManager[int]:
    """A process group that does not outlast the block.

    It is watched before anything joins it, so there is no moment at which a member could escape.
    """
    return _afterwards("kill -s KILL 0")
