"""An executable as text: its memory, and then its steps."""

from collections.abc import Iterable, Iterator

from vtasim.display import counted
from vtasim.graph.ir.printer import format_node, format_tensor, listing
from vtasim.graph.runtime.executable import Conversion, Executable, Launch, Loop, Memory, Step


def format_executable(executable: Executable) -> str:
    lines = [f"executable for {executable.config.name}"]
    for memory in Memory:
        slots = {name: slot for name, slot in executable.tensors.items() if slot.memory is memory}
        size = executable.device_bytes(memory)
        lines += [f"{memory} memory{f', {size:,} bytes on the device' * bool(size)}"] * bool(slots)
        for name, slot in slots.items():
            where = f" at {slot.offset:#x}" if memory in (Memory.STATE, Memory.SCRATCH) else ""
            lines.append(f"  {format_tensor(name, slot.value)}{where}")
    return listing([*lines, "steps", *_steps(executable.steps, "  ")], executable.outputs)


def _steps(steps: Iterable[Step], indent: str) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Loop):
            yield f"{indent}loop {step.index} below {step.count}{', backwards' * step.reverse}"
            yield from _steps(step.body, indent + "  ")
        elif isinstance(step, Launch):
            smaller = "".join(f", or {len(one):,} if {step.dim} <= {n}" for n, one in step.smaller)
            layers = ", ".join(layer.node.name for layer in step.layers)
            yield f"{indent}launch {counted(len(step.program), 'instruction')}{smaller}  # {layers}"
            for buffer, tensor in step.bindings.items():
                moved = f" + {step.strides[buffer]} * {step.dim}" if buffer in step.strides else ""
                yield f"{indent}  {buffer} = {tensor}{moved}"
        else:
            kind = "convert" if isinstance(step, Conversion) else "host"
            outputs = ", ".join(step.node.outputs)
            yield f"{indent}{kind} {outputs} = {format_node(step.node)}  # {step.layer.node.name}"
