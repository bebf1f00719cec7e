"""The search behind the precision `auto`: which layers to widen next, given how far off it is."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from vtasim.graph import ir
from vtasim.graph.accuracy import measuring
from vtasim.graph.accuracy.comparison import Comparison
from vtasim.graph.accuracy.measuring import affordable
from vtasim.graph.accuracy.samples import Samples
from vtasim.graph.auto.harm import harm_of_layers
from vtasim.graph.gradient.marks import BACKWARD
from vtasim.graph.ir import EXACT, INT8, INT16, PRECISIONS, WIDE, Graph, Node
from vtasim.graph.model import CompiledModel
from vtasim.graph.quantise.job import Job
from vtasim.graph.quantise.passes import quantised
from vtasim.graph.quantise.unclip_scores import last_layers

#: No input's error may be over this many times the tolerance.
WORST_OVER_MEAN = 2
#: Layers are measured on up to this many inputs, those that came out worst.
_LAYER_SAMPLES = 8
#: The products that a step up from each precision adds for each multiplication. For int8 it is the
#: price of a trip through the host.
_ADDED_PRODUCTS = {INT8: 1, WIDE: 1, INT16: 2}
#: The share of a layer's squared error that such a step takes away.
_GAINS = {INT8: 0.9, WIDE: 0.6, INT16: 1.0}
#: A layer with little to multiply still costs this share of the average one, for its launch.
_OVERHEAD = 0.1
#: A step up is not worth even a small price for a layer with less error than this.
_NEGLIGIBLE = 0.005
#: Free steps come first, unless those layers have less of the squared error than this.
_WORTHWHILE = 0.25
#: Each round takes on at least this much more of the error than the last, so the search ends.
_HASTE = 0.1
#: One round takes on no more of it than this, until haste says otherwise: the rest may not matter.
_BOLDEST = 0.8
#: Beyond the promise, the error of one value as a share of the peak, and of one channel.
_PEAK_ERROR, _CHANNEL_ERROR = 0.04, 0.25
#: A run of layers on the device with no more convolutions than this is free to break up.
_SHORT_RUN = 1


class Trial(NamedTuple):
    """A way to quantise the model, compiled, and how it did on the samples.

    The promise is about the `promised` tensors: the outputs, but for a choice, the scores behind
    it. A near tie may fall either way at any precision.
    """

    graph: Graph
    model: CompiledModel
    outputs: measuring.OutputComparisons
    promised: Mapping[str, Comparison]


def excess(outputs: Iterable[Comparison], tolerance: float) -> float:
    """The promise holds if this is at most 1."""
    errors = (max(one.error, one.worst_error / WORST_OVER_MEAN) for one in outputs)
    return max(errors, default=0) / tolerance


def widen(
    job: Job, narrowest: str, measure: Callable[[Graph], Trial], samples: Samples, tolerance: float
) -> Trial:
    """The first trial that keeps the promise, or else the last, when nothing can be wider."""
    chosen: dict[str, str] = {}
    for done in itertools.count():
        trial = measure(quantised(job, narrowest, chosen))
        outputs = list(trial.outputs.values()) if trial.outputs.runs else []
        over = excess([*outputs, *trial.promised.values()], tolerance)
        picked, leaps = _unbounded_scores(trial.graph, job), dict[str, str]()
        if over > 1 or any(map(_has_flaws, outputs)):
            places = trial.outputs.worst_runs()[: affordable(job.graph, _LAYER_SAMPLES)]
            worst = [samples[place] for place in places]
            with trial.model._layer_meter() as meter:
                own = meter.own(worst, trial.outputs.batch)
                errors = {node: own[node].severity for node in own if _can_widen(node, job)}
                free = _free_to_widen(trial.graph)
                if over <= 1:
                    picked += _against_flaws(errors, free, outputs, last_layers(trial.graph))
                elif gifts := _gifts(errors, free):
                    picked += gifts
                else:
                    harm = harm_of_layers(meter, worst[0], trial.outputs, errors)
                    share = max(min(1 - 1 / over**2, _BOLDEST), _HASTE * (done + 1))
                    picked += _best_value(harm, job.graph, share)
                    # int16 mends only the input's half of the error, which would still be too much.
                    hopeless = (n for n in picked if harm.get(n, 0) > tolerance / 2)
                    leaps = {node.name: EXACT for node in hopeless if node.precision == WIDE}
        wider = {node.name: _next(node, chosen.get(node.name, node.precision)) for node in picked}
        if wider.items() <= chosen.items():
            break
        chosen |= wider | leaps
    return trial


def ever_wider(job: Job) -> Iterator[Graph]:
    """For a gradient model. The forward pass is widened first, and as a whole: its rounding
    switches ReLUs and pools, which no layer's own error shows."""
    forward = {node.name: EXACT for node in job.graph.nodes if BACKWARD not in node.name}
    yield quantised(job, WIDE)
    yield quantised(job, WIDE, forward)
    yield quantised(job, EXACT)


def _next(node: Node, precision: str) -> str:
    if isinstance(node, ir.RowNode):  # Its int8 has a scale for each row already.
        return INT16 if precision == INT8 else EXACT
    return PRECISIONS[min(PRECISIONS.index(precision) + 1, len(PRECISIONS) - 1)]


def _can_widen(node: Node, job: Job) -> bool:
    return node.name not in job.pins and node.precision != EXACT and not isinstance(node, ir.RowMap)


def _unbounded_scores(graph: Graph, job: Job) -> list[Node]:
    """A last product of two computed operands would clip, and costs no more when it is wide."""
    matmuls = (n for n in last_layers(graph) if isinstance(n, ir.Product) and n.form == "matmul")
    return [node for node in matmuls if node.precision == INT8 and _can_widen(node, job)]


def _gifts(errors: Mapping[Node, float], free: Collection[Node]) -> list[Node]:
    """The int8 layers that are free to widen, if that would matter."""
    gifts = [n for n in errors if n in free and n.precision == INT8 and not isinstance(n, ir.Call)]
    gifts = [node for node in gifts if errors[node] > _NEGLIGIBLE]
    total = sum(error**2 for error in errors.values())
    return gifts if sum(errors[node] ** 2 for node in gifts) > _WORTHWHILE * total else []


def _best_value(errors: Mapping[Node, float], graph: Graph, share: float) -> list[Node]:
    """The layers that take away this share of the squared error at the least price."""
    # A user's kernel would go to the host, and its owner wants it to run.
    built_in = {node: error for node, error in errors.items() if not isinstance(node, ir.Call)}
    errors = built_in or errors
    gains = {node: error**2 * _GAINS[node.precision] for node, error in errors.items()}
    work = Counter[str]()
    for node in graph.nodes:
        work[node.name] += measuring.multiplications(graph, node)
    overhead = _OVERHEAD * work.total() / max(len(errors), 1) + 1

    def value(node: Node) -> float:
        return gains[node] / (work[node.name] * _ADDED_PRODUCTS[node.precision] + overhead)

    picked, wanted = [], share * sum(gains.values())
    for node in sorted(errors, key=value, reverse=True):
        picked.append(node)
        wanted -= gains[node]
        if wanted < 0:
            break
    return picked


def _has_flaws(output: Comparison) -> bool:
    """What the norm hides, and is worth mending where that costs little."""
    if output.is_whole:
        return not output.identical
    has_lost_channel = max(output.worst_channel[1] or 0, output.flattening) > _CHANNEL_ERROR
    return output.peak_error > _PEAK_ERROR or has_lost_channel


def _against_flaws(
    errors: Mapping[Node, float],
    free: Collection[Node],
    outputs: Collection[Comparison],
    last: Collection[Node],
) -> list[Node]:
    """Whole numbers are only right if they are equal, so for them a layer goes all the way."""
    needs_equal = any(output.is_whole and not output.identical for output in outputs)
    is_flat = any(output.flattening > _CHANNEL_ERROR for output in outputs)

    def is_picked(node: Node, error: float) -> bool:
        if error > _CHANNEL_ERROR or (needs_equal and node in free):
            return True
        is_cheap = (node in free and error > _NEGLIGIBLE) or (is_flat and node in last)
        return is_cheap and node.precision == INT8

    return [n for n, error in errors.items() if not isinstance(n, ir.Call) and is_picked(n, error)]


def _free_to_widen(graph: Graph) -> set[Node]:
    """The layers whose tensors pass through the host anyway, or nearly so.

    Wide sums cost them no more cycles than their int8 epilogue does.
    """
    layers = [n for n in graph.nodes if not n.is_on_host and not isinstance(n, ir.RowNode)]
    runs = {node: {node} for node in layers}
    makers = {node.output: node for node in layers if graph.values[node.output].is_on_device}
    for node in layers:
        for maker in filter(None, map(makers.get, node.inputs)):
            if (run := runs[maker]) is not (joining := runs[node]):
                run |= joining
                runs |= dict.fromkeys(joining, run)
    sliding = {n for n in layers if ir.has_kernel(n) and n.is_convolution and not n.is_driven}
    return {node for node in layers if len(runs[node] & sliding) <= _SHORT_RUN}
