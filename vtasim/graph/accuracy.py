"""How far quantisation has moved a model's outputs, and which layers are to blame."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vtasim.display import Table, card, counted, percent
from vtasim.graph import interpreter
from vtasim.graph.ir import Array, Graph, Node
from vtasim.graph.numeric.integer import to_int8
from vtasim.graph.ops.op import Role
from vtasim.graph.registry import OPS

Arrays = Mapping[str, Array]

#: An output is far from the float model's beyond this, and one of its channels is lost beyond that.
_FAR, _LOST = 1 / 3, 0.9
#: A channel with fewer values other than zero says nothing.
_LEAST_EVIDENCE = 16
_MOST_BLAMED = 5
#: Measuring stops at this many inputs, or sooner once it has made this many multiplications.
MAX_SAMPLES, _MAX_MULTIPLICATIONS = 8, 1 << 34
MAX_LAYER_SAMPLES = 2


@dataclass(frozen=True)
class OutputError:
    """`error` is the distance from the float output as a share of the larger one's norm, and
    `cosine` their cosine, both as means over the inputs. `channel` is the one with the largest such
    error, `channel_error`; both are None if no channel has enough values."""

    name: str
    error: float
    worst_error: float
    cosine: float
    channel: int | None
    channel_error: float | None


@dataclass(frozen=True)
class LayerError:
    """`error` is the layer's own, given the float model's inputs, and `channel_error` that of its
    median channel. `accumulated` is the error of its output with all the layers before it."""

    name: str
    operator: str
    precision: str
    error: float
    channel_error: float | None
    accumulated: float


@dataclass(frozen=True)
class Accuracy:
    """A compiled model against the float one, over this many inputs."""

    samples: int
    outputs: list[OutputError]
    layers: list[LayerError]

    @property
    def error(self) -> float:
        """That of the worst output, on its worst input."""
        return max((output.worst_error for output in self.outputs), default=0.0)

    @property
    def blamed(self) -> list[LayerError]:
        """The few layers whose own errors stand out, the worst first."""

        def severity(layer: LayerError) -> float:
            return max(layer.error, layer.channel_error or 0)

        worst = sorted(self.layers, key=severity, reverse=True)[:_MOST_BLAMED]
        by_name: dict[str, LayerError] = {}  # The products of a recurrent layer share its name.
        for layer in worst:
            if severity(layer) > severity(worst[0]) / 3:
                by_name.setdefault(layer.name, layer)
        return [*by_name.values()]

    def __repr__(self) -> str:
        return f"<Accuracy on {counted(self.samples, 'input')}: error {self.error:.1%} at worst>"

    def _repr_html_(self) -> str:
        outputs = [(one.name, percent(one.error), f"{one.cosine:.4f}") for one in self.outputs]
        layers = [(one.name, one.precision, percent(one.error)) for one in self.blamed]
        return card(
            f"Against the float model, on {counted(self.samples, 'input')}",
            self.warning,
            Table(["output", "error", "cosine"], outputs),
            Table(["layer with the most error", "precision", "its own error"], layers),
        )

    @property
    def warning(self) -> str | None:
        """What a user must be told, if anything."""
        worst = max(self.outputs, key=lambda output: output.worst_error, default=None)
        lost = [output for output in self.outputs if (output.channel_error or 0) > _LOST]
        if worst and worst.worst_error > _FAR:
            what = f"output {worst.name!r} is {worst.worst_error:.0%}"
        elif lost:
            name, channel, error = lost[0].name, lost[0].channel, lost[0].channel_error
            what = f"channel {channel} of output {name!r} is {error:.0%}"
        else:
            return None
        names = ", ".join(f"{layer.name!r} ({layer.precision})" for layer in self.blamed)
        blame = f", most of all through {names}" if names else ""
        return (
            f"{what} away from the float model's{blame}. Calibrate on samples like the inputs; "
            "if that does not help, pin those layers to a wider precision, or choose exact"
        )


class Comparison:
    """One tensor against its float original, over several inputs.

    Whole numbers, unless they stand for floats, are either right or wrong.
    """

    def __init__(self, channel_axis: int | None = None) -> None:
        """The channels are by default an image's axis 1, and otherwise the last."""
        self._axis = channel_axis
        self.errors: list[float] = []
        self.cosines: list[float] = []
        self.peak_error, self.identical, self.is_whole = 0.0, True, False
        #: By channel: the squares of the differences, of the expected and of the actual values,
        #: and the expected values that are not zero.
        self._sums: Array | None = None

    def add(self, expected: Array, actual: Array, zero: Array | None = None) -> None:
        self.is_whole = expected.dtype.kind != "f"
        if expected.shape != actual.shape:
            self.identical = False
            self._record(1.0, 0.0)
            return
        if self.is_whole:
            wrong = np.count_nonzero(expected != actual) / max(expected.size, 1)
            self.identical &= not wrong
            if zero is None:
                self._record(wrong, 1 - wrong)
                return
            expected, actual = expected - zero, actual - zero
        self._add_numbers(expected.astype(np.float64), actual.astype(np.float64))

    def _record(self, error: float, cosine: float) -> None:
        self.errors.append(float(error))
        self.cosines.append(float(cosine))

    def _add_numbers(self, expected: Array, actual: Array) -> None:
        finite, agree = np.isfinite(expected) & np.isfinite(actual), True
        if not finite.all():
            agree = np.array_equal(expected[~finite], actual[~finite], equal_nan=True)
            expected, actual = np.where(finite, expected, 0), np.where(finite, actual, 0)
        axis = self._axis or (1 if expected.ndim > 3 else -1)
        wanted, got = (
            np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) if x.size > 1 else x.reshape(-1, 1)
            for x in (expected, actual)
        )
        difference = got - wanted
        squares = [np.einsum("vc,vc->c", x, x) for x in (difference, wanted, got)]
        sums = np.array([*squares, np.count_nonzero(wanted, 0)])
        known = self._sums is not None and self._sums.shape == sums.shape
        self._sums = self._sums + sums if known else sums

        apart, one, other = sums[:3].sum(1)
        error = math.sqrt(apart / max(one, other)) if apart else 0.0
        sizes = math.sqrt(one) * math.sqrt(other)
        cosine = (one + other - apart) / 2 / sizes if sizes else float(not apart)
        self._record(error if agree else 1.0, cosine)
        if apart:
            peak = np.abs(wanted).max() or np.abs(got).max()
            self.peak_error = max(self.peak_error, np.abs(difference).max() / peak)

    @property
    def error(self) -> float:
        return float(np.mean(self.errors))

    def _channel_errors(self) -> dict[int, float]:
        if self._sums is None:
            return {}
        apart, one, other, evidence = self._sums
        channels = np.flatnonzero((evidence >= _LEAST_EVIDENCE) & (one > 0))
        errors = np.sqrt(apart[channels] / np.maximum(one, other)[channels])
        return dict(zip(channels.tolist(), errors.tolist(), strict=True))

    @property
    def worst_channel(self) -> tuple[int | None, float | None]:
        return max(self._channel_errors().items(), key=lambda pair: pair[1], default=(None, None))

    @property
    def median_channel_error(self) -> float | None:
        errors = list(self._channel_errors().values())
        return float(np.median(errors)) if errors else None

    @property
    def severity(self) -> float:
        """A few large channels can hide the ruin of all the rest from the norm."""
        return max(self.error, self.median_channel_error or 0)


def affordable(graph: Graph, samples: Sequence[Arrays]) -> Sequence[Arrays]:
    """As many of the samples as can be measured in a few seconds, and at least one."""
    multiplications = 1
    for node in graph.nodes:
        if OPS[node.op].role in (Role.LAYER, Role.DRIVEN):
            kernel = node.attrs.get("kernel")
            depth = (graph.shape(node.inputs[0]) or (1,))[-1] if kernel is None else kernel[0].size
            multiplications += math.prod(graph.shape(node.output)) * depth
    return samples[: min(max(_MAX_MULTIPLICATIONS // multiplications, 1), MAX_SAMPLES)]


def compare_outputs(graph: Graph, pairs: Iterable[tuple[Arrays, Arrays]]) -> dict[str, Comparison]:
    """Each pair is the float outputs and the actual ones for one input."""
    comparisons = {name: Comparison() for name in graph.outputs}
    for wanted, got in pairs:
        for name, comparison in comparisons.items():
            grid = graph.values[graph.outputs[name]].grid
            comparison.add(wanted[name], got[name], grid.zero if grid else None)
    return comparisons


def _source(quantised: Graph, name: str) -> str:
    """The float tensor that a tensor of the quantised graph stands for."""
    return quantised.values[name].source or name


def _from_floats(quantised: Graph, name: str, floats: Arrays) -> Array:
    value, array = quantised.values[name], floats[_source(quantised, name)]
    return (
        to_int8(array.reshape(value.shape), value.grid.scale, value.grid.zero)
        if value.packed and value.grid
        else array
    )


def _to_floats(quantised: Graph, name: str, array: Array, like: Array) -> Array:
    value = quantised.values[name]
    if not value.packed or not value.grid:
        return array
    return np.asarray((array - value.grid.zero.astype(np.float32)) * value.grid.scale).reshape(
        like.shape
    )


def _channel_axis(node: Node) -> int:
    return 1 if "strides" in node.attrs or node.op in ("QChannels", "QConcat", "QUpsample") else -1


def compare_layers(
    graph: Graph,
    quantised: Graph,
    samples: Iterable[Arrays],
    accumulated: dict[Node, Comparison] | None = None,
) -> dict[Node, Comparison]:
    """The own error of each of VTA's layers. If `accumulated` is given, it is filled in too."""
    layers = {node.output: node for node in quantised.nodes if not node.reason}
    own = {node: Comparison(_channel_axis(node)) for node in layers.values()}
    needed = {_source(quantised, name) for node in own for name in (*node.inputs, node.output)}
    for feed in samples if layers else ():
        floats = {name: x for name, x in interpreter.tensors(graph, feed) if name in needed}
        for name, node in layers.items():
            inputs = [_from_floats(quantised, source, floats) for source in node.inputs]
            expected, result = floats[_source(quantised, name)], interpreter.evaluate(node, inputs)
            own[node].add(expected, _to_floats(quantised, name, result[0], expected))
        if accumulated is None:
            continue
        for name, array in interpreter.tensors(quantised, feed):
            if name in layers:
                expected = floats[_source(quantised, name)]
                comparison = accumulated.setdefault(layers[name], Comparison())
                comparison.add(expected, _to_floats(quantised, name, array, expected))
    return own


def output_errors(comparisons: Mapping[str, Comparison]) -> list[OutputError]:
    return [
        OutputError(name, c.error, max(c.errors), float(np.mean(c.cosines)), *c.worst_channel)
        for name, c in comparisons.items()
    ]


def layer_errors(graph: Graph, quantised: Graph, samples: Iterable[Arrays]) -> list[LayerError]:
    accumulated: dict[Node, Comparison] = {}
    return [
        LayerError(
            *(node.name, node.label, node.precision),
            *(own.error, own.median_channel_error, accumulated[node].error),
        )
        for node, own in compare_layers(graph, quantised, samples, accumulated).items()
    ]
