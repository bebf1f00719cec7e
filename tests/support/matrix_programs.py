"""Seeded programs of one convolution-like GEMM, its loops dealt every way between the hardware
loops and the micro-ops. They fill whole register tiles, which small random programs never do.
"""

import itertools
import math

import numpy as np

from vtasim.isa import AluOp, Builder, Memory
from vtasim.isa.codec import encode_micro_ops

SCRATCHPADS = (Memory.ACC, Memory.INP, Memory.WGT)
# Which of dst, src and wgt each kind of loop moves: pixels, output blocks, the reduction, groups.
MOVES = [(1, 1, 0), (1, 0, 1), (0, 1, 1), (1, 1, 0), (0, 1, 1), (1, 1, 1), (1, 0, 0), (0, 0, 0)]
MAX_STEPS = 1500


def random_loops(config, rng):
    """`(extent, steps)` pairs that stay within the scratchpads."""
    room = np.array([config.depth(memory) for memory in SCRATCHPADS])
    most_steps = min(MAX_STEPS, config.depth(Memory.UOP))
    loops, reach = [], np.ones(3, int)
    chosen = [moves for at, moves in enumerate(MOVES) if rng.random() < (0.8 if at < 5 else 0.15)]
    for moves in rng.permutation(chosen):
        extent = rng.choice([1, 2, 3, 4, 5, 7, 9, 13, 41, 80])
        steps = moves * np.where(rng.random(3) < 0.85, reach, 1)  # A step of 1 makes loops overlap.
        grown = reach + steps * (extent - 1)
        fits = (grown <= room).all() and (steps < room).all()
        if fits and extent * math.prod(n for n, _ in loops) <= most_steps:
            loops.append((int(extent), steps))
            reach = grown
    return loops + [(1, np.zeros(3, int))] * 2, reach, room


def thinned(weights, block, rng):
    """Only the diagonal, or blocks along it, or some inputs' weights; and at times a stray one."""
    tiles, lane = weights.reshape(-1, block, block), np.arange(block)
    side = rng.choice([1, 1, 4, 8])
    diagonal = lane[:, None] // side == lane // side
    kept = np.where(
        diagonal if rng.random() < 0.7 else lane < rng.integers(block), tiles, 0
    ).ravel()
    if rng.random() < 0.3:
        kept[rng.integers(kept.size)] = -128
    return kept


def matrix_program(config, seed, sparse=False):
    rng = np.random.default_rng(seed)
    loops, reach, room = random_loops(config, rng)
    (outer, outer_steps), (inner, inner_steps), *unrolled = (
        loops[at] for at in rng.permutation(len(loops))
    )
    base = rng.choice([0, 1], 3) * (room - reach)
    walks = itertools.product(*([n * steps for n in range(extent)] for extent, steps in unrolled))
    micro_ops = np.array([sum(walk, base) for walk in walks])
    if rng.random() < 0.3:  # ragged, and in no order
        micro_ops = rng.permutation(micro_ops)[: max(1, len(micro_ops) * 9 // 10)]

    b = Builder(config)
    extreme = rng.random() < 0.3
    for memory, first, count in zip(SCRATCHPADS, base, reach, strict=True):
        size = count * config.element_bytes(memory)
        data = rng.choice([-128, -128, 127], size) if extreme else rng.integers(-128, 128, size)
        if sparse and memory == Memory.WGT:
            data = thinned(data, config.block, rng)
        buffer = b.buffer(memory.name.lower(), data=data.astype(np.int8))
        b.load(memory, buffer, sram_base=first, push_next=memory == Memory.WGT)
    out = b.buffer("out", data=np.zeros(4 * reach[0] * config.element_bytes(Memory.OUT), np.int8))
    words = encode_micro_ops(config, *np.vstack([micro_ops, [base[0], 0, 0]]).T)
    table = b.buffer("micro_ops", data=words)

    b.load(Memory.UOP, table, x_size=len(micro_ops))
    factors = {
        f"{name}_factor_{loop}": step
        for loop, steps in (("out", outer_steps), ("in", inner_steps))
        for name, step in zip(("dst", "src", "wgt"), steps, strict=True)
    }
    b.gemm(range(len(micro_ops)), iter_out=outer, iter_in=inner, pop_prev=1, **factors)
    b.load(Memory.UOP, table, len(micro_ops), push_next=1)
    for byte in range(4):
        b.store(out, byte * reach[0], sram_base=base[0], x_size=reach[0], pop_prev=1, push_prev=1)
        sweep = {"iter_in": reach[0], "dst_factor_in": 1, "pop_next": 1, "push_next": byte < 3}
        b.alu(AluOp.SHR, range(1), 8, **sweep)
    b.finish()
    return b.build()


def _mostly_small(rng, shape):
    """Inputs with a few fours that are as large as AVX2 can add as int16, or larger."""
    inputs = rng.integers(-20, 21, shape, np.int8)
    fours = [(32,) * 4, (32, 32, 32, 33), (64, 64, -64, -64), (127, 1, 0, 0), (127, 2, 0, 0)]
    fours += [(-128, 0, 0, 0), (-128,) * 4, (127,) * 4, (-128, -1, 127, 2), (65, 0, 64, -90)]
    for line in inputs.reshape(-1, 16):
        if rng.random() < 0.1:
            places = rng.choice([0, 2, 8, 10]) + rng.permutation([0, 1, 4, 5])
            line[places] = (rng.choice(fours) * rng.choice([1, -1])).clip(-128, 127)
    return inputs


def light_product(config, rows, columns, taps, ends_large):
    """A builder with products that suit AVX2's short cut for small inputs, and their sums."""
    rng = np.random.default_rng(0)
    inputs = _mostly_small(rng, (taps, rows, config.batch, config.block))
    if ends_large:
        inputs[-9:, -5:] = rng.choice([-128, 127], inputs[-9:, -5:].shape)
    weights = rng.choice(np.int8([127] * 5 + [-128, -3]), (columns, taps, *[config.block] * 2))
    b = Builder(config)
    b.load(Memory.INP, b.buffer("inp", data=inputs))
    b.load(Memory.WGT, b.buffer("wgt", data=weights))
    steps = b.micro_ops([(0, tap * rows, tap) for tap in range(taps)])
    loops = {"iter_out": columns, "dst_factor_out": rows, "wgt_factor_out": taps}
    for fresh in (0, 1, 0):
        b.gemm(steps, iter_in=rows, dst_factor_in=1, src_factor_in=1, fresh=fresh, **loops)
    return b, 2 * np.einsum("trbi,ctoi->crbo", inputs, weights, dtype=np.int32)
