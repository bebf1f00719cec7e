"""The gates of an LSTM or a GRU. `ir.loops` says what each stage reads and gives.

`gates` is the inputs' share of each step. A sequence that has ended keeps its state, and a step
that no sequence has is skipped.
"""

import numpy as np

from vtasim.errors import InputError
from vtasim.graph.ir import Array, Cell, Gates


def sigmoid(x: Array) -> Array:
    result: Array = 0.5 + 0.5 * np.tanh(0.5 * x)  # Unlike exp, tanh cannot overflow.
    return result


def turns(count: Array, reverse: bool) -> Array:
    return np.arange(int(count))[:: -1 if reverse else 1]


def run_gates(work: Gates, *inputs: Array) -> tuple[Array, ...]:
    cell = work.cell
    if work.stage == "start":
        return _start(*inputs)
    index, gates, *rest = inputs
    if work.stage == "reset":
        hidden, bias, sums = rest
        return (_gru_gates(cell, gates[index], sums + bias)[1] * hidden,)
    lengths, states, *rest = rest
    active = (index < lengths)[:, None]
    new = (_lstm if cell.kind == "LSTM" else _gru)(cell, gates[index], *rest)
    states[index] = active * new[0]
    return states, *(np.where(active, x, old) for x, old in zip(new, rest, strict=False))


def _parts(gates: Array, count: int) -> Array:
    return gates.reshape(len(gates), count, -1).swapaxes(0, 1)


def _start(gates: Array, lengths: Array, *first: Array) -> tuple[Array, ...]:
    if lengths.min() < 0 or lengths.max() > len(gates):
        raise InputError(
            f"the sequence lengths run from {lengths.min()} to {lengths.max()}; "
            f"give lengths from 0 to {len(gates)}"
        )
    states = np.zeros((len(gates), *first[0].shape), np.float32)
    started = (lengths > 0)[:, None]  # As in onnxruntime, an empty sequence ends in zeros.
    return np.array(lengths.max(), np.int64), states, *(state * started for state in first)


def _lstm(cell: Cell, gates: Array, _: Array, *rest: Array) -> tuple[Array, ...]:
    """The hidden and the cell state. ONNX orders the gates input, output, forget, cell."""
    (memory, peepholes, sums), limit = rest, cell.limit
    peep_input, peep_output, peep_forget = peepholes.reshape(3, -1)
    enter, output, forget, candidate = _parts(gates + sums, 4)
    kept = sigmoid((forget + peep_forget * memory).clip(-limit, limit)) * memory
    admitted = sigmoid((enter + peep_input * memory).clip(-limit, limit))
    memory = kept + admitted * np.tanh(candidate.clip(-limit, limit))
    return sigmoid((output + peep_output * memory).clip(-limit, limit)) * np.tanh(memory), memory


def _gru_gates(cell: Cell, gates: Array, recurrent: Array) -> list[Array]:
    """Update and reset, which ONNX puts before the candidate."""
    both = _parts(gates + recurrent, 3)[:2]
    return [sigmoid(gate.clip(-cell.limit, cell.limit)) for gate in both]


def _gru(cell: Cell, gates: Array, hidden: Array, *rest: Array) -> tuple[Array, ...]:
    bias, *products = rest
    update, reset = _gru_gates(cell, gates, products[0] + bias)
    candidate, recalled = (_parts(x, 3)[2] for x in (gates, products[-1] + bias))
    candidate = candidate + (reset * recalled if cell.linear_before_reset else recalled)
    return ((1 - update) * np.tanh(candidate.clip(-cell.limit, cell.limit)) + update * hidden,)
