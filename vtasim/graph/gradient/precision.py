"""The precisions of a gradient model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from vtasim.graph.gradient.marks import BACKWARD
from vtasim.graph.ir import EXACT, INT8, WIDE, Graph
from vtasim.graph.quantise.precision import Chooser

#: A ReLU that switches moves a deep network's gradient by over 5% even at `exact`.
GRADIENT_TOLERANCE = 0.1


class GradientChooser(Chooser):
    """No product is int8, since calibration cannot foresee the size of a gradient."""

    def quantised(self, usual: str, chosen: Mapping[str, str] | None = None) -> Graph:
        return super().quantised(WIDE if usual == INT8 else usual, chosen)

    def ever_wider(self) -> Iterator[Graph]:
        """The forward pass is widened first, and as a whole.

        Its rounding switches ReLUs and pools, which no layer's own error shows.
        """
        forward = {node.name: EXACT for node in self.graph.nodes if BACKWARD not in node.name}
        yield self.quantised(WIDE)
        yield self.quantised(WIDE, forward)
        yield self.quantised(EXACT)
