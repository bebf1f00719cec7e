"""Each run of layers that needs no host becomes one program, and all their data joins the pool."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vtasim.compiler import lang
from vtasim.graph import ir
from vtasim.graph.plan.state import Plan
from vtasim.graph.runtime.executable import Executable, Launch, Loop, Memory, Slot, Step
from vtasim.isa import Buffer, Tensor

#: The buffer of a linked program that holds every layer's inputs and outputs.
ACTIVATIONS = "activations"
#: Longer runs of layers are cut, since a board keeps the instructions in contiguous memory too.
_MOST_INSTRUCTIONS = 1 << 19


def link(plan: Plan) -> Plan:
    linker = _Linker(plan.executable)
    steps = tuple(linker.linked(plan.executable.steps))
    done = replace(plan.executable, steps=steps, tensors=linker.slots, constants=linker.constants)
    return replace(plan, executable=done)


class _Linker:
    def __init__(self, executable: Executable) -> None:
        self.slots, self.constants = dict(executable.tensors), dict(executable.constants)
        self._names, self._alignment = ir.Names(self.slots), executable.config.alignment
        self._scratch_end = executable.device_bytes(Memory.SCRATCH)
        #: Launches of one program, as attention's are, share its buffers.
        self._bound: dict[Buffer, str] = {}

    def linked(self, steps: Iterable[Step]) -> Iterator[Step]:
        def stays_on_device(step: Step) -> bool:
            return isinstance(step, Launch) and not step.layers[0].needs_host

        for is_run, group in itertools.groupby(steps, stays_on_device):
            if is_run:
                launches = (step for step in group if isinstance(step, Launch))
                yield from (self._complete(self._joined(run)) for run in _cut_to_size(launches))
                continue
            for step in group:
                if isinstance(step, Loop):
                    step = replace(step, body=tuple(self.linked(step.body)))
                yield self._complete(step) if isinstance(step, Launch) else step

    def _joined(self, run: list[Launch]) -> Launch:
        def place(name: str) -> lang.Within:
            return lang.Within(ACTIVATIONS, self.slots[name].offset)

        parts = [(one.program, {b: place(to) for b, to in one.bindings.items()}) for one in run]
        program = lang.link(parts)
        scratch = self._new(ACTIVATIONS, program.buffer(ACTIVATIONS), Memory.SCRATCH)
        return Launch(tuple(one.layers[0] for one in run), program, {ACTIVATIONS: scratch})

    def _complete(self, launch: Launch) -> Launch:
        """With a place for every other buffer: a constant, or scratch that nothing shares."""
        others = [b for b in launch.program.buffers if b.name not in launch.bindings]
        owners = {f"part{at}": layer.node.name for at, layer in enumerate(launch.layers)}
        for buffer in (buffer for buffer in others if buffer not in self._bound):
            part, _, name = buffer.name.partition(".")
            stem = f"{owners.get(part) or owners['part0']}.{name or part}"
            if buffer.data is None:
                offset = -(-self._scratch_end // self._alignment) * self._alignment
                self._bound[buffer] = self._new(stem, buffer, Memory.SCRATCH, offset)
                self._scratch_end = offset + buffer.nbytes
            else:
                self._bound[buffer] = self._new(stem, buffer, Memory.CONSTANT)
                self.constants[self._bound[buffer]] = buffer.data
        bindings = {buffer.name: self._bound[buffer] for buffer in others}
        return replace(launch, bindings={**launch.bindings, **bindings})

    def _new(self, stem: str, buffer: Buffer, memory: Memory, offset: int = 0) -> str:
        layout, name = buffer.tensor or Tensor((buffer.nbytes,), "uint8"), self._names.unused(stem)
        value = ir.Value(layout.shape, layout.dtype, place=ir.Place.DEVICE)
        self.slots[name] = Slot(value, memory, offset, layout)
        return name


def _cut_to_size(launches: Iterable[Launch]) -> list[list[Launch]]:
    runs: list[list[Launch]] = []
    length = _MOST_INSTRUCTIONS
    for launch in launches:
        length += len(launch.program)
        if length > _MOST_INSTRUCTIONS:
            runs.append([])
            length = len(launch.program)
        runs[-1].append(launch)
    return runs
