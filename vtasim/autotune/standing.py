"""What a job has learnt of each of its devices."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection

from vtasim.autotune.trial import LOST, Attempt
from vtasim.rpc.roster import Roster

#: With no --wait, a job that has lost its devices waits this long, which covers a board's reboot.
USUAL_WAIT_SECONDS = 120.0
#: While other devices work, one that is passed over is tried again after so long. One that only
#: lost its connection is no longer on offer if it is dead, and may be sound once restarted.
_REST_SECONDS, _REST_AFTER_LOSS_SECONDS = 30.0, 2.0
#: Or after this many times what its failure cost, so that one that hangs takes little of the job.
_REST_PER_SECOND_LOST = 10


class Standing:
    def __init__(self, on_notice: Callable[[str], object]) -> None:
        self.on_notice = on_notice
        #: Each device that has been passed over, and the latest reason.
        self.causes: dict[str, str] = {}
        #: Every device that has been met.
        self.known: set[str] = set()
        self.is_remote = False
        #: The user's --wait.
        self.timeout: float | None = None
        self._resting_until: dict[str, float] = {}
        self._worked_at: dict[str, float] = {}

    @property
    def resting(self) -> frozenset[str]:
        now = time.monotonic()
        return frozenset(name for name, until in self._resting_until.items() if until > now)

    @property
    def has_worked(self) -> bool:
        return bool(self._worked_at)

    @property
    def patience(self) -> float:
        """How long a device may take to come back. One of this process never does."""
        if not self.is_remote:
            return 0.0
        return USUAL_WAIT_SECONDS if self.timeout is None else self.timeout

    def may_return(self, but: Collection[str]) -> bool:
        """Whether another device has worked so lately that it is still awaited."""
        since = time.monotonic() - self.patience
        return any(when > since for name, when in self._worked_at.items() if name not in but)

    def note_search(self, roster: Roster, seconds: float = 0.0) -> None:
        if roster.is_remote:
            self.is_remote, self.timeout = True, roster.timeout
        for name, error in roster.unfit.items():
            self.pass_over(name, error.cause, max(_REST_SECONDS, _REST_PER_SECOND_LOST * seconds))

    def note(self, attempt: Attempt) -> None:
        self.note_search(attempt.roster, attempt.seconds)
        if attempt.device:
            self.known.add(attempt.device)
            if attempt.record:
                self._worked_at[attempt.device] = time.monotonic()

    def blame(self, failed: Attempt) -> None:
        """For an attempt whose fault has turned out to be its device's."""
        assert failed.device and failed.fault
        least = _REST_AFTER_LOSS_SECONDS if failed.fault.cause == LOST else _REST_SECONDS
        rest = max(least, _REST_PER_SECOND_LOST * failed.seconds)
        self.pass_over(failed.device, failed.fault.message, rest)

    def pass_over(self, name: str, cause: str, rest: float) -> None:
        if name not in self.causes:
            self.on_notice(f"passing over {name}: {cause}")
        self.causes[name] = cause
        self.known.add(name)
        self._resting_until[name] = time.monotonic() + rest

    def readmit(self, name: str) -> None:
        self._resting_until.pop(name, None)
