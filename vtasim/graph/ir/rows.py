"""The nodes of a transformer, which only a design with the extension `rows` is given.

Their tensors are `[..., tokens, channels]`, and the heads of attention lie side by side along the
channels.
"""

from dataclasses import dataclass

from vtasim.graph.ir.nodes import Node
from vtasim.graph.ir.tensors import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class RowNode(Node):
    """On VTA, its tensors lie in device memory as rows."""


@dataclass(frozen=True, eq=False)
class Norm(RowNode):
    """A LayerNorm if it `centres` each row, and an RMSNorm if not. It is always in floats."""

    centres: bool
    epsilon: float
    #: For each channel, or None for both.
    gain: Array | None = None
    bias: Array | None = None


@dataclass(frozen=True, eq=False)
class Scores(RowNode):
    """For each head, the softmax of `scale * queries @ keys.T`, plus a mask if there is one.

    Its channels are heads x keys. So are the mask's, or else they are the keys, for every head.
    """

    heads: int
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Mix(RowNode):
    """For each head, the result of `Scores` times the values."""

    heads: int
