"""What a model keeps on a device: its programs with their weights, and room for its activations."""

from __future__ import annotations

import contextlib

from vtasim.errors import DeviceError
from vtasim.graph.ir import Array
from vtasim.graph.runtime.launches import ACTIVATIONS, Itinerary, Launch
from vtasim.graph.runtime.plan import Step
from vtasim.isa import Device, Loaded


class Residence:
    """Closing `cleanup` frees it all."""

    def __init__(self, itinerary: Itinerary, device: Device, cleanup: contextlib.ExitStack) -> None:
        self._device, self._layouts = device, itinerary.plan.layouts
        activations = device.allocate(max(1, itinerary.activations.nbytes))

        def release(failure: object, *_: object) -> None:
            # A dead device must not hide the error that killed it.
            with contextlib.suppress(*([DeviceError] if failure else [])):
                device.free(activations)

        cleanup.push(release)
        #: Where each int8 tensor lies, while it is alive.
        self.regions = {
            name: activations.slice(offset, self._layouts[name].nbytes)
            for name, offset in itinerary.activations.offsets.items()
        }
        self.loaded: dict[Step | Launch, Loaded] = {}
        # Steps that share a program with no data of its own, as attention's do, share buffers.
        by_program: dict[object, Loaded] = {}
        for stage in itinerary.stages:
            if stage.program:
                if stage.program not in by_program:
                    given = {ACTIVATIONS: activations} if isinstance(stage, Launch) else {}
                    loaded = cleanup.enter_context(Loaded(device, stage.program, given))
                    by_program[stage.program] = loaded
                self.loaded[stage] = by_program[stage.program]

    def read(self, name: str) -> Array:
        return self._layouts[name].unpack(self._device.read(self.regions[name]))

    def write(self, name: str, values: Array) -> None:
        self.write_packed(name, self._layouts[name].pack(values))

    def write_packed(self, name: str, packed: Array) -> None:
        self._device.write(self.regions[name], packed)
