"""Choosing the precisions of a gradient model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vtasim.graph import interpreter
from vtasim.graph.accuracy import affordable, compare_outputs
from vtasim.graph.gradient.marks import BACKWARD
from vtasim.graph.ir import EXACT, INT8, WIDE, Array, Graph
from vtasim.graph.quantise.precision import Chooser

#: The error of a gradient whose cosine with the true one is 0.995.
_CLOSE = 0.1


class GradientChooser(Chooser):
    """No product is int8, since calibration cannot foresee the size of a gradient."""

    def quantised(self, usual: str, chosen: Mapping[str, str] | None = None) -> Graph:
        return super().quantised(WIDE if usual == INT8 else usual, chosen)

    def measured(self, samples: Sequence[Mapping[str, Array]]) -> Graph:
        """The forward pass is widened first, and as a whole.

        Its rounding switches ReLUs and pools, which no layer's own error shows.
        """
        samples = affordable(self.graph, samples)
        expected = [interpreter.run(self.graph, feed) for feed in samples]
        forward = {node.name: EXACT for node in self.graph.nodes if BACKWARD not in node.name}
        for chosen in ({}, forward):
            quantised = self.quantised(WIDE, chosen)
            actual = (interpreter.run(quantised, feed) for feed in samples)
            outputs = compare_outputs(self.graph, zip(expected, actual, strict=True))
            if all(output.error <= _CLOSE for output in outputs.values()):
                return quantised
        return self.quantised(EXACT)
