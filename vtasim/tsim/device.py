"""The `Device`: the board's driver on the Verilated core."""

import hashlib
from collections.abc import Mapping
from typing import Self

from vtasim.board import Driver
from vtasim.errors import ConfigError
from vtasim.files import PathLike
from vtasim.isa import Config, Program, Region, Result
from vtasim.isa.device import require_runnable
from vtasim.isa.guard import Guard
from vtasim.timing import RtlTiming, state_timing
from vtasim.tsim.cache import Progress
from vtasim.tsim.core import Core
from vtasim.tsim.cosim import Cosimulation
from vtasim.tsim.sources import sources


class Tsim(Driver):
    """Runs programs on the RTL, cycle by cycle. A design is built on first use, and cached.

    The memory answers after `latency` cycles, over a bus of `bus_bits`, at up to `bandwidth` bytes
    a cycle each way. Each of its channels pauses in a cycle with probability `stalls`, by `seed`.
    `waves` names an FST file that is complete after `close`. With `cosim`, every instruction is
    compared with fsim as it completes, and with `assertions` the RTL checks itself in every cycle.
    Each run starts with empty scratchpads, as on fsim, unless `keep_state` leaves them as a board
    would. `timeout` bounds a run, in seconds. `rtl` is a folder of sources to use in place of ours,
    and `progress` receives a line at each stage of a build.
    """

    backend = "tsim"

    def __init__(
        self,
        config: Config | None = None,
        *,
        bus_bits: int = 64,
        latency: int = 20,
        bandwidth: int | None = None,
        stalls: float = 0.0,
        seed: int = 0,
        waves: PathLike | None = None,
        cosim: bool = False,
        assertions: bool = False,
        keep_state: bool = False,
        timeout: float | None = None,
        rtl: PathLike | None = None,
        progress: Progress | None = None,
    ) -> None:
        if cosim and keep_state:
            raise ConfigError("co-simulation starts from empty scratchpads; drop keep_state")
        self._cosim, self._keep_state = cosim, keep_state
        self.core = Core(
            config,
            bus_bits=bus_bits,
            latency=latency,
            bandwidth=bandwidth,
            stalls=stalls,
            seed=seed,
            waves=waves,
            assertions=assertions,
            rtl=rtl,
            progress=progress,
        )
        conditions: dict[str, float | str] = {"stalls": stalls} if stalls else {}
        if rtl and (edited := sources(self.core.config, rtl)) != sources(self.core.config, None):
            conditions["sources"] = hashlib.sha256("".join(edited.values()).encode()).hexdigest()[
                :8
            ]
        self.timing = state_timing(RtlTiming(latency, bus_bits, bandwidth), **conditions)
        cycles_per_beat = round((latency + bus_bits) / (1 - stalls))
        super().__init__(self.core.config, self.core, self.core, timeout, cycles_per_beat)
        self._guard = Guard(copyable=not waves)

    def run(self, program: Program, regions: Mapping[str, Region]) -> Result:
        with self._guard:
            if not self._keep_state:
                self.core.clear_scratchpads()
            if not self._cosim:
                return super().run(program, regions)
            require_runnable(self.config, program, regions)
            self.core.observe(Cosimulation(self.core, program, regions, self._view).retired)
            try:
                return super().run(program, regions)
            finally:
                self.core.observe(None)

    def _release(self) -> None:
        super()._release()
        self.core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
