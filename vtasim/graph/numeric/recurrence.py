"""One direction of an LSTM or a GRU, as a scan over time whose recurrent product is handed in.

`gates` is the inputs' share of each step. A sequence that has ended keeps its state, and a step
that no sequence has is skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from vtasim.graph.errors import InputError
from vtasim.graph.ir import Array

Product = Callable[[Array], Array]


def sigmoid(x: Array) -> Array:
    result: Array = 0.5 + 0.5 * np.tanh(0.5 * x)  # Unlike exp, tanh cannot overflow.
    return result


def _steps(gates: Array, lengths: Array, reverse: bool) -> Iterator[tuple[int, Array]]:
    """Each step, and a column that says which sequences have it."""
    if lengths.min() < 0 or lengths.max() > len(gates):
        raise InputError(
            f"the sequence lengths run from {lengths.min()} to {lengths.max()}; "
            f"give lengths from 0 to {len(gates)}"
        )
    for step in range(int(lengths.max()))[:: -1 if reverse else 1]:
        yield step, (step < lengths)[:, None]


def lstm(
    product: Product,
    gates: Array,
    lengths: Array,
    hidden: Array,
    cell: Array,
    peepholes: Array,
    *,
    reverse: bool,
    limit: float,
    **_: object,
) -> tuple[Array, ...]:
    """Every hidden state, the last one, and the last cell state.

    The gates are in ONNX's order: input, output, forget, cell.
    """
    states = np.zeros((len(gates), *hidden.shape), np.float32)
    peep_input, peep_output, peep_forget = np.split(peepholes, 3)
    for step, active in _steps(gates, lengths, reverse):
        enter, output, forget, candidate = np.split(gates[step] + product(hidden), 4, axis=1)
        kept = sigmoid((forget + peep_forget * cell).clip(-limit, limit)) * cell
        admitted = sigmoid((enter + peep_input * cell).clip(-limit, limit))
        cell = np.where(active, kept + admitted * np.tanh(candidate.clip(-limit, limit)), cell)
        shown = sigmoid((output + peep_output * cell).clip(-limit, limit))
        states[step] = active * shown * np.tanh(cell)
        hidden = np.where(active, states[step], hidden)
    started = (lengths > 0)[:, None]  # As in onnxruntime, an empty sequence ends in zeros.
    return states, hidden * started, cell * started


def gru(
    product: Product,
    gates: Array,
    lengths: Array,
    hidden: Array,
    recurrent_bias: Array,
    *,
    reverse: bool,
    limit: float,
    linear_before_reset: bool,
    **_: object,
) -> tuple[Array, ...]:
    """Every hidden state, and the last one. ONNX orders the gates update, reset, hidden."""
    states = np.zeros((len(gates), *hidden.shape), np.float32)
    for step, active in _steps(gates, lengths, reverse):
        update, reset, candidate = np.split(gates[step], 3, axis=1)
        recurrent = np.split(product(hidden) + recurrent_bias, 3, axis=1)
        update = sigmoid((update + recurrent[0]).clip(-limit, limit))
        reset = sigmoid((reset + recurrent[1]).clip(-limit, limit))
        if linear_before_reset:
            recalled = reset * recurrent[2]
        else:
            recalled = np.split(product(reset * hidden) + recurrent_bias, 3, axis=1)[2]
        candidate = np.tanh((candidate + recalled).clip(-limit, limit))
        states[step] = active * ((1 - update) * candidate + update * hidden)
        hidden = np.where(active, states[step], hidden)
    return states, hidden * (lengths > 0)[:, None]


CELLS: dict[str, Callable[..., tuple[Array, ...]]] = {"LSTM": lstm, "GRU": gru}
