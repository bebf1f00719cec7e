"""What an ALU operation computes, by the meaning in its row of the table."""

from __future__ import annotations

import functools
import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np

from vtasim.errors import ConfigError
from vtasim.isa.table import AluOp

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_SAMPLES, _LANES = 256, 16
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def compute(op: AluOp, a: NDArray[np.int32], b: ArrayLike) -> NDArray[np.int32]:
    """The accumulators `a` after a step with the operands `b`. The last axis is the lanes."""
    if op.row.extension is None:  # These wrap as they should in 32 bits, and are quicker so.
        return np.asarray(op.row.meaning(a, b))
    require_sound(op)
    return _widened(op, a, b)


def _widened(op: AluOp, a: NDArray[np.int32], b: ArrayLike) -> NDArray[np.int32]:
    rows = (each.reshape(-1, a.shape[-1]) for each in np.broadcast_arrays(a, b))
    operands = [each.astype(np.int64) for each in rows]
    try:
        with np.errstate(all="ignore"):  # Lanes that only pad a tensor are computed too.
            result = np.asarray(op.row.meaning(*operands))
    except Exception as error:
        raise _wrong(op, f"its meaning raised {type(error).__name__}: {error}") from error
    if result.dtype.kind not in "biu" or result.shape != operands[0].shape:
        got = f"{result.dtype}{list(result.shape)} for arrays of {list(operands[0].shape)}"
        raise _wrong(op, f"its meaning gave {got}, and must give a whole number for each value")
    return result.astype(np.int32).reshape(a.shape)


@functools.lru_cache(maxsize=None)
def require_sound(op: AluOp) -> None:
    """Tries what the compiler and fsim rely on, since a false claim would give wrong results."""
    a, b, c = _samples()
    result = _widened(op, a, b)
    if any((result[[row]] != _widened(op, a[[row]], b[[row]])).any() for row in (0, 1, -1)):
        raise _wrong(op, "its meaning must give each row from that row's operands alone")
    apart = (_widened(op, a[:, lane, None], b[:, lane, None]) for lane in range(_LANES))
    if not op.row.mixes_lanes and (result != np.hstack([*apart])).any():
        raise _wrong(op, "its meaning reads other lanes, so it needs `mixes_lanes`")
    if op.row.reduces and (_widened(op, result, c) != _widened(op, _widened(op, a, c), b)).any():
        raise _wrong(op, "the order of its steps changes the result, so it cannot have `reduces`")


def digest(op: AluOp) -> str:
    """It changes with the row's cycles, and with what its meaning gives for some samples."""
    a, b, _ = _samples()
    facts = compute(op, a, b).tobytes() + bytes([op, op.row.slots, op.row.immediate_slots])
    return hashlib.sha256(facts).hexdigest()


def _samples() -> NDArray[Any]:
    """Three arrays of numbers of every size and both signs, the same under any NumPy."""
    bits = np.arange(1, 1 + 3 * _SAMPLES * _LANES, dtype=np.uint64) ** 3 * np.uint64(_GOLDEN_RATIO)
    values = (bits.view(np.int64) >> 32) >> ((bits.view(np.int64) >> 27) & 31)
    return values.astype(np.int32).reshape(3, _SAMPLES, _LANES)


def _wrong(op: AluOp, why: str) -> ConfigError:
    return ConfigError(f"{op.name} is wrong: {why}; correct its row in vtasim/isa/table.py")
