"""The board that this process runs on, as a `Device` that can be flashed."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import math
import time
from typing import TYPE_CHECKING, Mapping, NamedTuple

from vtasim.board.bitfile import Bitstream
from vtasim.board.boards import require_fit
from vtasim.board.driver import Driver, HangError
from vtasim.board.host import Fpga, Host, Linux, LoadError
from vtasim.board.portable import require_portable
from vtasim.board.published import PUBLISHED, design_text
from vtasim.board.record import Record
from vtasim.board.registers import RegisterPort, identify
from vtasim.board.selftest import SelfTest
from vtasim.errors import DeviceError, VtaError
from vtasim.files import PathLike
from vtasim.isa import Config, Device, Program, Region, Result
from vtasim.isa.fields import HW_VERSIONS
from vtasim.isa.stopping import RunStopped

if TYPE_CHECKING:
    from vtasim.isa.codec import Bytes

STATE_FOLDER = "/var/lib/vtasim"

log = logging.getLogger("vtasim.board")


class SelfTestError(DeviceError):
    """A bitstream loaded, but is not the design that it was said to be."""


class _Design(NamedTuple):
    bitstream: Bitstream
    sha256: str
    driver: Driver


class Board(Device):
    """It counts as having no design, and touches no register, until one has passed the self-test.

    `state` is where the last bitstream is kept. It is loaded again at the next start, since
    anything may have been loaded in between. With `check`, programs first pass
    `check(program, "pynq")`. A run is stopped after `timeout` seconds, if not as a hang before.
    """

    backend = "pynq"

    def __init__(
        self,
        host: Host | None = None,
        *,
        state: PathLike | None = STATE_FOLDER,
        check: bool = True,
        timeout: float = 600.0,
    ) -> None:
        self._fpga = Fpga(host or Linux())
        self.facts = self._fpga.facts
        self._port = _TimedPort(self._fpga.registers())
        self._check, self._timeout = check, timeout
        self._design: _Design | None = None
        self._retired: Driver | None = None  # holds memory from before a design was lost
        self._held: set[int] = set()
        self._record = None if state is None else Record(state)
        try:
            if self._record and (remembered := self._record.recall()):
                self.flash(*remembered)
        except VtaError as error:
            log.warning("the last design was not restored: %s", error)

    @property
    def loaded(self) -> str | None:
        """The SHA-256 of the loaded bitstream's payload."""
        return self._design.sha256 if self._design else None

    @property
    def config(self) -> Config:
        return self._working().driver.config

    def _working(self) -> _Design:
        design = self._design
        if design is None:
            raise DeviceError("no design is loaded on the board; load one with `vtasim flash`")
        return design

    def flash(self, bitstream: Bitstream, config: Config, force: bool = False) -> bool:
        """Load and test a bitstream of this design. False if it was loaded already."""
        require_fit(bitstream, self.facts)
        if not force and self.loaded == bitstream.sha256 and self.config == config:
            return False
        if self._held:
            raise DeviceError("free the board's memory before flashing it")
        try:
            self._fpga.load(bitstream)
        except LoadError as error:
            if error.untouched and self._design:
                raise LoadError(f"{error}. The design from before is still loaded", True) from None
            self._lose_design()
            raise
        self._lose_design()
        self._release_retired()
        self._self_test(bitstream, config)
        self._design = _Design(bitstream, bitstream.sha256, Driver(config, self._port, self._fpga))
        log.info("loaded %s", design_text(config))
        try:
            if self._record:
                self._record.save(bitstream, config)
        except VtaError as error:
            log.warning("the design will not be restored at the next start: %s", error)
        return True

    def _lose_design(self) -> None:
        if self._design:
            self._retired, self._design = self._design.driver, None
        if self._record:
            with contextlib.suppress(OSError):
                self._record.forget()

    def _release_retired(self) -> None:
        if self._retired:
            self._retired.close()
            self._retired = None

    def _self_test(self, bitstream: Bitstream, config: Config) -> None:
        identity = identify(self._port)
        # The published bitstream cannot say its sizes, but it surely has no extensions.
        built = identity.config if identity else config.with_extensions()
        if config.obstacles(built):
            raise SelfTestError(_another_design(config, built))
        with contextlib.closing(SelfTest(self._fpga)) as test:
            failure = test.failure(config, self._port)
            if not failure:
                return
            for suspect in [] if identity else self._suspects(config):
                self._fpga.load(bitstream)
                if not test.failure(suspect, self._port):
                    raise SelfTestError(_another_design(config, suspect))
            self._fpga.load(bitstream)  # stops whatever the last test left running
        raise SelfTestError(
            f"the bitstream loaded, but the self-test of {design_text(config)} {failure}, and it "
            "is none of the published designs. Flash it with the --config that it was built from"
        )

    def _suspects(self, config: Config) -> list[Config]:
        suspects = []
        for hw_ver in HW_VERSIONS:
            with contextlib.suppress(VtaError):  # a design need not encode in every version
                suspects.append(dataclasses.replace(config, hw_ver=hw_ver))
        suspects += [entry.config for entry in PUBLISHED if entry.board == self.facts.name]
        return [suspect for suspect in dict.fromkeys(suspects) if suspect != config]

    def allocate(self, nbytes: int) -> Region:
        region = self._working().driver.allocate(nbytes)
        self._held.add(region.handle)
        return region

    def free(self, region: Region) -> None:
        (self._retired or self._working().driver).free(region)
        self._held.remove(region.handle)

    def write(self, region: Region, data: Bytes) -> None:
        self._working().driver.write(region, data)

    def read(self, region: Region) -> Bytes:
        return self._working().driver.read(region)

    def run(self, program: Program, regions: Mapping[str, Region]) -> Result:
        """Timed here, from the start signal to the done flag. Memory survives a hang."""
        design = self._working()
        if self._check:
            require_portable(program)
        try:
            self._port.limit(self._timeout)
            return design.driver.run(program, regions)
        except HangError as hang:
            cause = str(hang).partition("; load the bitstream again")[0]
            raise HangError(f"the board hung: {cause}. {self._recover(design)}") from None
        except (KeyboardInterrupt, RunStopped):
            self._recover(design)  # the hardware must not write to memory that is being freed
            raise
        finally:
            self._port.limit(math.inf)

    def _recover(self, design: _Design) -> str:
        log.warning("loading the bitstream again after a run that did not finish")
        try:
            self._fpga.load(design.bitstream)
        except LoadError as error:
            self._lose_design()
            return f"No design is loaded now, since {error}"
        return (
            "The bitstream has been loaded again, and the board is ready. If it recurs, check "
            "the program with `vtasim check --target pynq`, and the board's power supply"
        )

    def close(self) -> None:
        if self._design:
            self._retired, self._design = self._design.driver, None
        self._release_retired()
        if self._record:
            self._record.close()

    def __enter__(self) -> Board:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _TimedPort:
    """Ends the driver's polling at a time limit that holds however long the program is."""

    def __init__(self, port: RegisterPort) -> None:
        self._port = port
        self.limit(math.inf)

    def limit(self, seconds: float) -> None:
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    def read(self, offset: int) -> int:
        if time.monotonic() > self._deadline:
            raise HangError(f"the run did not finish within the limit of {self._seconds:g} s")
        return self._port.read(offset)

    def write(self, offset: int, value: int) -> None:
        self._port.write(offset, value)


def _another_design(claimed: Config, found: Config) -> str:
    keys = "; ".join(
        f"{key} is {ours} in the configuration and {theirs} in the bitstream"
        for key, (ours, theirs) in claimed.obstacles(found).items()
    )
    return (
        f"the self-test found that the bitstream is {design_text(found)}: {keys}. Put its values "
        "in your vta_config.json and flash again, or flash a bitstream of your design"
    )
