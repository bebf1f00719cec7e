"""Fits the instructions that each kind of the host's work takes, and writes `estimate/host.json`.

Run `uv run python -m benchmarks.fit_host` after a change to the converts or to an export's C, and
then `uv run python -m benchmarks host_time --write`.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from benchmarks.counting import Step, count, require_tools
from benchmarks.counting.networks import FITTED, FITTED_WITH_ROWS, Case
from vtasim.estimate.host import PRICES, Work
from vtasim.graph import CompiledModel
from vtasim.graph.profiling.arm_work import float_check, host_steps


class Sample(NamedTuple):
    work: Work
    instructions: int
    #: Those of the whole that it is a part of.
    whole: int


def host_total(steps: list[Step]) -> int:
    return sum(step.instructions for step in steps if step.kind != "floats")


def samples_of(model: CompiledModel, steps: list[Step]) -> Iterator[Sample]:
    """Each of the host's steps, and then the network in floats."""
    counted = defaultdict(list)
    for step in steps:
        counted[step.kind == "watch", step.layers].append(step.instructions)
    for layer, step, work in host_steps(model._executable, model._watched):
        is_watch = isinstance(step, str)
        left = counted[is_watch, step if is_watch else f"{layer.node.name} ({layer.node.label})"]
        if work:
            yield Sample(work, left.pop(0) if left else 0, host_total(steps))
    (floats,) = (step.instructions for step in steps if step.kind == "floats")
    yield Sample(float_check(model._executable), floats, floats)


def fitted(samples: list[Sample], known: dict[str, float]) -> dict[str, float]:
    """The prices that are not `known` yet, by least squares, with none below zero.

    An error counts against the geometric mean of its step and its network. So every network has
    the same say, and within one, large steps have more than small ones but not all of it.
    """
    kinds = sorted({kind for sample in samples for kind in sample.work} - known.keys())
    amounts = np.array([[sample.work.get(kind, 0) for kind in kinds] for sample in samples])
    counted, wholes = np.array([sample[1:] for sample in samples], float).T
    scales = np.sqrt(np.maximum(counted, amounts.max(1)) * wholes)
    priced = [sum(known.get(kind, 0) * n for kind, n in one.work.items()) for one in samples]
    prices, _ = nnls(amounts / scales[:, None], (counted - priced) / scales)
    return {kind: float(f"{price:.3g}") for kind, price in zip(kinds, prices, strict=True)}


def measured(case: Case) -> Iterator[Sample]:
    model, feed = case.compiled(is_input_new=False)  # No score of it is computed again.
    return samples_of(model, count(model, feed, "always"))


def main() -> None:
    require_tools()
    prices: dict[str, float] = {}
    for cases in FITTED, FITTED_WITH_ROWS:  # So an extension moves no other design's figures.
        prices |= fitted([sample for case in cases.values() for sample in measured(case)], prices)
    PRICES.write_text(json.dumps(prices, indent=2, sort_keys=True) + "\n")
    print(PRICES.read_text())


if __name__ == "__main__":
    main()
