"""Whether a network that has no samples may be ranked in int8, by what its own weights show."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Collection, Iterator

import numpy as np

from vtasim.compiler import ScheduleError
from vtasim.data.signature import Input
from vtasim.errors import ConfigError, InputError, ModelError
from vtasim.graph import AccuracyError, Network, compile_model, ir
from vtasim.graph.accuracy.comparison import TOLERANCE
from vtasim.graph.accuracy.judged import choices
from vtasim.graph.auto.widening import WORST_OVER_MEAN
from vtasim.graph.sources import Exported
from vtasim.isa import Config

#: What `auto` allows no input, here on the one that int8 was calibrated on. CNNs stay within half
#: of it, and trained transformers are well beyond.
RUINED = WORST_OVER_MEAN * TOLERANCE
#: A filter with weights this many times the usual gives a channel that swamps the others.
_OUTLIER = 32
#: An output of few values may be near zero by chance, so its error is a mean over several inputs.
_FEW_VALUES = _SAMPLES_FOR_FEW = 8
_WAYS_OUT = (
    "Give --calibrate SAMPLES (calibration= in Python) to run each design at the precision auto, "
    "or --precision exact, or --precision fast to rank it in int8 regardless"
)


def is_unchecked(network: Network, designs: Collection[Config]) -> bool:
    """Whether int8 is a risk to it that nothing has measured: it has no trained weights, or the
    user chose the precision. Otherwise it is tried, and an `AccuracyError` says if it is ruined."""
    source = network._source
    if not isinstance(source, Exported) or not designs:
        return False
    # Without extensions rescaling is coarsest, and with them most work is done in int8.
    ends = (pick(designs, key=lambda design: len(design.extensions)) for pick in (min, max))
    for design in dict.fromkeys(ends):
        with contextlib.suppress(ConfigError, ScheduleError):  # Its points will give the reason.
            graph = source.graphs(design)[0]
            if not source.has_weights or network.options.precision:
                if _goes_beyond_a_cnn(graph):
                    return True
            elif _goes_beyond_a_cnn(graph) or any(map(_has_outliers, graph.nodes)):
                _try(network, source, design, graph)
    return False


def _goes_beyond_a_cnn(graph: ir.Graph) -> bool:
    """A plain CNN starts with a convolution, and the host computes nothing between its layers."""
    after_a_layer, after_the_host = set[str](), set[str]()
    for node in graph.nodes:
        follows = not after_a_layer.isdisjoint(node.inputs)
        is_hosted = not after_the_host.isdisjoint(node.inputs)
        if isinstance(node, ir.Product | ir.Scan) and node.precision == ir.INT8:
            if is_hosted or not (ir.has_kernel(node) and (follows or node.is_convolution)):
                return True
        elif follows and node.is_on_host:
            is_hosted |= not isinstance(node, ir.Convert | ir.Move | ir.Pool)
        if follows or ir.is_product(node):
            after_a_layer.update(node.outputs)
        if is_hosted:
            after_the_host.update(node.outputs)
    return False


def _has_outliers(node: ir.Node) -> bool:
    """With a calibration that is assumed, a channel's rescale follows the size of its weights."""
    if not ir.has_kernel(node) or node.precision != ir.INT8 or not (rescale := node.rescale):
        return False
    sizes = rescale.multipliers if rescale.shifts is None else 0.5**rescale.shifts
    ordered = np.sort(np.asarray(sizes), axis=None)  # np.median is slow to import.
    return bool(ordered[-1] >= _OUTLIER * ordered[len(ordered) // 2])


def _try(network: Network, source: Exported, design: Config, graph: ir.Graph) -> None:
    errors, obstacle = [], None
    dims, _, pins = network.options
    is_chancy = not choices(graph).intersection(graph.outputs.values()) and any(
        math.prod(graph.shape(name)) < _FEW_VALUES for name in graph.outputs.values()
    )
    for feeds in _made_up(source, _SAMPLES_FOR_FEW if is_chancy else 1):
        try:
            with warnings.catch_warnings(action="ignore"):
                model = compile_model(
                    source.model, feeds, design, dims=dims, precision="fast", pins=pins
                )
        except (InputError, ModelError) as error:  # The values may be beyond its domain.
            obstacle = error
            continue
        outputs = model.accuracy(feeds, layers=False).outputs if is_chancy else ()
        errors.append(max((output.error for output in outputs), default=model._findings.error))
        if errors[-1] <= RUINED:
            return
    if errors:
        raise AccuracyError(
            f"int8 ruins {network.name}: on a made-up input it is {min(errors):.0%} from float, "
            f"so its speed in int8 would mislead. {_WAYS_OUT}"
        )
    raise AccuracyError(
        f"int8 may ruin {network.name}, and it does not run on a made-up input ({obstacle}). "
        f"{_WAYS_OUT}"
    )


def _made_up(source: Exported, count: int) -> Iterator[list[ir.Arrays]]:
    """Floats are around zero, and then positive. An index is any row of its table, bytes are
    pixels, and other whole numbers are ones, as a mask's are."""
    random, tables = np.random.default_rng(0), source.model.table_lengths()

    def values(one: Input, floats: Callable[[ir.Shape], ir.Array]) -> ir.Array:
        shape, dtype = one.fixed_shape(), np.dtype(one.dtype)
        if dtype.kind == "f":
            return np.asarray(floats(shape), dtype)
        limit = tables.get(one.name, 1 << 8 if dtype == np.uint8 else 0)
        return np.asarray(random.integers(limit, size=shape) if limit else np.ones(shape)).astype(
            dtype
        )

    has_floats = any(np.dtype(one.dtype).kind == "f" for one in source.inputs)
    for floats in (random.standard_normal, random.random)[: 1 + has_floats]:
        yield [{one.name: values(one, floats) for one in source.inputs} for _ in range(count)]
