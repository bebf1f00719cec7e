"""The part of an operator's space that a job searches."""

import dataclasses

import numpy as np

from vtasim.autotune.search import SOUGHT
from vtasim.compiler import Operator
from vtasim.compiler.schedule import KNOBS
from vtasim.compiler.space import Space
from vtasim.errors import TuningError
from vtasim.estimate import Costs
from vtasim.estimate.energy import Activity, estimate_energy, priced
from vtasim.estimate.objectives import CYCLES, ENERGY
from vtasim.isa import Config
from vtasim.isa.fields import INSTRUCTION_BYTES
from vtasim.schedules import autotvm
from vtasim.schedules.aim import Aim
from vtasim.timing import Timing

#: Tiny tiles of a large layer would take seconds and gigabytes to compile, or not compile at all.
MOST_INSTRUCTIONS = 1 << 21


def searchable(
    operator: Operator,
    config: Config,
    timing: Timing,
    tvm_knobs: bool = False,
    costs: Costs | None = None,
) -> Space:
    """With `costs`, what is sought in it is the least energy at those prices."""
    aim = Aim.of(timing, ENERGY if costs else CYCLES, costs)
    space = operator.space(config, aim.rates(config))
    if costs:
        space = _with_energy(space, operator, config, aim.timing.bus_bits, costs)
    lengths = space.costs["instructions"]
    wanted = lengths <= max(MOST_INSTRUCTIONS, lengths[np.argmin(space.costs["cycles"])])
    if tvm_knobs:
        try:
            choices = autotvm.template(operator, config).choices
        except autotvm.Unsupported as reason:
            raise TuningError(f"{operator}: {reason}; drop --tvm-knobs") from None
        for name, column in space.knobs.items():
            wanted &= np.isin(column, choices.get(name, KNOBS[name]))
        if not wanted.any():
            raise TuningError(f"none of TVM's schedules fits {operator}; drop --tvm-knobs")
    if wanted.all():
        return space
    return Space(
        {name: column[wanted] for name, column in space.knobs.items()},
        {name: column[wanted] for name, column in space.costs.items()},
        space.schedule_type,
    )


def _with_energy(
    space: Space, operator: Operator, config: Config, bus_bits: int, costs: Costs
) -> Space:
    """Schedules differ in their traffic and their cycles, and hardly in the rest of their work."""
    work = estimate_energy(operator.compile(config, space.best()), 0, bus_bits, costs)
    per_byte, per_cycle = (
        priced(Activity(0, 0, {}, nbytes), 1, cycles, config, bus_bits, costs).joules
        for nbytes, cycles in ((1, 0), (0, 1))
    )
    traffic = space.costs["dram_bytes"] + INSTRUCTION_BYTES * space.costs["instructions"]
    joules = work.joules - work.dram + per_byte * traffic + per_cycle * space.costs["cycles"]
    return dataclasses.replace(space, costs={**space.costs, SOUGHT: joules})
