"""Keeping the time while a client waits for a device."""

from __future__ import annotations

import time
from typing import Callable

from vtasim.errors import VtaError
from vtasim.rpc.errors import WaitedOut

#: A job's workers wait for each other all the time, which is no news.
_JOBS_QUIET_SECONDS = 3.0


class Wait:
    """Passes on each new reason for the wait, and ends it after `timeout`."""

    def __init__(
        self, timeout: float | None, on_wait: Callable[[str], None] | None, in_job: bool = False
    ) -> None:
        if timeout is not None and not timeout >= 0:
            raise VtaError(f"cannot wait for {timeout} s; give a time of 0 or more")
        self.timeout, self._on_wait = timeout, on_wait
        self._quiet_seconds = _JOBS_QUIET_SECONDS if in_job else 0.0
        self._start = time.monotonic()
        self._last_reason = ""

    def because(self, server: str, why: str) -> None:
        waited = time.monotonic() - self._start
        if self.timeout is not None and waited > self.timeout:
            raise WaitedOut(server, "lease", f"no device within {self.timeout:g} s: {why}")
        if self._on_wait and why != self._last_reason and waited >= self._quiet_seconds:
            self._on_wait(f"waiting at {server}: {why}")
            self._last_reason = why
