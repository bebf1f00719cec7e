"""A program that zeroes a tensor's padding, for a kernel that is promised zeros there."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from vtasim.compiler.lang.definition import Kernel
from vtasim.compiler.lang.sharing import lies_like_weights
from vtasim.compiler.lang.tracer import Tracer
from vtasim.compiler.operator import OUTPUT
from vtasim.isa import Config, Program, Tensor

SOURCE = "source"
_LIMITS = {"lows": -128, "highs": 127}


@dataclass(frozen=True)
class _Clearing(Kernel):
    """Each padded element is clipped between two others, which are zero in its padding."""

    shape: tuple[int, ...]
    blocked: tuple[int, int]
    in_place: bool
    #: The rows that pad a tensor which lies like weights.
    spare_rows: int = 0

    def define(self, k: Tracer) -> None:
        rows = self.blocked[0]
        shape = [size + self.spare_rows * (axis == rows) for axis, size in enumerate(self.shape)]
        source = k.input(SOURCE, shape, blocked=self.blocked)
        output = k.output(shape, blocked=self.blocked)
        element = k.config.batch, k.config.block
        # For each axis: the first and the number of its whole blocks, and of its last if padded.
        runs = [[(0, blocks, False)] for blocks in output.blocks]
        for axis, size in zip(self.blocked, element, strict=True):
            whole, rest = divmod(self.shape[axis], size)
            runs[axis] = [run for run in ((0, whole, False), (whole, min(rest, 1), True)) if run[1]]
        lows, highs = (k.input(name, (2 * element[0], 2 * element[1]), "int32") for name in _LIMITS)
        for part in itertools.product(*runs):
            firsts, counts, padded = zip(*part, strict=True)
            if self.in_place and not any(padded):
                continue
            for spans in k.loop(*(k.split(n, f"tile_{axis}") for axis, n in enumerate(counts))):
                where = tuple(first + span for first, span in zip(firsts, spans, strict=True))
                values = k.acc(source[where], buffers="buffers")
                if any(padded):
                    corner = tuple(int(padded[axis]) for axis in self.blocked)
                    values.maximise(k.acc(lows[corner]))
                    values.minimise(k.acc(highs[corner]))
                output[where] = values
        real = -(-self.shape[rows] // element[0])
        if real < output.blocks[rows]:
            firsts = tuple(real * (axis == rows) for axis in range(len(shape)))
            extents = (blocks - first for blocks, first in zip(output.blocks, firsts, strict=True))
            for spans in k.loop(*(k.split(n, f"tile_{axis}") for axis, n in enumerate(extents))):
                where = tuple(first + span for first, span in zip(firsts, spans, strict=True))
                output[where] = k.acc.zeros(*spans, buffers="buffers")


def can_clear(tensor: Tensor, config: Config) -> bool:
    """Whether its elements are those that a kernel stores."""
    is_data = tensor.dtype == "int8" and [*tensor.cuts().values()] == [config.batch, config.block]
    return is_data or lies_like_weights(tensor, config)


@functools.lru_cache(maxsize=64)
def clearing(tensor: Tensor, config: Config, in_place: bool) -> Program:
    """From `source` to `output`. If they are to be one place, it moves only the padded elements."""
    rows, lanes = tensor.cuts()
    first, second = sorted((rows, lanes))
    # Neighbouring axes that are not cut lie in memory as one.
    edges = (0, first, first + 1, second, second + 1, len(tensor.shape))
    shape = tuple(math.prod(tensor.shape[a:b]) for a, b in itertools.pairwise(edges))
    spare = -tensor.shape[rows] % config.block if lies_like_weights(tensor, config) else 0
    program = _Clearing(shape, (1, 3) if rows < lanes else (3, 1), in_place, spare).compile(config)
    real_rows, real_lanes = (
        np.arange(2 * size) < size + tensor.shape[axis] % size
        for axis, size in ((rows, config.batch), (lanes, config.block))
    )
    is_real = np.outer(real_rows, real_lanes)
    program = program.with_data({name: is_real * limit for name, limit in _LIMITS.items()})
    buffers = (
        dataclasses.replace(b, tensor=tensor) if b.name in (SOURCE, OUTPUT) else b
        for b in program.buffers
    )
    return Program(config, program.insn, tuple(buffers))
