"""The tile language, in which every operator is written. docs/kernels.md teaches it."""

from vtasim.compiler.errors import WorkloadError
from vtasim.compiler.lang.definition import Kernel, kernel
from vtasim.compiler.lang.indices import Index, Span, Split
from vtasim.compiler.lang.linking import Within, link
from vtasim.compiler.lang.tensors import Tensor
from vtasim.compiler.lang.tiles import (
    MAX_SHIFT,
    AccTile,
    InputTile,
    Lines,
    LookupTable,
    Outgoing,
    RecordTile,
    WeightTile,
    maximum,
    minimum,
)
from vtasim.compiler.lang.tracer import Tracer
from vtasim.compiler.operator import Example, require_sizes
from vtasim.compiler.registry import load_kernels
from vtasim.compiler.schedule import Knobs, Schedule
from vtasim.compiler.settings import check_settings, setting
from vtasim.isa.terms import arranged

__all__ = [
    "MAX_SHIFT",
    "AccTile",
    "Example",
    "Index",
    "InputTile",
    "Kernel",
    "Knobs",
    "Lines",
    "LookupTable",
    "Outgoing",
    "RecordTile",
    "Schedule",
    "Span",
    "Split",
    "Tensor",
    "Tracer",
    "WeightTile",
    "Within",
    "WorkloadError",
    "arranged",
    "check_settings",
    "kernel",
    "link",
    "load_kernels",
    "maximum",
    "minimum",
    "require_sizes",
    "setting",
]
