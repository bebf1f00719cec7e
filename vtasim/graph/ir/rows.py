"""The nodes of a transformer, which only a design with the extension `rows` is given.

Their tensors are `[..., tokens, channels]`, and the heads of attention lie side by side along the
channels. In device memory they have 8 or 16 bits. A *scaled* one is followed, among a node's inputs
or outputs, by the logarithms of its rows' scales. docs/rows.md has the arithmetic.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from vtasim.graph.ir.nodes import Curve, Node
from vtasim.graph.ir.tensors import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class RowNode(Node):
    """On VTA, its tensors lie in device memory as rows."""

    #: Once it is quantised, the bytes of each value of its result, and of its product's operands.
    out_bytes: int = 0
    operand_bytes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Norm(RowNode):
    """A LayerNorm if it `centres` each row, and an RMSNorm if not. VTA runs it as a `RowMap`."""

    centres: bool
    epsilon: float
    #: For each channel, or None for both.
    gain: Array | None = None
    bias: Array | None = None


class RowRescale(NamedTuple):
    """What takes a product's sums to its result. Each goes by channel."""

    multipliers: Array
    bias: Array
    #: For the residual's high bytes.
    residual_factors: Array | None = None


@dataclass(frozen=True, eq=False)
class Scores(RowNode):
    """For each head, the softmax of `scale * queries @ keys.T`, plus a mask if there is one.

    Its channels are heads x keys. So are the mask's, or else they are the keys, for every head. The
    greatest value in each row of the mask is zero. A fourth input has a *gate* for each such row,
    which multiplies its scores, and is zero where the model's own mask swamped them.
    Once it is quantised, each head has one of the `factors` in place of the scale.
    """

    multiplies = True
    heads: int
    scale: float = 1.0
    factors: Array | None = None
    #: Whether a gated row of the mask may be all minus infinity. It then gets no shares.
    is_guarded: bool = False


@dataclass(frozen=True, eq=False)
class Mix(RowNode):
    """For each head, the result of `Scores` times the values."""

    multiplies = True
    heads: int
    rescale: RowRescale | None = None


@dataclass(frozen=True, eq=False)
class RowProduct(RowNode):
    """A dense layer. Its last input may be a residual to add."""

    multiplies = True
    kernel: Array
    bias: Array = field(default_factory=lambda: np.zeros(0))
    is_scaled: bool = False
    rescale: RowRescale | None = None


class RowSteps(NamedTuple):
    """The integers of each step of `compiler.RowMap`. A step that is left out has None."""

    factors: Array | None = None
    table: Array | None = None
    epsilon: int = 0
    gains: Array | None = None
    bias: Array | None = None
    multiplier: float = 1.0
    log_bias: int = 0


@dataclass(frozen=True, eq=False)
class RowMap(RowNode):
    """The work between products. Once it is quantised, its `steps` say all.

    Until then, a sum takes each input times one of the `gains`, and a norm has just one of those.
    Both then add the `bias`. A curve has its first steps already, and its gain is their unit.
    """

    function: Literal["sum", "product", "curve", "layer norm", "rms norm"]
    gains: tuple[Array | float, ...] = ()
    bias: Array | float = 0.0
    epsilon: float = 0.0
    curve: Curve | None = None
    steps: RowSteps | None = None

    @property
    def is_norm(self) -> bool:
        return self.function in ("layer norm", "rms norm")

    @property
    def is_scaled(self) -> bool:
        return len(self.outputs) > 1
