"""Seeded programs that take turns among a few tiles, as compiled layers do, but carelessly.

fsim joins a tile's GEMMs, and fuses the passes before and after them. Here tiles overlap, operands
lie in other tiles, loads land on inputs that waiting GEMMs read, and stores land on their weights.
The programs have no tokens, so run them as listed.
"""

import numpy as np

from tests.support.matrix_programs import thinned
from vtasim.isa import AluOp, Builder, Memory

#: The least depths of the scratchpads.
DEPTHS = {Memory.ACC: 512, Memory.INP: 512, Memory.WGT: 128}
_VECTORS = 480  # Where the shifts and floors lie in the accumulator.
_WIDTHS = [1, 3, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 29]


def fits(config):
    return all(config.depth(memory) >= depth for memory, depth in DEPTHS.items())


class Layer:
    """Tiles of `columns` blocks of `height` by `width` pixels, under a window."""

    def __init__(self, rng):
        self.width, self.stride = rng.choice(_WIDTHS), rng.choice([1, 1, 2, 3])
        self.height = rng.integers(1, 3 if self.width < 18 else 2)
        self.pixels = self.height * self.width
        self.columns = min(rng.choice([1, 1, 2, 2, 3, 4, 5, 7]), 120 // self.pixels)
        self.window = [(1, 1), (2, 1), (1, 3), (3, 3), (3, 3), (1, 5)][rng.integers(6)]
        self.taps = self.window[0] * self.window[1]
        self.pitch = (self.width - 1) * self.stride + self.window[1]
        self.lines = self.height + self.window[0] - 1
        self.elements = self.columns * self.pixels

    def micro_ops(self, dst, src, wgt):
        return [
            (dst + c * self.pixels, src + y * self.pitch + x, wgt + c * self.taps + tap)
            for c in range(self.columns)
            for tap, (y, x) in enumerate(np.ndindex(*self.window))
        ]

    @property
    def gemm_loops(self):
        down = {"iter_out": self.height, "dst_factor_out": self.width, "src_factor_out": self.pitch}
        return {**down, "iter_in": self.width, "dst_factor_in": 1, "src_factor_in": self.stride}

    def pass_loops(self, rng):
        """Mostly with an operand for each column."""
        down, across = [(0, 0), (2, 0), (0, 1)][rng.integers(3)] if rng.random() < 0.1 else (1, 0)
        outer = {"iter_out": self.columns, "dst_factor_out": self.pixels, "src_factor_out": down}
        return {**outer, "iter_in": self.pixels, "dst_factor_in": 1, "src_factor_in": across}


class Writer:
    def __init__(self, config, seed):
        self.rng, self.b = rng, b = np.random.default_rng(seed), Builder(config)
        self.config, self.layer, self.stored = config, Layer(rng), 0
        weights = self.random_bytes(Memory.WGT)
        if rng.random() < 0.3:
            weights = thinned(weights, config.block, rng)
        inputs = self.random_bytes(Memory.INP)
        if rng.random() < 0.5:  # As after a ReLU, with weights that can nearly overflow an int16.
            inputs = np.where(inputs < 0, 127, inputs).astype(np.int8)
            inputs[rng.integers(inputs.size)] = -1
            weights = np.where(rng.random(weights.size) < 0.01, weights, weights // 2)
        values = rng.integers(-(2**20), 2**20, (512, config.batch * config.block), np.int32)
        values[_VECTORS:][:16] &= 7
        values[_VECTORS + rng.integers(16), -1] = rng.choice([-1, 31, 32])
        self.values = b.buffer("values", data=values)
        self.inputs = b.buffer("inputs", data=inputs)
        self.weights = b.buffer("weights", data=weights)
        self.out = b.buffer("out", data=np.zeros(4096 * config.element_bytes(Memory.OUT), np.int8))
        b.load(Memory.ACC, self.values)

    def random_bytes(self, memory):
        size = DEPTHS[memory] * self.config.element_bytes(memory)
        return self.rng.integers(-128, 128, size).astype(np.int8)

    def sometimes(self, chance=0.04):
        return self.rng.random() < chance

    def sweep(self, op, dst, src=0, imm=None):
        rng, b, loops = self.rng, self.b, self.layer.pass_loops(self.rng)
        if self.sometimes() or loops["src_factor_in"]:
            src = rng.integers(300)
        micro_op = b.micro_ops([(dst + self.sometimes(0.02), src, 0)])
        if op is None:
            b.gemm(micro_op, reset=1, **loops)
        else:
            b.alu(op, micro_op, imm, **loops)

    def multiply(self, dst, turn, loads):
        rng, b, layer = self.rng, self.b, self.layer
        size, tiles = layer.lines * layer.pitch, layer.columns * layer.taps
        src, wgt = turn % 2 * min(size, 512 - size), turn % 2 * tiles
        if loads:
            pad = int(layer.pitch > 1 and self.sometimes(0.3))
            shape = {"y_size": layer.lines, "x_size": layer.pitch - pad, "x_pad_0": pad}
            first = rng.integers(512 - size + 1) if self.sometimes(0.1) else src
            b.load(Memory.INP, self.inputs, rng.integers(512 - size + 1), sram_base=first, **shape)
        b.load(Memory.WGT, self.weights, rng.integers(128 - tiles), sram_base=wgt, x_size=tiles)
        b.gemm(b.micro_ops(layer.micro_ops(dst, src, wgt)), **layer.gemm_loops)
        if self.sometimes():
            b.load(Memory.ACC, self.values, sram_base=rng.choice([dst, _VECTORS]), x_size=3)
        if self.sometimes():
            self.store(rng.integers(400), 100, rng.choice([self.weights, self.inputs]), 0)

    def store(self, first, count, buffer=None, offset=None):
        if buffer is None:
            buffer, offset, self.stored = self.out, self.stored, self.stored + count
        self.b.store(buffer, offset, sram_base=first, x_size=count)

    def tiles(self):
        rng, elements = self.rng, self.layer.elements
        step = elements - (elements > 1 and self.sometimes(0.1))
        tiles = range(0, min(rng.choice([1, 2, 2, 5]), 470 // elements) * step, step)
        for dst in tiles:
            self.sweep(rng.choice([None, AluOp.MAX, AluOp.MAX, AluOp.ADD]), dst, _VECTORS + 16)
        shared, turns = self.sometimes(0.5), rng.choice([1, 2, 4, 40 // self.layer.taps])
        for turn in range(turns):
            for dst in tiles:
                self.multiply(dst, turn, loads=not (shared and dst))
        for dst in tiles:
            for op, imm in [
                (AluOp.SHR, None),
                (AluOp.SHR, rng.choice([0, 3, 5, -1, 31, 32])),
                (AluOp.MIN, rng.choice([127, 30_000, -200])),
                (AluOp.MAX, rng.choice([-128, -30_000, 0])),
            ]:
                if not self.sometimes(0.25):
                    self.sweep(op, dst, _VECTORS + rng.integers(4), imm)
                if self.sometimes(0.1):
                    self.multiply(dst, 0, loads=True)
            self.store(dst, elements)

    def finish(self):
        """The program, which ends by storing every byte of the accumulators in `out`."""
        whole = self.b.micro_ops([(0, 0, 0)])
        for _ in range(4):
            self.store(0, 512)
            self.b.alu(AluOp.SHR, whole, 8, iter_in=512, dst_factor_in=1)
        self.b.finish()
        return self.b.build()


class LoadedWriter(Writer):
    """For a program that is written out, with every scratchpad full from the start."""

    def __init__(self, config, seed=0):
        super().__init__(config, seed)
        self.b.load(Memory.INP, self.inputs)
        self.b.load(Memory.WGT, self.weights)

    def rows(self, dst, sources, taps=1):
        """A product of one column, with a row for each of these inputs."""
        steps = [(dst + r, src + t, t) for r, src in enumerate(sources) for t in range(taps)]
        self.b.gemm(self.b.micro_ops(steps))


def tile_program(config, seed):
    writer = Writer(config, seed)
    writer.tiles()
    writer.tiles()
    return writer.finish()


def crowded_program(config, seed):
    """Work in any order on a few tiles of two columns by six rows, which read one another."""
    writer, size = LoadedWriter(config, seed), 12
    rng, b = writer.rng, writer.b

    def by_column(op, dst):
        """Or with operands that only look like that."""
        width, down = [(6, 1), (6, 1), (6, 2), (4, 1)][rng.integers(4)]
        outer = {"iter_out": size // width, "dst_factor_out": width, "src_factor_out": down}
        b.alu(op, b.micro_ops([(dst, _VECTORS, 0)]), iter_in=width, dst_factor_in=1, **outer)

    along = {"dst_factor_in": 1, "src_factor_in": 1}
    for kind in rng.integers(5, size=200):
        dst, src = size * rng.choice(5, 2, replace=False)
        if kind == 0:
            by_column(AluOp.MAX, dst)
            b.gemm(b.micro_ops([(dst, src, 0), (dst + 6, src, 1)]), iter_in=6, **along)
            by_column(AluOp.SHR, dst)
        elif kind == 1:
            b.load(Memory.ACC, writer.values, rng.integers(400), sram_base=dst, x_size=size)
        elif kind == 2:
            writer.store(dst, size)
        else:
            b.alu(AluOp.ADD, b.micro_ops([(dst, src, 0)]), iter_in=size, **along)
    return writer.finish()
