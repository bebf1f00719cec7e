"""A worker's device and its data, kept from trial to trial."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from vtasim.autotune.measurement import Verifier
from vtasim.compiler import Operator
from vtasim.compiler.operator import Example
from vtasim.errors import DeviceError, VtaError
from vtasim.isa import Config, Device, Loaded, Program, Region, Result, traits_of

if TYPE_CHECKING:
    from vtasim.isa.codec import Bytes

DeviceFactory = Callable[[Config], Device]

#: The name of a device that no server holds.
LOCAL = "the device"


class WrongOutput(DeviceError):
    pass


class Station:
    def __init__(self, operator: Operator, config: Config) -> None:
        self._operator, self._config = operator, config
        self._device: Device | None = None
        self._regions: dict[str, Region] = {}
        self._example: Example | None = None
        self._verifier: Verifier | None = None
        self._packed: dict[str, Bytes] = {}

    def turn_to(self, operator: Operator) -> None:
        if operator != self._operator:
            try:
                while self._device and self._regions:
                    self._device.free(self._regions.popitem()[1])
            except VtaError:
                self.close()
            self._operator, self._example, self._verifier, self._packed = operator, None, None, {}

    @property
    def example(self) -> Example:
        self._example = self._example or self._operator.example(self._config)
        return self._example

    def open(self, open_device: Callable[[], Device]) -> Device:
        self._device = self._device or open_device()
        return self._device

    @contextlib.contextmanager
    def loaded(self, device: Device, program: Program) -> Iterator[Loaded]:
        """A leased device goes back afterwards, since other workers may wait for it.

        So does any after a fault, which may have damaged the inputs that it holds.
        """
        try:
            with Loaded(device, program, self._inputs_on(device, program)) as loaded:
                yield loaded
        except BaseException:
            self.close()
            raise
        if traits_of(device).leased:
            self.close()

    def _inputs_on(self, device: Device, program: Program) -> dict[str, Region]:
        """The regions of the inputs, filled, and those of the outputs."""
        if not self._packed:
            inputs = self.example.inputs
            self._packed = {name: program.buffer(name).pack(inputs[name]) for name in inputs}
        if not self._regions:
            for name in (*self._packed, *self.example.outputs):
                self._regions[name] = device.allocate(program.buffer(name).nbytes)
            for name, data in self._packed.items():
                device.write(self._regions[name], data)
        return self._regions

    def verified_run(self, loaded: Loaded) -> Result:
        if not self._verifier:
            self._verifier = Verifier(loaded.program, self.example.outputs)
        result, mismatch = self._verifier.run(loaded)
        if mismatch:
            raise WrongOutput(mismatch)
        return result

    def close(self) -> None:
        device, self._device, self._regions = self._device, None, {}
        if device:
            with contextlib.suppress(VtaError):
                device.close()


_worker = threading.local()


def station_for(job: str, operator: Operator, config: Config) -> Station:
    """This thread's. Another `job` gets a new one, since it may use other devices."""
    if vars(_worker).get("job") != job:
        release_device()
        _worker.job, _worker.station = job, Station(operator, config)
    station: Station = _worker.station
    station.turn_to(operator)
    return station


def release_device() -> None:
    vars(_worker).pop("job", None)
    if station := vars(_worker).pop("station", None):
        station.close()
