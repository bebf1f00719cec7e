"""Seeded programs that make run after run of ALU passes over a few tiles, as epilogues do.

fsim holds such passes back and makes them in one trip. Whatever must end a trip comes between
them here: other tiles, operands inside the tile, loads, GEMMs, new micro-ops and stores.
"""

import numpy as np

from vtasim.isa import AluOp, Builder, Memory

ELEMENTS = 240
INSTRUCTIONS = 60
SHAPES = [(1, 1), (1, 48), (2, 24), (3, 16), (48, 1), (1, 31), (31, 1), (5, 7), (7, 5)]


def small_and_large(config, rng):
    """Elements that are shift amounts from 0 to 31, or just outside that, or any number."""
    shape = (ELEMENTS, config.batch * config.block)
    plain, large = rng.integers(0, 32, shape), rng.integers(-(2**31), 2**31, shape)
    nearly = np.where(rng.random(shape) < 0.05, rng.choice([-33, -32, -1, 32, 64], shape), plain)
    kinds = rng.choice(3, (ELEMENTS // 8, 1)).repeat(8, axis=0)
    return np.choose(kinds, [plain, nearly, large]).astype(np.int32)


def loops_over(rng, rows, width):
    """A dense tile with either loop outermost, and an operand that moves in one of several ways."""
    src_steps = [(0, 0), (1, 0), (0, 1), (width, 1), (width + 1, 1), (2 * width, 2)]
    down, across = src_steps[rng.integers(len(src_steps))]
    pitch = width if rng.random() < 0.9 else width - 1
    loops = {}
    for name, (extent, dst, src) in zip(
        rng.permutation(["out", "in"]), [(rows, pitch, down), (width, 1, across)], strict=True
    ):
        loops |= {f"iter_{name}": extent, f"dst_factor_{name}": dst, f"src_factor_{name}": src}
    return loops


def epilogue_program(config, seed):
    """It stores every byte of the accumulators in `out`. It has no tokens, so run it as listed."""
    rng, b = np.random.default_rng(seed), Builder(config)
    values = b.buffer("values", data=small_and_large(config, rng))
    out = b.buffer("out", data=np.zeros(5 * ELEMENTS * config.element_bytes(Memory.OUT), np.int8))
    b.load(Memory.ACC, values)
    for memory in (Memory.INP, Memory.WGT):
        data = rng.integers(-128, 128, config.element_bytes(memory)).astype(np.int8)
        b.load(memory, b.buffer(memory.name, data=data))

    def new_micro_ops():
        # Operands are often just beside a tile, or on its edge.
        sources = rng.choice([0, 1, 47, 48, 49, 90, 95, 96, 100, 120, 136], 8)
        return b.micro_ops([(dst, src, 0) for dst in (48, 0) for src in sources] + [(50, 0, 0)])

    new_micro_ops()
    tile, (rows, width) = 0, SHAPES[rng.integers(len(SHAPES))]
    for _ in range(INSTRUCTIONS):
        if rng.random() < 0.15:
            tile, (rows, width) = rng.integers(2), SHAPES[rng.integers(len(SHAPES))]
        first, kind = 8 * tile + rng.integers(8), rng.integers(24)
        micro_op, loops = range(first, first + 1), loops_over(rng, rows, width)
        if kind == 0:
            b.gemm(micro_op, reset=1, **loops)
        elif kind == 1:
            b.gemm(range(16, 17), iter_in=3, dst_factor_in=1)
        elif kind == 2:
            b.load(Memory.ACC, values, sram_base=rng.integers(100), x_size=100)
        elif kind == 3:
            b.store(out, 4 * ELEMENTS + rng.integers(100), x_size=100)
        elif kind == 4:
            new_micro_ops()
        else:
            imm = rng.choice([-32, -31, -3, 0, 1, 31, 32, 1001]) if rng.random() < 0.3 else None
            b.alu(
                rng.choice([*filter(b.config.has, AluOp), AluOp.ADD, AluOp.ADD]),
                micro_op,
                imm,
                **loops,
            )
    whole = b.micro_ops([(0, 0, 0)])
    for byte in range(4):
        b.store(out, byte * ELEMENTS, x_size=ELEMENTS)
        b.alu(AluOp.SHR, whole, 8, iter_in=ELEMENTS, dst_factor_in=1)
    b.finish()
    return b.build()
