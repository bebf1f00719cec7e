import json
import signal
import socket
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from tests.support.lab import Lab
from tests.support.verilator import provide_verilator
from vtasim.cli.main import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    # Background jobs start with Ctrl-C ignored, and under nohup a hang-up too. Our children would
    # inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    provide_verilator()


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs `vtasim ...` in this process. An error that would be a traceback fails the test."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        code = stopped.value.code or 0
        if isinstance(code, str):
            print(code, file=sys.stderr)
            code = 1
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def dead_address():
    """One of ours, at which nothing accepts a connection."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"
