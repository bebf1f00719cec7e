"""What a worker does: compile one schedule, run it, verify it and time it."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from vtasim.autotune.errors import TuningError
from vtasim.autotune.measurement import Verifier
from vtasim.autotune.objective import Profile, objective_on, require_comparable
from vtasim.compiler import Operator, Schedule
from vtasim.compiler.operator import OUTPUT, Example
from vtasim.errors import ConfigError, DeviceError, ProgramError, VtaError
from vtasim.isa import Config, Device, Loaded, Program, Region, Result, traits_of
from vtasim.schedules.records import BOARD, WRONG, Objective, Record
from vtasim.timing import cycles

DeviceFactory = Callable[[Config], Device]

BOARD_RUNS = 5
NOT_COMPILED, REFUSED = "does not compile", "program refused"
_ATTEMPTS, _RETRY_SECONDS = 4, 0.5


@dataclass(frozen=True)
class Setup:
    """What the trials of one operator share. `job` tells a worker when its device is stale."""

    job: str
    config: Config
    open_device: DeviceFactory
    operator: Operator
    #: The timing that the job was given, if any, and the profile that predicts its trials.
    asked: Profile | None
    timing: Profile
    objective: Objective
    tuner: str

    def record(self, schedule: Schedule, backend: str = "", **result: float | str | None) -> Record:
        return Record(
            kind=self.operator.kind,
            workload=str(self.operator),
            design=self.config.name,
            hw_ver=self.config.hw_ver,
            timing=self.objective.timing,
            revision=self.objective.revision or self.timing.revision,
            backend=backend or self.objective.backend,
            virtual=self.objective.virtual or None,
            schedule=str(schedule),
            tuner=self.tuner,
            time=round(time.time(), 3),
            **result,  # type: ignore[arg-type]
        )


def probe(
    open_device: DeviceFactory, asked: Profile | None, config: Config
) -> tuple[Objective, Profile]:
    """Opening the device once also builds tsim, before the workers need it."""
    with contextlib.closing(open_device(config)) as device:
        return objective_on(device, asked)


def estimate(setup: Setup, schedule: Schedule) -> float:
    """The timing model's cycles; infinite for a schedule that does not compile."""
    try:
        return cycles(setup.operator.compile(setup.config, schedule), setup.timing)
    except VtaError:
        return np.inf


def run_trial(setup: Setup, schedule: Schedule) -> Record:
    """A fault of the trial is in the record. Having no device at all is raised."""
    from vtasim.rpc import ConnectionLost, RemoteTimeout

    try:
        program = setup.operator.compile(setup.config, schedule)
    except VtaError as error:
        return setup.record(schedule, failure=NOT_COMPILED, message=str(error))
    station, attempt = _station_for(setup), 1
    while True:
        opened = False
        try:
            with station.device() as device:
                opened = True
                return _measure(setup, schedule, station, device, program)
        except _WrongOutput as error:
            return setup.record(schedule, failure=WRONG, message=str(error))
        except VtaError as error:
            lost = isinstance(error, ConnectionLost)
            if lost and attempt < _ATTEMPTS:
                time.sleep(_RETRY_SECONDS * (attempt - 1))
                attempt += 1
            elif not opened or isinstance(error, ConfigError | TuningError):
                raise
            else:
                causes = {
                    "connection lost": lost,
                    "timed out": isinstance(error, RemoteTimeout),
                    REFUSED: isinstance(error, ProgramError),
                }
                cause = next((name for name, holds in causes.items() if holds), "device error")
                return setup.record(schedule, failure=cause, message=str(error))


class _WrongOutput(DeviceError):
    pass


def _measure(
    setup: Setup, schedule: Schedule, station: _Station, device: Device, program: Program
) -> Record:
    objective, _ = objective_on(device, setup.asked)
    require_comparable(setup.objective, objective)
    backend = objective.backend
    if backend == BOARD:  # The check of what a board can run looks at constant data.
        program = program.with_data(station.example.inputs)
    with Loaded(device, program, station.inputs_on(device, program)) as loaded:
        first = station.verified_run(loaded)  # On a board, this one only warms up.
        if backend != BOARD:
            counted = cycles(program, setup.timing) if backend == "fsim" else first.cycles
            return setup.record(schedule, backend, cycles=counted)
        runs = [station.verified_run(loaded) for _ in range(BOARD_RUNS)]
    times = [run.seconds for run in runs]
    seconds = float(np.median(times))
    spread = round((max(times) - min(times)) / seconds, 4)
    return setup.record(schedule, cycles=runs[-1].cycles, seconds=seconds, spread=spread)


class _Station:
    """A worker's device, and the data of the operator in hand, kept from trial to trial."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._device: Device | None = None
        self._regions: dict[str, Region] = {}
        self._example: Example | None = None
        self._verifier: Verifier | None = None
        self._packed: dict[str, np.typing.NDArray[np.uint8]] = {}

    def turn_to(self, setup: Setup) -> None:
        if setup.operator != self.setup.operator:
            while self._device and self._regions:
                self._device.free(self._regions.popitem()[1])
            self._example, self._verifier, self._packed = None, None, {}
        self.setup = setup

    @property
    def example(self) -> Example:
        self._example = self._example or self.setup.operator.example(self.setup.config)
        return self._example

    @contextlib.contextmanager
    def device(self) -> Iterator[Device]:
        """A leased device goes back after each trial, since other workers may wait for it.

        So does any after a fault, which may have damaged the inputs that it holds.
        """
        device = self._device = self._device or self.setup.open_device(self.setup.config)
        try:
            yield device
        except BaseException:
            self.close()
            raise
        if traits_of(device).leased:
            self.close()

    def inputs_on(self, device: Device, program: Program) -> dict[str, Region]:
        """The regions of the inputs, filled, and that of the output."""
        if not self._packed:
            inputs = self.example.inputs
            self._packed = {name: program.buffer(name).pack(inputs[name]) for name in inputs}
        if not self._regions:
            for name in (*self._packed, OUTPUT):
                self._regions[name] = device.allocate(program.buffer(name).nbytes)
            for name, data in self._packed.items():
                device.write(self._regions[name], data)
        return self._regions

    def verified_run(self, loaded: Loaded) -> Result:
        if not self._verifier:
            self._verifier = Verifier(loaded.program.buffer(OUTPUT), self.example.expected)
        result, mismatch = self._verifier.run(loaded)
        if mismatch:
            raise _WrongOutput(mismatch)
        return result

    def close(self) -> None:
        device, self._device, self._regions = self._device, None, {}
        if device:
            with contextlib.suppress(VtaError):
                device.close()


_worker = threading.local()


def _station_for(setup: Setup) -> _Station:
    station: _Station | None = vars(_worker).get("station")
    if station is None or station.setup.job != setup.job:
        release_device()
        station = _worker.station = _Station(setup)
    station.turn_to(setup)
    return station


def release_device() -> None:
    if station := vars(_worker).pop("station", None):
        station.close()
