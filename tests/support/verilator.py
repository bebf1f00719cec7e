"""Getting a Verilator for the tests, as a user would. The RTL is never skipped for want of one.

`python -m tests.support.verilator` prints the path of one that is new enough for cocotb.
"""

import contextlib
import os
import sys
from functools import cache

import pytest

from vtasim.tsim.install import install_verilator
from vtasim.tsim.verilator import SETTING, ToolError, find_verilator

COCOTB_NEEDS = "5.036"


@cache
def modern_verilator():
    """One that cocotb can use: the machine's own if it will do."""
    with contextlib.suppress(ToolError):
        return find_verilator(COCOTB_NEEDS)
    return install_verilator(progress=lambda line: print(line, file=sys.__stderr__))


def provide_verilator():
    """Name one in the setting, so that a test with a cache of its own finds it too."""
    try:
        verilator = find_verilator()
    except ToolError as missing:
        if SETTING in os.environ:
            pytest.exit(str(missing), 1)
        try:
            verilator = modern_verilator()
        except ToolError as error:
            pytest.exit(str(error), 1)
    os.environ[SETTING] = str(verilator.path)


if __name__ == "__main__":
    try:
        print(modern_verilator().path)
    except ToolError as error:
        sys.exit(f"error: {error}")
