"""What an executable keeps on a device: its constants, its state, and room for its scratch."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress

from vtasim.errors import DeviceError
from vtasim.graph.ir import Array
from vtasim.graph.runtime.executable import Executable, Launch, Memory
from vtasim.isa import Device, Region, Result


class Residence:
    """Closing `cleanup` frees it all."""

    def __init__(self, executable: Executable, device: Device, cleanup: ExitStack) -> None:
        self._device, self._slots = device, executable.tensors

        def allocate(nbytes: int) -> Region:
            region = device.allocate(max(1, nbytes))

            @cleanup.push
            def release(failure: object, *_: object) -> None:
                # A dead device must not hide the error that killed it.
                with suppress(*([DeviceError] if failure else [])):
                    device.free(region)

            return region

        sizes = {one: executable.device_bytes(one) for one in (Memory.SCRATCH, Memory.STATE)}
        stretches = {memory: allocate(size) for memory, size in sizes.items() if size}
        #: Where each tensor of the device lies, while it is alive.
        self.regions: dict[str, Region] = {}
        for name, slot in self._slots.items():
            if slot.layout:
                whole = stretches.get(slot.memory) or allocate(slot.nbytes)
                self.regions[name] = whole.slice(slot.offset, slot.nbytes)
            if slot.layout and slot.memory is Memory.CONSTANT:
                self.write(name, executable.constants[name])

    def read(self, name: str) -> Array:
        layout = self._slots[name].layout
        assert layout
        return layout.unpack(self._device.read(self.regions[name]))

    def write(self, name: str, packed: Array) -> None:
        self._device.write(self.regions[name], packed)

    def run(self, launch: Launch, sizes: Mapping[str, int]) -> Result:
        regions = {buffer: self.regions[name] for buffer, name in launch.bindings.items()}
        for buffer, stride in launch.strides.items():
            skipped = stride * sizes[launch.dim]
            regions[buffer] = regions[buffer].slice(skipped, regions[buffer].nbytes - skipped)
        fitting = (program for most, program in launch.smaller if sizes[launch.dim] <= most)
        return self._device.run(next(fitting, launch.program), regions)
