"""What the compiler refuses."""

import linecache
from typing import NamedTuple

from vtasim.errors import VtaError


class WorkloadError(VtaError):
    """A workload is malformed, or its arrays do not agree with each other."""


class ScheduleError(VtaError):
    """A schedule is malformed or does not fit the design."""


class CopyError(VtaError):
    """No LOAD or STORE instructions do what a copy describes. `loop` names the loop at fault."""

    def __init__(self, message: str, loop: str | None = None) -> None:
        super().__init__(message)
        #: The name of the loop at fault, or None.
        self.loop = loop


class Line(NamedTuple):
    """A place in a kernel's source."""

    file: str
    number: int


class KernelError(VtaError):
    """A mistake in a kernel. `line` is where it was made."""

    def __init__(self, message: str, line: Line | None = None) -> None:
        super().__init__(message, line)
        self.message, self.line = message, line

    def __str__(self) -> str:
        if not self.line:
            return self.message
        source = linecache.getline(*self.line).strip()
        return f"{self.line.file}:{self.line.number}: {self.message}\n    {source}".rstrip()
