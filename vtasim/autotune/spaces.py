"""The part of an operator's space that a job searches."""

import numpy as np

from vtasim.compiler import Operator
from vtasim.compiler.schedule import KNOBS
from vtasim.compiler.space import Space
from vtasim.errors import TuningError
from vtasim.isa import Config
from vtasim.schedules import autotvm
from vtasim.schedules.rates import rates_for
from vtasim.timing import Timing

#: Tiny tiles of a large layer would take seconds and gigabytes to compile, or not compile at all.
MOST_INSTRUCTIONS = 1 << 21


def searchable(
    operator: Operator, config: Config, timing: Timing, tvm_knobs: bool = False
) -> Space:
    space = operator.space(config, rates_for(timing))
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
