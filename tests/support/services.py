"""Trackers, servers and Dask clusters in processes of their own, on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VTASIM = (sys.executable, "-m", "vtasim")


def until(condition, seconds=60):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited condition never came true"
        time.sleep(0.02)
    return value


def living_processes(group):
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,pgid=,stat="], text=True)
    rows = (line.split() for line in listing.splitlines())
    return [int(pid) for pid, its, state in rows if int(its) == group and state[0] != "Z"]


@contextlib.contextmanager
def process(*command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*map(str, command)], start_new_session=True, **pipes) as started:
        try:
            yield started
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)


@contextlib.contextmanager
def dask_cluster(workers=1, threads=1, worker_flags=("--no-nanny",), scheduler_flags=()):
    """Gives the scheduler's address and the workers' processes. It writes to the current folder."""
    dask, file = (sys.executable, "-m", "dask"), Path("scheduler.json")
    local = ("--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", file)
    local += ("--dashboard-address", "127.0.0.1:0")
    worker = (*dask, "worker", *local, "--nthreads", threads, *worker_flags)
    with contextlib.ExitStack() as stack:
        stack.enter_context(process(*dask, "scheduler", "--port", 0, *local, *scheduler_flags))
        started = [stack.enter_context(process(*worker)) for _ in range(workers)]
        yield json.loads(until(lambda: file.exists() and file.read_text()))["address"], started


class Service:
    """`vtasim ARGUMENTS...`, once it listens. Leaving the `with` block ends all its processes."""

    def __init__(self, *arguments, command=VTASIM, **options):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            start_new_session=True,
            **options,
        )
        line = self.process.stdout.readline()
        if "listening on" not in line:
            log = self.log
            self.__exit__()
            raise AssertionError(f"it did not start: {line}{log}")
        self.address = line.split()[-1]
        self.port = int(self.address.rpartition(":")[2])

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()

    def living_processes(self):
        """The ids of the service's processes, itself included, that have not ended."""
        return living_processes(self.process.pid)

    def workers(self):
        return [pid for pid in self.living_processes() if pid != self.process.pid]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdout.close()
        self._log.close()
