"""Getting each trial measured once, on devices that come, go and misbehave.

A trial that fails moves to a device that it has not failed on. If it works there, the fault was the
first device's, which is passed over. A trial with nowhere left to go is *stranded*. Then a
*control*, a schedule that should work, tells the sound devices from the others. The failure is the
trial's own only if it recurs on every sound device.
"""

from __future__ import annotations

import functools
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

from vtasim.autotune.objective import Profile
from vtasim.autotune.standing import Standing
from vtasim.autotune.station import LOCAL, DeviceFactory
from vtasim.autotune.trial import TIMED_OUT, Attempt, Order, Setup, Venue, probe, run_trial
from vtasim.compiler import Schedule
from vtasim.errors import TuningError, VtaError
from vtasim.isa import Config
from vtasim.parallel.runners import Runner, WorkerDied
from vtasim.rpc import RemoteError
from vtasim.rpc.errors import WaitedOut
from vtasim.rpc.roster import Roster
from vtasim.schedules.records import Objective, Record

#: So many stranded trials suggest that no device works, and the others are held back.
_MOST_STRANDED = 8
#: How often a trial fails on a sound device before that is taken for its own failure.
_STRIKES = 3
_PAUSE_SECONDS = 0.5
#: The attempts of each trial that ended in a fault.
Faults = dict[Schedule, list[Attempt]]


class OtherVenue(Exception):
    """No device of the kind that the job began with is sound, and the pool has this other kind."""

    def __init__(self, venue: Venue) -> None:
        self.venue = venue


class Dispatcher:
    def __init__(self, runner: Runner, on_notice: Callable[[str], object]) -> None:
        self._runner, self._standing = runner, Standing(on_notice)
        self._disproved: set[str] = set()

    def find_venue(
        self, open_device: DeviceFactory, asked: Profile | None, config: Config
    ) -> Venue:
        """That of the first fit device. Unfit ones are waited for only if the user asks."""
        self._probe = functools.partial(probe, open_device, asked, config)
        outage = _Outage(self._standing)
        while True:
            found, roster = self._runner.call(self._probe, Roster())
            if isinstance(found, Venue):
                self._standing.note_search(roster)
                return found
            if not roster.unfit or not roster.timeout:
                raise found
            self._standing.note_search(roster)
            if not outage.waits(roster.timeout, None if roster.exhausted else found):
                raise found

    def resume_venue(self, first: Venue, logged: Collection[Objective]) -> Venue:
        """In a pool of several kinds, the kind that the log has begun, if it is still there."""
        found: Venue | VtaError = first
        seen: set[str] = set()
        while logged and isinstance(found, Venue):
            if any(map(found.objective.compares_with, logged)):
                return found
            found, roster = self._runner.call(self._probe, Roster(frozenset(seen), True))
            if not roster.reached:
                break
            seen |= {roster.reached, *roster.unfit}
        return first

    def measure(
        self, setup: Setup, schedules: Sequence[Schedule], control: Callable[[], Schedule]
    ) -> Iterator[tuple[Schedule, Record]]:
        """Each schedule with its one record, as they finish."""
        waiting, stranded = deque(schedules), deque[Schedule]()
        faults: Faults = {schedule: [] for schedule in schedules}
        # A wait that ran out may have been behind our own workers. One trial then waits alone.
        is_crowded = False

        def is_stuck() -> bool:
            return len(stranded) >= _MOST_STRANDED or not all(faults[s] for s in stranded)

        def orders() -> Iterator[Order]:
            while waiting and not is_stuck() and not is_crowded:
                schedule = waiting.popleft()
                failed_on = (attempt.device for attempt in faults[schedule] if attempt.device)
                yield Order(schedule, self._standing.resting.union(failed_on))

        while waiting or stranded:
            is_alone, is_crowded = is_crowded or self._runner.slots == 1, False
            batch = islice(orders(), 1 if is_alone else None)
            for order, found in self._runner.each(functools.partial(run_trial, setup), batch):
                attempt = self._noted(setup, order, found, faults)
                if attempt.record:
                    yield order.schedule, attempt.record
                elif attempt.fault:
                    waiting.appendleft(order.schedule)
                elif isinstance(attempt.absence, WaitedOut):
                    if is_alone:
                        raise attempt.absence
                    waiting.appendleft(order.schedule)
                    is_crowded = True
                else:
                    stranded.append(order.schedule)
            if stranded and (is_stuck() or not waiting):
                schedule = stranded.popleft()
                yield schedule, self._rescue(setup, schedule, control(), faults)
                waiting.extendleft(reversed(stranded))
                stranded.clear()

    def _noted(
        self, setup: Setup, order: Order, found: Attempt | WorkerDied, faults: Faults
    ) -> Attempt:
        if isinstance(found, WorkerDied):
            crash = setup.record(order.schedule, failure="crash", message=str(found))
            return Attempt(Roster(), record=crash)
        self._standing.note(found)
        earlier = faults.get(order.schedule, [])
        if found.fault:
            earlier.append(found)
        elif found.record and not found.record.failure and found.device:
            for failed in earlier:
                self._standing.blame(failed)
            if any(failed.device == found.device for failed in earlier):
                self._standing.readmit(found.device)
        return found

    def _attempt(self, setup: Setup, order: Order, faults: Faults) -> Attempt:
        ((_, found),) = self._runner.each(functools.partial(run_trial, setup), [order])
        attempt = self._noted(setup, order, found, faults)
        if isinstance(attempt.absence, WaitedOut):
            raise attempt.absence
        return attempt

    def _seek_other_venue(self, venue: Venue, unsound: Collection[str]) -> None:
        self._disproved.update(unsound)
        found, roster = self._runner.call(self._probe, Roster(frozenset(self._disproved), True))
        if isinstance(found, VtaError) or not roster.reached:
            return
        if not venue.objective.compares_with(found.objective):
            for name in self._standing.known - self._disproved:
                self._standing.readmit(name)
            self._standing.on_notice(f"no {venue.objective} is sound; measuring {found.objective}")
            raise OtherVenue(found)

    def _rescue(
        self, setup: Setup, schedule: Schedule, control: Schedule, faults: Faults
    ) -> Record:
        """Try a stranded trial on each device that passes the control, or wait for one."""
        standing, outage = self._standing, _Outage(self._standing)
        strikes, unsound = Counter[str | None](), set[str]()
        while True:
            spent = {name for name, count in strikes.items() if name and count >= _STRIKES}
            check = self._attempt(setup, Order(control, frozenset(spent | unsound)), {})
            if check.fault and check.device:
                standing.blame(check)
                unsound.add(check.device)
            elif check.record:
                standing.readmit(check.device or "")
                others = standing.known - {check.device} if check.device else spent
                attempt = self._attempt(setup, Order(schedule, frozenset(others)), faults)
                if attempt.record:
                    return attempt.record
                is_slow = attempt.fault and attempt.fault.cause == TIMED_OUT
                strikes[check.device or attempt.device] += _STRIKES if is_slow else 1
                if strikes[None] >= _STRIKES:  # The control kills its worker, and shows nothing.
                    raise outage.error(attempt.absence)
                outage = _Outage(standing)
            elif spent and not standing.may_return(but=spent):
                return _failure(setup, schedule, faults[schedule])
            else:
                if never_worked := unsound and not standing.has_worked:
                    self._seek_other_venue(setup.venue, unsound)
                # Devices that are there, and have never worked, are not about to.
                is_hopeless = never_worked and standing.timeout is None
                if not outage.waits(0 if is_hopeless else standing.patience, check.absence):
                    if spent:
                        return _failure(setup, schedule, faults[schedule])
                    raise outage.error(check.absence)
                unsound.clear()


def _failure(setup: Setup, schedule: Schedule, attempts: Sequence[Attempt]) -> Record:
    faults = {attempt.device: attempt.fault for attempt in attempts if attempt.fault}
    cause, message = [*faults.values()][-1] if faults else ("device error", "it was never opened")
    where = ", ".join(map(str, faults)) or LOCAL
    return setup.record(schedule, failure=cause, message=f"on {where}: {message}")


class _Outage:
    """A time in which no device is fit."""

    def __init__(self, standing: Standing) -> None:
        self._standing, self._start, self._looks = standing, time.monotonic(), 0
        self._limit = 0.0

    def waits(self, limit: float, absence: VtaError | None) -> bool:
        """Pauses before another look, unless time is up. There is always a second look."""
        self._limit, self._looks = limit, self._looks + 1
        if self._looks > 1 and time.monotonic() - self._start >= limit:
            return False
        if self._looks == 2:
            why = str(absence).partition(". ")[0] if absence else "no fit device is left"
            self._standing.on_notice(f"{why}; waiting for up to {limit:g} s")
        time.sleep(min(limit, _PAUSE_SECONDS))
        return True

    def error(self, absence: VtaError | None) -> VtaError:
        if absence and not isinstance(absence, RemoteError):
            return absence
        causes = [f"{name}: {cause}" for name, cause in self._standing.causes.items()]
        causes += [str(absence)] if absence else []
        waited = f", and none came back within {self._limit:g} s" if self._limit else ""
        heading = f"no fit device is left{waited}. Mend one, and run the job again to resume:"
        return TuningError("\n  ".join([heading, *causes]))
